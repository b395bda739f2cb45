//go:build sim

package libcuda

// #include <cuda.h>
import "C"

import (
	"unsafe"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"
)

const (
	deviceName = "penstock simulator"

	defaultSharedLimit = 48 << 10
	reservedShared     = 1 << 10 // the driver's own, in each block
	maxThreadsPerSM    = 2048
	maxBlocksPerSM     = 32
	warpSize           = 32
)

type device struct {
	memory  *ptxsim.Memory
	primary *context // nil unless it is retained
	stats   Stats
	leaked  []string
}

func newDevice(ordinal int) *device {
	// Devices share no address, so a pointer used on the wrong one faults.
	return &device{memory: ptxsim.NewMemory(uint64(ordinal+1) << 44), stats: Stats{Kernels: map[string]KernelStats{}}}
}

func onDevice(ordinal int32, body func(*device) error) int32 {
	return call(func() error {
		if ordinal < 0 || int(ordinal) >= len(host.devices) {
			return invalidDevice.errorf("there is no device %d among %d", ordinal, len(host.devices))
		}
		return body(host.devices[ordinal])
	})
}

//export sim_cuInit
func sim_cuInit(_ uint32) int32 {
	return call(func() error {
		if len(host.devices) == 0 {
			return noDevice.errorf("the simulated machine has no device")
		}
		return nil
	})
}

//export sim_cuDriverGetVersion
func sim_cuDriverGetVersion(version *int32) int32 {
	return call(func() error { *version = int32(host.config.DriverVersion); return nil })
}

//export sim_cuDeviceGetCount
func sim_cuDeviceGetCount(count *int32) int32 {
	return call(func() error { *count = int32(len(host.devices)); return nil })
}

//export sim_cuDeviceGet
func sim_cuDeviceGet(handle *int32, ordinal int32) int32 {
	return onDevice(ordinal, func(*device) error { *handle = ordinal; return nil })
}

//export sim_cuDeviceGetName
func sim_cuDeviceGetName(name *byte, size, ordinal int32) int32 {
	return onDevice(ordinal, func(*device) error { copy(unsafe.Slice(name, size), deviceName+"\x00"); return nil })
}

//export sim_cuDeviceTotalMem_v2
func sim_cuDeviceTotalMem_v2(bytes *int64, ordinal int32) int32 {
	return onDevice(ordinal, func(*device) error { *bytes = host.config.Memory; return nil })
}

//export sim_cuDeviceGetAttribute
func sim_cuDeviceGetAttribute(value *int32, attribute, ordinal int32) int32 {
	return onDevice(ordinal, func(*device) error {
		integrated := 0
		if host.config.Integrated {
			integrated = 1
		}
		found, known := map[int32]int{
			C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: host.config.Capability / 10,
			C.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: host.config.Capability % 10,
			C.CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:            0xffff, // where no real device is
			C.CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:               int(ordinal),
			C.CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:            0,
			C.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:     host.config.SMs,
			C.CU_DEVICE_ATTRIBUTE_INTEGRATED:               integrated,
		}[attribute]
		if !known {
			return notSupported.errorf("the simulator has no device attribute %d", attribute)
		}
		*value = int32(found)
		return nil
	})
}
