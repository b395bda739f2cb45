//go:build sim

package libcuda

// #include <cuda.h>
import "C"

import "github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"

// parsed spares tests that open many backends from parsing the same PTX each time.
var parsed = map[string]ptxsim.Module{}

type module struct {
	code      ptxsim.Module
	functions map[string]uintptr
}

type function struct {
	*ptxsim.Kernel
	sharedLimit int // on its dynamic shared memory
}

//export sim_cuModuleLoadData
func sim_cuModuleLoadData(handle *uintptr, image *byte) int32 {
	return inContext(func(c *context) error {
		if err := forbidDuringCapture("loading a module"); err != nil {
			return err
		}
		ptx, err := extractPTX(image, host.config)
		if err != nil {
			return err
		}
		if rewrite := host.faults.RewritePTX; rewrite != nil {
			ptx = rewrite(ptx)
		}
		if parsed[ptx] == nil {
			code, err := ptxsim.Parse(ptx)
			if err != nil {
				return failure{invalidPTX, err}
			}
			parsed[ptx] = code
		}
		*handle = c.add(&module{parsed[ptx], map[string]uintptr{}})
		return nil
	})
}

//export sim_cuModuleUnload
func sim_cuModuleUnload(handle uintptr) int32 {
	return with(driverStatuses, handle, func(c *context, m *module) error {
		if err := forbidDuringCapture("unloading a module"); err != nil {
			return err
		}
		for _, function := range m.functions {
			delete(c.objects, function)
		}
		delete(c.objects, handle)
		return nil
	})
}

//export sim_cuModuleGetFunction
func sim_cuModuleGetFunction(handle *uintptr, moduleHandle uintptr, cName *C.char) int32 {
	return with(driverStatuses, moduleHandle, func(c *context, m *module) error {
		name := C.GoString(cName)
		kernel := m.code[name]
		if kernel == nil {
			return notFound.errorf("the module has no kernel %s", name)
		}
		if m.functions[name] == 0 {
			m.functions[name] = c.add(&function{kernel, defaultSharedLimit - kernel.StaticShared})
		}
		*handle = m.functions[name]
		return nil
	})
}

//export sim_cuFuncSetAttribute
func sim_cuFuncSetAttribute(handle uintptr, attribute, value int32) int32 {
	return with(driverStatuses, handle, func(_ *context, f *function) error {
		if attribute != C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES {
			return notSupported.errorf("the simulator has no function attribute %d", attribute)
		}
		if limit := host.config.SharedPerSM - reservedShared; value < 0 || f.StaticShared+int(value) > limit {
			return invalidValue.errorf("%s asks for %d static and %d dynamic bytes of shared memory, but a block may have %d",
				f.Name, f.StaticShared, value, limit)
		}
		f.sharedLimit = int(value)
		return nil
	})
}

// Registers are not counted, since only ptxas knows them.
//
//export sim_cuOccupancyMaxActiveBlocksPerMultiprocessor
func sim_cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks *int32, handle uintptr, threads int32, shared int) int32 {
	return with(driverStatuses, handle, func(_ *context, f *function) error {
		if threads <= 0 || shared < 0 {
			return invalidValue.errorf("a block cannot have %d threads and %d bytes of shared memory", threads, shared)
		}
		*blocks = 0
		if int(threads) <= f.MaxThreads && shared <= f.sharedLimit {
			warps := (int(threads) + warpSize - 1) / warpSize
			*blocks = int32(min(maxBlocksPerSM, maxThreadsPerSM/warpSize/warps,
				host.config.SharedPerSM/(f.StaticShared+shared+reservedShared)))
		}
		return nil
	})
}
