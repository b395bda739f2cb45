package checkpoint

import (
	"cmp"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
)

// A safetensors file is the length of its header, a JSON header, and the tensors' bytes.
const (
	lengthSize    = 8
	maxHeaderSize = 100_000_000 // the format's own limit
)

// entry is a header's description of one tensor.
type entry struct {
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	// Offsets are its first byte and the one after its last. The file counts them from the end of
	// the header; parseHeader makes them count from the start of the file.
	Offsets [2]int `json:"data_offsets"`
}

// parseHeader lists the tensors in a safetensors file. It checks that they exactly fill the rest of it.
func parseHeader(file []byte) (map[string]entry, error) {
	if isLFSPointer(file) {
		return nil, errLFSPointer
	}
	if len(file) <= lengthSize {
		return nil, fmt.Errorf("the file is cut short at %d bytes; %s", len(file), downloadAgain)
	}
	length := binary.LittleEndian.Uint64(file)
	if length > maxHeaderSize {
		return nil, fmt.Errorf("this is not a safetensors file: it claims a header of %d bytes; %s", length, downloadAgain)
	}
	dataStart := lengthSize + int(length)
	if dataStart > len(file) {
		return nil, fmt.Errorf("the file is cut short: its header needs %d bytes, and it has %d; %s", dataStart, len(file), downloadAgain)
	}
	entries, err := parseEntries(file[lengthSize:dataStart])
	if err != nil {
		return nil, fmt.Errorf("the header is damaged: %w; %s", err, downloadAgain)
	}
	end := dataStart
	for name, e := range entries {
		e.Offsets = [2]int{dataStart + e.Offsets[0], dataStart + e.Offsets[1]}
		entries[name] = e
		end = max(end, e.Offsets[1])
	}
	if end > len(file) {
		return nil, fmt.Errorf("the file is cut short: its tensors need %d bytes, and it has %d; %s", end, len(file), downloadAgain)
	}
	if end < len(file) {
		return nil, fmt.Errorf("the file has %d bytes after its last tensor; %s", len(file)-end, downloadAgain)
	}
	return entries, nil
}

func parseEntries(header []byte) (map[string]entry, error) {
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(header, &fields); err != nil {
		return nil, err
	}
	delete(fields, "__metadata__")
	names := slices.Sorted(maps.Keys(fields))
	entries := make(map[string]entry, len(names))
	for _, name := range names {
		var e entry
		if err := json.Unmarshal(fields[name], &e); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		if err := e.checkSize(); err != nil {
			return nil, fmt.Errorf("tensor %q %w", name, err)
		}
		entries[name] = e
	}

	slices.SortStableFunc(names, func(a, b string) int {
		x, y := entries[a].Offsets, entries[b].Offsets
		return cmp.Or(cmp.Compare(x[0], y[0]), cmp.Compare(x[1], y[1]))
	})
	end := 0
	for _, name := range names {
		if start := entries[name].Offsets[0]; start != end {
			return nil, fmt.Errorf("tensor %q starts at byte %d, but the one before it ends at %d", name, start, end)
		}
		end = entries[name].Offsets[1]
	}
	return entries, nil
}

// checkSize checks that a tensor's shape and type agree with its offsets.
func (e entry) checkSize() error {
	const maxBytes = 1 << 50
	from, to := e.Offsets[0], e.Offsets[1]
	if from < 0 || to < from || to > maxBytes {
		return fmt.Errorf("has the impossible offsets %v", e.Offsets)
	}
	count := 1
	for _, size := range e.Shape {
		if size < 0 || size > 0 && count > maxBytes/size {
			return fmt.Errorf("has the impossible shape %v", e.Shape)
		}
		count *= size
	}
	// Tensors of other types, such as GPT-2's masks, are never read.
	size := map[string]int{"F32": 4, "F16": 2, "BF16": 2, "I32": 4, "I8": 1, "U8": 1, f8Type: 1}[e.DType]
	if size > 0 && count*size != to-from {
		return fmt.Errorf("has %d bytes, but %s %v takes %d", to-from, e.DType, e.Shape, count*size)
	}
	return nil
}
