package checkpoint

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// safetensors gives a file with a header and that many bytes of data.
func safetensors(header string, dataBytes int) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("\x00", dataBytes)
}

func oneTensor(shape, offsets string) string {
	return `{"w": {"dtype": "F32", "shape": ` + shape + `, "data_offsets": ` + offsets + `}}`
}

func twoTensors(name, offsets string) string {
	return `{"w": {"dtype": "F16", "shape": [4], "data_offsets": [0, 8]},
		"` + name + `": {"dtype": "F16", "shape": [4], "data_offsets": ` + offsets + `}}`
}

var badFiles = []struct{ name, content, want string }{
	{"empty", "", "is empty"},
	{"LFS pointer", lfsPointer, "git lfs pull"},
	{"web page", "<!DOCTYPE html><title>Sign in</title>", "not a safetensors file"},
	{"cut in the length", "\x10\x00\x00", "cut short"},
	{"cut in the header", safetensors(oneTensor("[2]", "[0, 8]"), 8)[:20], "cut short"},
	{"cut in the data", safetensors(oneTensor("[2]", "[0, 8]"), 7), "cut short"},
	{"trailing bytes", safetensors(oneTensor("[2]", "[0, 8]"), 9), "1 bytes after its last tensor"},
	{"endless header", "\xff\xff\xff\xff\xff\xff\xff\xff{}", "not a safetensors file"},
	{"not JSON", safetensors("{oops", 0), "header is damaged"},
	{"not a tensor", safetensors(`{"w": 3}`, 0), `tensor "w"`},
	{"shape beyond its bytes", safetensors(oneTensor("[1000000, 1000]", "[0, 8]"), 8), "has 8 bytes, but F32 [1000000 1000] takes"},
	{"shape that overflows", safetensors(oneTensor("[4611686018427387904, 4]", "[0, 0]"), 0), "impossible shape"},
	{"negative shape", safetensors(oneTensor("[-1, -2]", "[0, 8]"), 8), "impossible shape"},
	{"negative offset", safetensors(oneTensor("[2]", "[-8, 0]"), 8), "impossible offsets"},
	{"reversed offsets", safetensors(oneTensor("[2]", "[8, 0]"), 8), "impossible offsets"},
	{"offset that overflows", safetensors(oneTensor("[2]", "[0, 9223372036854775807]"), 8), "impossible offsets"},
	{"three offsets", safetensors(oneTensor("[2]", "[0, 8, 8]"), 8), "header is damaged"},
	{"overlap", safetensors(twoTensors("x", "[4, 12]"), 12), `"x" starts at byte 4`},
	{"gap", safetensors(twoTensors("x", "[10, 18]"), 18), `"x" starts at byte 10`},
	{"one name twice", safetensors(twoTensors("w", "[8, 16]"), 16), "duplicate"},
}

func TestBadFiles(t *testing.T) {
	for _, test := range badFiles {
		t.Run(test.name, func(t *testing.T) {
			_, err := Open(folder(t, files{singleFile: test.content}))
			testutil.ErrorContains(t, err, singleFile, test.want, "; ")
		})
	}
}

func FuzzHeader(f *testing.F) {
	f.Add([]byte(safetensors(twoTensors("x", "[8, 16]"), 16)))
	f.Add([]byte(safetensors(`{"__metadata__": {"format": "pt"}, "m": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]}}  `, 1)))
	for _, test := range badFiles {
		f.Add([]byte(test.content))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, err := parseHeader(file)
		if err != nil {
			return
		}
		for name, e := range entries {
			data := file[e.Offsets[0]:e.Offsets[1]:len(file)]
			if dtype, ok := floatDTypes[e.DType]; ok {
				size := float64(dtype.Size())
				for _, length := range e.Shape {
					size *= float64(length)
				}
				if size != float64(len(data)) {
					t.Fatalf("accepted tensor %q: %+v", name, e)
				}
			}
		}
	})
}
