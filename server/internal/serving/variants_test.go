package serving

import (
	"fmt"
	"math"
	"testing"

	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// armsOf names them a, b, c and so on.
func armsOf(shares ...float64) (arms []arm) {
	for i, share := range shares {
		arms = append(arms, arm{Model: &loader.Model{Variant: string(rune('a' + i)), Share: share}})
	}
	return arms
}

const users = 20000

func TestVariantsGetTheirShares(t *testing.T) {
	arms := armsOf(0, 0.7, 0.25, 0.05, math.Copysign(0, -1))
	for _, userOf := range []func(...any) string{fmt.Sprint, func(...any) string { return "" }} {
		counts := make([]float64, len(arms))
		for i := range users {
			counts[assign(arms, userOf(i))]++
		}
		for i, a := range arms {
			if deviation := math.Sqrt(users * a.Share * (1 - a.Share)); !(math.Abs(counts[i]-users*a.Share) <= 6*deviation) {
				t.Errorf("a share of %v got %v of %d", a.Share, counts[i], users)
			}
		}
	}
}

func TestOnlyAChangedVariantGainsUsers(t *testing.T) {
	before := armsOf(0.5, 0.3, 0.2)
	for changed, after := range map[int][]arm{1: armsOf(0.25, 0.65, 0.1), 3: armsOf(0.25, 0.15, 0.1, 0.5)} {
		for i := range users {
			if from, to := assign(before, fmt.Sprint(i)), assign(after, fmt.Sprint(i)); to != from && to != changed {
				t.Fatalf("user %d moved from %d to %d, when only %d changed", i, from, to, changed)
			}
		}
	}
}

// Pods of two releases serve side by side. The number is the start of `printf control/ada | sha256sum`.
func TestAUsersDrawIsFixed(t *testing.T) {
	testutil.Equal(t, draw("control", "ada"), float64(0xac3a8964b8903828>>11|1)/(1<<53))
}
