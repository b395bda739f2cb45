package main

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const libraryPath = "LD_LIBRARY_PATH"

// exposeCuBLASLt finds each major version that the backend can use, and adds to the library path
// those that the loader would miss. Both are added, since the driver's version decides which is used.
// It says where each version comes from.
func exposeCuBLASLt(ctx context.Context, python string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	visible, hidden := loaderFolders(ctx), privateFolders(ctx, python)
	origins := map[string]string{}
	for _, major := range []string{"13", "12"} {
		file := "libcublasLt.so." + major
		if path := findFile(file, visible); path != "" {
			origins[major] = path
		} else if path := findFile(file, hidden); path != "" {
			origins[major] = path + ", whose folder this run added to " + libraryPath
			folders := append(filepath.SplitList(os.Getenv(libraryPath)), filepath.Dir(path))
			if err := os.Setenv(libraryPath, strings.Join(folders, ":")); err != nil {
				return nil, err
			}
		}
	}
	return origins, nil
}

var cachedCuBLASLt = regexp.MustCompile(`=> (/.*)/libcublasLt\.so`)

// loaderFolders are those in which the loader would find cuBLASLt, in its order.
func loaderFolders(ctx context.Context) []string {
	folders := filepath.SplitList(os.Getenv(libraryPath))
	cache, _ := exec.CommandContext(ctx, "/sbin/ldconfig", "-p").Output() // a host need not have ldconfig
	for _, match := range cachedCuBLASLt.FindAllStringSubmatch(string(cache), -1) {
		folders = append(folders, match[1])
	}
	return folders
}

// privateFolders are patterns for where pip, conda and the CUDA toolkit keep their libraries.
func privateFolders(ctx context.Context, python string) []string {
	var folders []string
	roots, _ := exec.CommandContext(ctx, python, "-c", `import sys; print(sys.prefix, *sys.path, sep="\n")`).Output() // a host need not have Python
	for root := range strings.Lines(string(roots)) {
		if root = strings.TrimSpace(root); root != "" {
			folders = append(folders, root+"/nvidia/*/lib", root+"/torch/lib", root+"/lib")
		}
	}
	for _, toolkit := range []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), os.Getenv("CONDA_PREFIX"), "/usr/local/cuda*", "/opt/cuda*"} {
		if toolkit != "" {
			folders = append(folders, toolkit+"/lib64", toolkit+"/lib")
		}
	}
	return folders
}

func findFile(name string, folders []string) string {
	for _, folder := range folders {
		if paths, _ := filepath.Glob(filepath.Join(folder, name)); len(paths) > 0 { // a bad pattern matches nothing
			return paths[0]
		}
	}
	return ""
}

var loadedCuBLASLt = regexp.MustCompile(`cuBLASLt (\d+)\.\d+|no cuBLASLt`)

// noteCuBLASLt reports which copy is in use, given a text that holds the device's description.
func (b *bundle) noteCuBLASLt(description string) {
	switch match := loadedCuBLASLt.FindStringSubmatch(description); {
	case match == nil:
	case match[1] == "":
		b.report.CuBLASLt = "none that suits the driver was found, so penstock's own kernels did every product"
	case b.report.Simulated:
		b.report.CuBLASLt = "the simulator's stand-in"
	default:
		b.report.CuBLASLt = match[0] + " from " + cmp.Or(b.cublasLts[match[1]], "the loader's default folders")
	}
}
