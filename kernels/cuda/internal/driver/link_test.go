//go:build cuda && !sim

package driver

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"gorgonia.org/cu"
)

const probeVariable = "PENSTOCK_TEST_PROBE_DRIVER"

// A process loads its driver once, so each driver is tried in a copy of this one.
func TestMain(m *testing.M) {
	if os.Getenv(probeVariable) == "" {
		os.Exit(m.Run())
	}
	err := Open()
	fmt.Printf("open: %v\nno GPU: %t\nversion: %d\n", err, errors.Is(err, ErrNoGPU), Version())
	devices, err := cu.NumDevices()
	fmt.Printf("devices: %d, %v\n", devices, Explain(err))
	argument := uint64(8)
	fmt.Println("launch:", cu.Function{}.Launch(1, 2, 3, 4, 5, 6, 7, cu.NoStream, []unsafe.Pointer{unsafe.Pointer(&argument)}))
	_, err = AllocPinned(1)
	fmt.Println("pin:", err)
}

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	text, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, text)
	}
	return string(text)
}

func expectProbe(t *testing.T, libraryPath string, want ...string) {
	t.Helper()
	probe := exec.Command(os.Args[0])
	probe.Env = append(os.Environ(), probeVariable+"=1", "LD_LIBRARY_PATH="+libraryPath)
	got := output(t, probe)
	for _, text := range want {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}

func TestOpenWithoutADriver(t *testing.T) {
	if _, err := Load("libcuda.so.1"); err == nil {
		t.Skip("this machine has a driver")
	}
	expectProbe(t, "", "no GPU: true", "libcuda.so.1", "driver 525", "version: -1", "the CUDA driver has no cuDeviceGetCount")
}

func TestOpenWithFakeDrivers(t *testing.T) {
	for name, test := range map[string]struct {
		initStatus, version int
		want                []string
	}{
		"stub":      {34, 12090, []string{"no GPU: true", "stub", "LD_LIBRARY_PATH"}},
		"no device": {100, 12040, []string{"no GPU: true", "CUDA_VISIBLE_DEVICES"}},
		"old":       {0, 11080, []string{"no GPU: false", "CUDA 11.8", "525 or later"}},
		"broken":    {803, 12040, []string{"no GPU: false", "FAKE_NAME (803): fake description", "nvidia-smi"}},
		"good": {0, 12000, []string{
			"open: <nil>", "version: 12000", "devices: 3, <nil>", "launch: <nil>", "pin: the CUDA driver has no cuMemHostAlloc",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			output(t, exec.Command("cc", "-shared", "-fPIC", "-o", filepath.Join(folder, "libcuda.so.1"), "testdata/fake_driver.c",
				fmt.Sprint("-DINIT_STATUS=", test.initStatus), fmt.Sprint("-DVERSION=", test.version)))
			expectProbe(t, folder, test.want...)
		})
	}
}

func TestCallsAreThoseThatGorgoniaImports(t *testing.T) {
	names := func(pattern, text string) []string {
		var found []string
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return slices.Compact(found)
	}
	archive := strings.TrimSpace(output(t, exec.Command("go", "list", "-export", "-f", "{{.Export}}", "gorgonia.org/cu")))
	symbols := output(t, exec.Command("go", "tool", "nm", archive))
	own := append(names(` T (cu[A-Z]\w*)`, symbols), "cuInit")
	imported := slices.DeleteFunc(names(` U (cu[A-Z]\w*)`, symbols), func(name string) bool { return slices.Contains(own, name) })

	header, err := os.ReadFile("calls.h")
	if err != nil {
		t.Fatal(err)
	}
	forGorgonia, _, _ := strings.Cut(string(header), "// This package adds")
	if listed := names(`CALL\((\w+)\)`, forGorgonia); !slices.Equal(listed, imported) {
		t.Errorf("calls.h lists\n%v\nbut gorgonia imports\n%v", listed, imported)
	}
}

func TestBinaryNeitherNeedsNorOffersTheDriver(t *testing.T) {
	binary, err := elf.Open(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	libraries, librariesErr := binary.ImportedLibraries()
	symbols, symbolsErr := binary.DynamicSymbols()
	if err := errors.Join(librariesErr, symbolsErr); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(strings.Join(libraries, " "), "libcu") {
		t.Errorf("the binary needs %v", libraries)
	}
	driverCall := regexp.MustCompile(`^cu[A-Z]`)
	for _, symbol := range symbols {
		// gorgonia's own helpers have such names too, but nothing looks for those.
		if driverCall.MatchString(symbol.Name) && (symbol.Section == elf.SHN_UNDEF || symbol.Name == "cuInit" || symbol.Name == "cuLaunchKernel") {
			t.Errorf("%s is a dynamic symbol", symbol.Name)
		}
	}
}

func TestCUDABuildHasNoSimulator(t *testing.T) {
	packages := output(t, exec.Command("go", "list", "-e", "-deps", "-tags", "cuda", "../..", "../../../../cmd/...", "../../../../server"))
	if !strings.Contains(packages, "gorgonia.org/cu") || strings.Contains(packages, "ptxsim") {
		t.Errorf("a CUDA build must have gorgonia and no simulator, but has:\n%s", packages)
	}
}
