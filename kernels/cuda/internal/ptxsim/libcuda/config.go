//go:build sim

package libcuda

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// Config describes the simulated machine. A zero field takes its default.
type Config struct {
	Devices        int   // 2; NoDevices for none
	Capability     int   // 90, for compute capability 9.0
	SMs            int   // 8
	Memory         int64 // 16 GiB
	SharedPerSM    int   // 100 KiB, of which a block may ask for all but 1 KiB
	DriverVersion  int   // 13000, for CUDA 13.0
	GraphNodeBytes int64 // of device memory for each launch in a graph: 64 KiB before CUDA 12.4, and then 4 KiB
	Integrated     bool  // the devices' memory is the host's
	PageCache      int64 // what an integrated device reports as used, though it can be allocated
	NoCuBLASLt     bool
	Truncating     bool // tensor cores drop low bits as they add, in our kernels and in cuBLASLt's fast accumulation
}

// NoDevices is the Config.Devices of a machine with a driver and no GPU.
const NoDevices = -1

// Faults are failures to inject. A count starts at one, runs across all devices and fires once. Zero never fires.
type Faults struct {
	OutOfMemoryAt   int        // the allocation, of device or pinned memory, that is refused
	FailKernelAt    int        // the kernel run that fails its context
	FailGraphAt     int        // the graph launch that fails its context
	NoGraphMemoryIn GraphStage // which always runs out of memory
	RewritePTX      func(ptx string) string
	BreakKernel     string // the name of a kernel that does nothing
	RefuseKernel    string // the name of a kernel whose launches are refused at once, which leaves the context usable
	FailHeuristic   bool   // cuBLASLt's heuristic gives an internal error
	NoAlgorithms    bool   // cuBLASLt's heuristic finds none
	CorruptCuBLASLt bool   // matmuls leave out the second half of each sum
	WrongAlgorithm  int    // as CorruptCuBLASLt, for one of the heuristic's list alone, counted from 1
}

// Configure puts a new machine in place, with no contexts and no faults, until restore brings the old one back as it was.
// There is one machine to a process, so a test that calls this or Inject must not run in parallel.
func Configure(config Config) (restore func()) {
	mu.Lock()
	defer mu.Unlock()
	return replace(&host, newMachine(config))
}

// Inject sets the machine's faults until restore is called.
func Inject(faults Faults) (restore func()) {
	mu.Lock()
	defer mu.Unlock()
	return replace(&host.faults, faults)
}

func replace[T any](variable *T, value T) (restore func()) {
	old := *variable
	*variable = value
	return func() {
		mu.Lock()
		defer mu.Unlock()
		*variable = old
	}
}

// fires counts one event towards a fault.
func fires(remaining *int) bool {
	if *remaining <= 0 {
		return false
	}
	*remaining--
	return *remaining == 0
}

func newMachine(config Config) *machine {
	config.Capability = cmp.Or(config.Capability, 90)
	config.SMs = cmp.Or(config.SMs, 8)
	config.Memory = cmp.Or(config.Memory, 16<<30)
	config.SharedPerSM = cmp.Or(config.SharedPerSM, 100<<10)
	config.DriverVersion = cmp.Or(config.DriverVersion, 13000)
	nodeBytes := int64(4 << 10)
	if config.DriverVersion < 12040 {
		nodeBytes = 64 << 10
	}
	config.GraphNodeBytes = cmp.Or(config.GraphNodeBytes, nodeBytes)
	m := &machine{config: config, current: map[thread]*context{}, captures: map[thread]*capture{}}
	for ordinal := range cmp.Or(config.Devices, 2) {
		m.devices = append(m.devices, newDevice(ordinal))
	}
	return m
}

// machineFromEnvironment makes the machine that a process starts with, so that a test can set up a whole server.
func machineFromEnvironment() *machine {
	number := func(name string, unset int) int {
		text := os.Getenv(name)
		if text == "" {
			return unset
		}
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			panic(fmt.Sprintf("%s is %q, but must be a whole number", name, text))
		}
		return n
	}
	m := newMachine(Config{
		Devices:       cmp.Or(number("PTXSIM_DEVICES", 2), NoDevices),
		Capability:    number("PTXSIM_CAPABILITY", 0),
		SMs:           number("PTXSIM_SMS", 0),
		Memory:        int64(number("PTXSIM_MEMORY_MIB", 0)) << 20,
		DriverVersion: number("PTXSIM_DRIVER_VERSION", 0),
		NoCuBLASLt:    number("PTXSIM_NO_CUBLASLT", 0) != 0,
	})
	m.faults = Faults{
		FailGraphAt: number("PTXSIM_FAIL_AFTER_GRAPH_LAUNCHES", -1) + 1,
		BreakKernel: os.Getenv("PTXSIM_BREAK_KERNEL"),
	}
	if kernel := os.Getenv("PTXSIM_STRAY_WRITE_KERNEL"); kernel != "" {
		m.faults.RewritePTX = strayWrite(kernel)
	}
	return m
}

// PlantedFaults are those that the environment asks for, which Configure drops.
func PlantedFaults() Faults { return machineFromEnvironment().faults }

// strayWrite makes a kernel write to an illegal address, and so kill its context.
func strayWrite(kernel string) func(ptx string) string {
	opening := regexp.MustCompile(`\.entry ` + regexp.QuoteMeta(kernel) + `\([^{]*\{`)
	return func(ptx string) string {
		return opening.ReplaceAllString(ptx, "$0 .reg .b64 %stray; mov.u64 %stray, 8; st.global.u64 [%stray], %stray;")
	}
}
