package floor

import (
	"fmt"
	"testing"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// The floors were calculated separately, for two cores of a Zen 5.
func TestChat7(t *testing.T) {
	peak := cpu.Peak{Bytes: 34.7e9, Int8: 1856e9, Float: 454e9}
	for shape, want := range map[string]string{"smollm2-135m": "0.57 0.47", "llama-3.2-1b": "4.2 3.3"} {
		config, err := model.ReadConfig("../../shapes/" + shape)
		if err != nil {
			t.Fatal(err)
		}
		eight, four := Model{config, kernels.Int8}, Model{config, kernels.Int4}
		if got := fmt.Sprintf("%.2g %.2g", eight.Seconds(bench.Chat7(), peak), four.Seconds(bench.Chat7(), peak)); got != want {
			t.Errorf("%s: the floors at 8 and 4 bits are %s, want %s", shape, got, want)
		}
	}
}

// A token of gpt-oss-20b meets 3.6 billion weights, of its 21.
func TestOnlyChosenExpertsCount(t *testing.T) {
	config, err := model.ReadConfig("../../shapes/gpt-oss-20b")
	if err != nil {
		t.Fatal(err)
	}
	const expert, attention, router, head = 3 * 2880 * 90 * 17, 2 * 2880 * (4096 + 1024 + 4096), 2 * 2880 * 32, 201088 * 2880
	if got, want := (Model{config, kernels.AsStored}).StepBytes(), float64(24*(4*expert+attention+router)+head); got != want {
		t.Errorf("a step reads %.0f bytes, want %.0f", got, want)
	}
}
