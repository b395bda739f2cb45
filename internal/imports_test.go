package internal

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/penstock-llm/penstock/"

// layers go from the top down. A subject is a folder and all that is below it, but for subjects of their
// own. It may import itself and lower layers, and never a subject beside it.
var layers = [][]string{
	{"cmd/penstock", "cmd/penstockctl", "examples", "deploy"},
	{"internal/fleet/deploy"},
	{"bench", "internal/fleet/score", "internal/fleet/preflight"},
	{"server", "internal/cli"},
	{"server/internal/*"}, // the dialects
	{"server/internal/httpserve", "server/internal/grpcserve", "server/internal/serving"},
	{"server/internal/conns"},
	{"server/internal/call"},
	{"server/internal/wire", "server/internal/tracing"},
	{"internal/loader", "internal/feedback"},
	{"internal/fleet/reward"},
	{"internal/fleet/client"},
	{"internal/frontend"},
	{"internal/engine", "internal/submission", "internal/quantize"},
	{"internal/model", "internal/params", "internal/text", "scheduler"},
	{"internal/weights", "internal/keys", "kvcache", "kernels/cpu", "kernels/cuda", "proto"},
	{"kernels/internal/conformance"},
	{"kernels/ref"},
	{"kernels/internal/host"},
	{"internal/base"},
	{"kernels"},
}

// bans are the imports that the layers allow, but a subject must still do without.
var bans = map[string][]string{
	"kvcache":         {""},
	"scheduler":       {"internal/", "kernels/", "proto/"},
	"internal/model":  {"kernels/", "proto/"},
	"internal/engine": {"kernels/", "proto/", "internal/text/prompt", "internal/text/formatter", "internal/text/jinja"},
}

// owners are the only subjects that may use some outside modules.
var owners = map[string]string{
	"gorgonia.org/cu": "kernels/cuda",
	"github.com/aws/": "internal/weights",
}

// subjectOf finds the nearest folder that is in the layers. Its layer is -1 if there is none.
func subjectOf(dir string) (subject string, layer int) {
	for ; dir != "."; dir = path.Dir(dir) {
		for _, name := range []string{dir, path.Dir(dir) + "/*"} {
			if layer := slices.IndexFunc(layers, func(l []string) bool { return slices.Contains(l, name) }); layer >= 0 {
				return dir, layer
			}
		}
	}
	return "", -1
}

func mayImport(dir, imported string) bool {
	subject, layer := subjectOf(dir)
	imported, ours := strings.CutPrefix(imported, module)
	if !ours {
		for prefix, owner := range owners {
			if strings.HasPrefix(imported, prefix) && subject != owner {
				return false
			}
		}
		return true
	}
	other, otherLayer := subjectOf(imported)
	banned := slices.ContainsFunc(bans[subject], func(prefix string) bool { return strings.HasPrefix(imported, prefix) })
	return layer >= 0 && !banned && (other == subject || otherLayer > layer)
}

// The files are parsed, not built, so that those behind build tags count too.
func TestImportsPointOneWay(t *testing.T) {
	repository, files := os.DirFS(".."), 0
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata" || name == "internal/testing"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		files++
		for _, spec := range file.Imports {
			if !mayImport(path.Dir(name), strings.Trim(spec.Path.Value, `"`)) {
				t.Errorf("%s may not import %s", name, spec.Path.Value)
			}
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}

func TestWrongImportsAreFound(t *testing.T) {
	for _, wrong := range [][2]string{
		{"server/internal/openai", module + "server/internal/predict"},
		{"server/internal/newdialect", module + "server/internal/oip"},
		{"server/internal/httpserve", module + "server/internal/serving"},
		{"server/internal/serving", module + "server/internal/openai"},
		{"server/internal/wire", module + "server/internal/call"},
		{"internal/engine", module + "proto/penstock/v1"},
		{"internal/engine", module + "internal/testing/fixture"},
		{"internal/weights/checkpoint", module + "internal/model"},
		{"internal/unlisted", module + "kernels"},
		{"internal/model", "gorgonia.org/cu"},
	} {
		if mayImport(wrong[0], wrong[1]) {
			t.Errorf("%s may import %s", wrong[0], wrong[1])
		}
	}
}
