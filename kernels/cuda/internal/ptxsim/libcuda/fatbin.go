//go:build sim

package libcuda

import (
	"bytes"
	"encoding/binary"
	"unsafe"
)

const (
	fatbinMagic = 0xba55ed50
	ptxEntry    = 1
	cubinEntry  = 2
)

type fatbinHeader struct {
	Magic      uint32
	_          uint16
	HeaderSize uint16
	Size       uint64 // of the entries that follow
}

type entryHeader struct {
	Kind           uint16
	_              uint16
	HeaderSize     uint32
	Size           uint64 // of the code that follows
	CompressedSize uint32
	_              uint32
	Minor, Major   uint16 // for PTX, its version
	Architecture   uint32
}

// extractPTX gives a fatbin's PTX, once it is sure that a real driver would find something in it to run.
func extractPTX(image *byte, config Config) (string, error) {
	var header fatbinHeader
	if _, err := binary.Decode(unsafe.Slice(image, binary.Size(header)), binary.LittleEndian, &header); err != nil || header.Magic != fatbinMagic {
		return "", invalidImage.errorf("the simulator loads only fatbins")
	}
	var ptx []byte
	var ptxHeader entryHeader
	hasCubin := false
	for rest := unsafe.Slice(image, uint64(header.HeaderSize)+header.Size)[header.HeaderSize:]; len(rest) > 0; {
		var entry entryHeader
		read, err := binary.Decode(rest, binary.LittleEndian, &entry)
		if err != nil || int(entry.HeaderSize) < read || uint64(entry.HeaderSize)+entry.Size > uint64(len(rest)) {
			return "", invalidImage.errorf("the fatbin is damaged")
		}
		rest = rest[entry.HeaderSize:]
		switch architecture := int(entry.Architecture); entry.Kind {
		case cubinEntry: // it runs on later chips of the same major version
			hasCubin = hasCubin || (architecture/10 == config.Capability/10 && architecture <= config.Capability)
		case ptxEntry:
			ptx, ptxHeader = rest[:entry.Size], entry
		}
		rest = rest[entry.Size:]
	}
	switch {
	case ptx == nil || ptxHeader.CompressedSize != 0:
		return "", invalidImage.errorf("the simulator needs a fatbin with uncompressed PTX")
	case hasCubin:
	case int(ptxHeader.Architecture) > config.Capability:
		return "", noBinaryForGPU.errorf("the fatbin has nothing that runs on sm_%d", config.Capability)
	case firstDriverFor(ptxHeader) > config.DriverVersion:
		return "", unsupportedPTX.errorf("the fatbin has no cubin for sm_%d, and its PTX %d.%d is too new for the driver",
			config.Capability, ptxHeader.Major, ptxHeader.Minor)
	}
	return string(bytes.TrimRight(ptx, "\x00")), nil
}

// firstDriverFor gives the oldest driver that compiles a version of PTX: 8.0 came with CUDA 12.0, and so on.
func firstDriverFor(ptx entryHeader) int {
	minor := int(ptx.Minor)
	if ptx.Major == 8 && minor >= 6 { // CUDA 12.5 and 12.6 share PTX 8.5
		minor++
	}
	return (int(ptx.Major)+4)*1000 + minor*10
}
