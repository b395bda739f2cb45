package engine

import (
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
	"github.com/penstock-llm/penstock/kvcache"
)

func TestABadPromptRefusesItsWholeCall(t *testing.T) {
	e := openTiny(t, Options{})
	for _, prompt := range [][]int32{{}, {5, -1}, {5, 512}} {
		_, err := e.Submit(t.Context(), sampled(ids(1, 3), 1, 1), Request{Prompt: prompt})
		testutil.Equal(t, wantCode(t, err, CodeInvalidRequest).Fault, BadPrompt)
	}
	if stats := e.Stats(); stats.Waiting != 0 || stats.PrefillTokens != 0 {
		t.Errorf("the valid neighbours were queued: %+v", stats)
	}
}

func TestTheEndsOfEachRangeAreFinite(t *testing.T) {
	e := openTiny(t, Options{})
	for _, x := range []float64{0.001, 1000} {
		extreme := sampled([]int32{0, 511}, params.MaxChoices, 2)
		extreme.LogitBias, extreme.TopLogprobs = []kernels.Bias{{Token: 0, Value: 100}, {Token: 511, Value: -100}}, params.MaxTopLogprobs
		extreme.RepetitionPenalty, extreme.Temperature = &x, new(min(x*x*1e33, 1e38))
		generate(t, e, extreme)
	}
	wantHealthy(t, e)
}

func TestPromptAndOutputMustFitTheContext(t *testing.T) {
	for _, c := range []struct {
		options Options
		context int
		code    Code
	}{
		{Options{}, 64, CodeContextTooLong},
		{Options{KVPages: 8}, 64, CodeContextTooLong},
		{Options{MaxContext: 20, KVPages: 3}, 20, CodeContextTooLong},
		{Options{KVPages: 3}, 24, CodePagesFull},
	} {
		e := openTiny(t, c.options)
		if e.Info().Context != c.context {
			t.Errorf("%+v gave %+v", c.options, e.Info())
		}
		for _, length := range []int{c.context - 1, c.context, c.context + 1} {
			for _, maxTokens := range []*int64{new(int64(0)), new(int64(1)), new(int64(2)), new(int64(math.MaxInt64)), nil} {
				r := Request{Prompt: ids(1, length), MaxOutputTokens: maxTokens, IgnoreEOS: new(true)}
				if output := params.Or(maxTokens, 1); output > int64(c.context-length) {
					_, err := e.Submit(t.Context(), r)
					wantCode(t, err, c.code)
				} else if got := generate(t, e, r)[0]; got.OutputTokens != int(output) {
					t.Errorf("a prompt of %d gave %d tokens, want %d", length, got.OutputTokens, output)
				}
			}
		}
		wantHealthy(t, e)
	}
}

func TestAGroupTooBigForThePoolIsRefusedAndTheNextSucceeds(t *testing.T) {
	e := openTiny(t, Options{KVPages: 10})
	_, err := e.Submit(t.Context(), sampled(ids(1, 12), 3, 22))
	pages, ok := errors.AsType[*kvcache.OutOfPagesError](err)
	if wantCode(t, err, CodePagesFull).Retryable || !ok || pages.Needed != 13 || pages.Total != 10 ||
		!strings.Contains(err.Error(), "13 needed") {
		t.Errorf("got %v", err)
	}
	fits := sampled(ids(1, 12), 3, 21)
	unlimited := fits
	unlimited.MaxOutputTokens = nil
	got := generate(t, e, fits, unlimited)
	wantSame(t, "with no limit", got[1:], got[:1])
	wantHealthy(t, e)
}

func TestACallsPromptsShareItsSettings(t *testing.T) {
	r := sampled(ids(1, 2), 1, 1)
	r.StoppingWords = slices.Repeat([]string{strings.Repeat("a", params.MaxStopBytes)}, params.MaxStops)
	for id := range int32(512) {
		r.LogitBias = append(r.LogitBias, kernels.Bias{Token: id, Value: 1})
	}
	release := make(chan struct{})
	defer close(release)
	stalled := &rig{Backend: ref.New(), onForward: func(*kernels.Batch) error { <-release; return nil }}
	e := open(t, stalled, fixture.Tiny(t, "llama"), Options{DecodeBatch: 1})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const prompts = 1000
	before := heap()
	submit(t.Context(), t, e, slices.Repeat([]Request{r}, prompts)...)
	if each := (heap() - before) / prompts; each > 4<<10 {
		t.Errorf("each queued prompt holds %d bytes", each)
	}
}

func TestPoolSize(t *testing.T) {
	const pageBytes = 1000
	for name, c := range map[string]struct {
		options Options
		context int
		budget  int64
		want    poolSize
		err     string
	}{
		"the budget":        {context: 8192, budget: 300_500, want: poolSize{pages: 300, context: 8192}},
		"a small budget":    {context: 8192, budget: 100_000, want: poolSize{100, 3200, true}},
		"a short context":   {context: 64, budget: 1 << 40, want: poolSize{pages: 512, context: 64}},
		"tiny pages":        {context: 1 << 17, budget: 1 << 40, want: poolSize{pages: usefulPages, context: 1 << 17}},
		"no memory":         {context: 64, budget: 999, err: "takes 1000 bytes, and the device has 999"},
		"more than default": {options: Options{KVPages: 20}, context: 64, budget: 10_000, want: poolSize{pages: 20, context: 64}},
		"too many pages":    {options: Options{KVPages: 21}, context: 64, budget: 10_000, err: "which is 20 pages"},
		"past the model":    {options: Options{MaxContext: 65}, context: 64, budget: 1 << 40, err: "context is 64"},
		"past the pool":     {options: Options{MaxContext: 33, KVPages: 1}, context: 64, budget: 1 << 40, err: "needs 2 KV"},
		"past the budget":   {options: Options{MaxContext: 33}, context: 64, budget: 1000, err: "there are 1"},
		"a negative number": {options: Options{PageSize: -1}, err: "--page-size"},
		"an absurd number":  {options: Options{MaxBatchTokens: 1 << 40}, err: "--max-batch-tokens"},
	} {
		var got poolSize
		o, err := c.options.withDefaults(ref.New().Device())
		if err == nil {
			got, err = o.sizePool(&model.Config{Context: c.context}, pageBytes, kernels.Device{KVBudget: c.budget, FreeMemory: 2 * c.budget})
		}
		if got != c.want || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestThePoolFollowsTheDevicesBudget(t *testing.T) {
	pageBytes := openTiny(t, Options{}).Info().PageBytes
	e := open(t, &rig{Backend: ref.New(), budget: 5*pageBytes + 1}, fixture.Tiny(t, "llama"), Options{})
	if info := e.Info(); info.Pages != 5 || info.Context != 40 {
		t.Errorf("got %+v", info)
	}
}
