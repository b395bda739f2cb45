package serving

import (
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestACallsTokensAreBounded(t *testing.T) {
	e := testutil.Must(engine.Open(ref.New(), fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}), engine.Options{KVPages: 32}))
	defer e.Close()
	models := NewModels(nil, "", work.NewScheduler(1, 1), slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	testutil.NoError(t, models.Set(&loader.Model{Engines: []*engine.Engine{e}}))

	r := models.model.Load().newReader(&Request{}, 100)
	r.tokens = maxCallTokens - 3
	testutil.Must(r.read(t.Context(), Input{Text: new("ab")}))
	_, err := r.read(t.Context(), Input{Text: new("a")})
	testutil.ErrorContains(t, err, "more than 4194304 tokens together")
}
