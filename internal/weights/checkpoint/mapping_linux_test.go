package checkpoint

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// residentKB gives how much of the file in dir is in this process's resident set.
func residentKB(t *testing.T, dir string) (kB int, mapped bool) {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	testutil.NoError(t, err)
	_, details, mapped := strings.Cut(string(smaps), dir)
	if mapped {
		_, rss, _ := strings.Cut(details, "Rss:")
		_, err = fmt.Sscan(rss, &kB)
		testutil.NoError(t, err)
	}
	return kB, mapped
}

func TestReadingReleasesPages(t *testing.T) {
	const size = 2048 // 16 MiB
	dir := folderOf(t, map[string]fixture.Tensor{"w": {DType: "F32", Shape: []int{size, size}, Data: make([]byte, 4*size*size)}})
	weights := mustOpen(t, dir)
	for _, find := range []func(string, int, int) (kernels.Tensor, error){weights.Matrix, weights.Transposed} {
		tensor, err := find("w", size, size)
		testutil.NoError(t, err)
		_, err = readAll(tensor, 3)
		testutil.NoError(t, err)
		if kB, mapped := residentKB(t, dir); !mapped || kB > 4096 {
			t.Errorf("mapped: %v, with %d kB resident", mapped, kB)
		}
	}
	testutil.NoError(t, weights.Close())
	if _, mapped := residentKB(t, dir); mapped {
		t.Error("the file is still mapped")
	}
}
