package params

import (
	"cmp"
	"context"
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
	readErr := v.Read(context.Background(), Completions, members)
	g, err := v.Settle(Generation{})
	if fault, ok := errors.AsType[*Error](cmp.Or(readErr, err)); ok {
		why, _, _ := strings.Cut(fault.Error(), ";") // the rest is advice for a request
		return Generation{}, fmt.Errorf("%s: %s; remove it, or do without the file's settings with --generation-config none", path, why)
	}
	return g, nil
}
