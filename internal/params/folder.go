package params

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// folderKeys are those of transformers' GenerationConfig that change a reply. As in vLLM, do_sample
// is not among them, nor max_length, which stands in for the context.
var folderKeys = strings.Fields(`temperature top_k top_p min_p repetition_penalty max_new_tokens min_new_tokens stop_strings
	min_length max_time num_beams num_beam_groups num_return_sequences diversity_penalty penalty_alpha dola_layers
	top_h typical_p epsilon_cutoff eta_cutoff encoder_repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size
	bad_words_ids force_words_ids constraints suppress_tokens begin_suppress_tokens sequence_bias
	forced_bos_token_id forced_eos_token_id force_bos_token_to_be_generated exponential_decay_length_penalty
	token_healing guidance_scale watermarking_config`)

// ReadFolder gives the defaults that a model's authors chose: those of generation_config.json or,
// as in transformers, of config.json if there is none. It refuses a setting that we can't apply.
func ReadFolder(dir string) (Generation, error) {
	var members Members
	path := filepath.Join(dir, "generation_config.json")
	err := textfile.ReadPythonJSON(path, &members)
	if errors.Is(err, fs.ErrNotExist) {
		path = filepath.Join(dir, "config.json")
		err = textfile.ReadPythonJSON(path, &members)
	}
	if err != nil {
		return Generation{}, err
	}
	maps.DeleteFunc(members, func(key string, _ jsontext.Value) bool { return !slices.Contains(folderKeys, key) })
	var v Values
	readErr := v.Read(Completions, members)
	g, err := v.Settle(Generation{})
	if fault, ok := errors.AsType[*Error](cmp.Or(readErr, err)); ok {
		why, _, _ := strings.Cut(fault.Error(), ";") // the rest is advice for a request
		return Generation{}, fmt.Errorf("%s: %s; remove it, or do without the file's settings with --generation-config none", path, why)
	}
	return g, nil
}
