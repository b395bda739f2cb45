package quantize

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

func put(t *testing.T, dir, name, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	testutil.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	testutil.NoError(t, os.WriteFile(path, []byte(content), 0o666))
}

func TestFilesAsWindowsAndPythonSaveThem(t *testing.T) {
	dir, names := fixture.Copy(t, fixture.Tiny(t, "llama")), []string{"config.json", "generation_config.json", "tokenizer_config.json", "chat_template.jinja"}
	content := func(dir, name string) string { return string(testutil.Must(os.ReadFile(filepath.Join(dir, name)))) }
	put(t, dir, "chat_template.jinja", "{{ messages[0].content }} é")
	put(t, dir, "config.json", strings.Replace(content(dir, "config.json"), "{", `{"limit": [-Infinity, Infinity], "note": "NaN",`, 1))
	clean := write(t, dir, Options{Format: kernels.Int8})
	if got := strings.Join(strings.Fields(content(clean, "config.json")), ""); !strings.Contains(got, `"limit":[-Infinity,Infinity]`) || !strings.Contains(got, `"note":"NaN"`) {
		t.Errorf("the config is %s", got)
	}
	for _, name := range names {
		put(t, dir, name, testutil.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(content(dir, name))))
	}
	dest := write(t, dir, Options{Format: kernels.Int8})
	for _, name := range names {
		if content(dest, name) != content(clean, name) {
			t.Errorf("%s differs when it is read from UTF-16", name)
		}
	}
}

func TestABrokenTokenizerIsNotCopied(t *testing.T) {
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
		put(t, dir, name, "{\n\"a\": 1,}")
		if err := Write(t.Context(), t.TempDir(), dir, Options{Format: kernels.Int8}); err == nil || !strings.Contains(err.Error(), name+":2") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestNamedTemplatesAreKept(t *testing.T) {
	dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
	put(t, dir, "chat_template.jinja", "usual")
	put(t, dir, "additional_chat_templates/tool_use.jinja", "tools")
	for _, usual := range []string{"usual", "overriding"} {
		dest := write(t, dir, Options{Format: kernels.Int8})
		var config map[string]any
		fixture.ReadJSON(t, filepath.Join(dest, "tokenizer_config.json"), &config)
		want := []any{map[string]any{"name": "default", "template": usual}, map[string]any{"name": "tool_use", "template": "tools"}}
		if _, err := os.Stat(filepath.Join(dest, "chat_template.jinja")); err == nil || !reflect.DeepEqual(config["chat_template"], want) {
			t.Errorf("the templates are %v, and chat_template.jinja gives %v", config["chat_template"], err)
		}
		put(t, dir, "additional_chat_templates/default.jinja", "overriding")
	}
}

// TestSlowTransformersRefusesGPT2 shows what the status does.
func TestGPT2HasAStatusOfItsOwn(t *testing.T) {
	dir, tokens := wideGPT2(t, 128), countFrom(40, 6)
	for _, format := range formats {
		dest := write(t, dir, Options{Format: format})
		config, want := testutil.Must(os.ReadFile(filepath.Join(dest, "config.json"))), logits(t, dest, kernels.AsStored, tokens)
		if !bytes.Contains(config, []byte(`"quantization_status": "compressed-with-conv1d-as-linear"`)) {
			t.Errorf("%v has the config %s", format, config)
		}
		// As the first release wrote it.
		put(t, dest, "config.json", strings.Replace(string(config), conv1DStatus, "compressed", 1))
		if d := distance(logits(t, dest, kernels.AsStored, tokens), want); d != 0 {
			t.Errorf("%v with the usual status differs by %v", format, d)
		}
	}
}

func TestEachOfAnEncodersModulesHasOneTarget(t *testing.T) {
	source := testutil.Must(model.OpenSource(fixture.Classifier(t, "bert-1").Dir))
	defer source.Close()
	layers := source.Linears()
	for i, l := range layers { // the MLP's output.dense has groups of 32, and attention's has 64
		layers[i].Tensor = round.Nearest(l.Tensor, kernels.Int4)
	}
	config := describe(layers, source)
	testutil.Equal(t, config.Ignore, []string{"bert.pooler.dense", "classifier"}, "what is ignored")
	for _, l := range layers {
		var groups []int
		for _, s := range config.Schemes {
			for _, target := range s.Targets {
				if regexp.MustCompile(strings.TrimPrefix(target, "re:")).MatchString(l.Name) {
					groups = append(groups, s.Weights.Group)
				}
			}
		}
		testutil.Equal(t, groups, []int{l.Group}, l.Name+"'s groups")
	}
}
