package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// wantSalted sends one request under several salts. Only a salt that comes again may find pages in the engine's cache.
func wantSalted(t *testing.T, name string, e *engine.Engine, send func(salt obj)) {
	t.Helper()
	var hits []bool
	for _, salt := range []string{"a", "b", "a", "c"} {
		before := e.Stats().CachedTokens
		send(obj{"cache_salt": fmt.Sprint(name, salt), "max_tokens": 2, "seed": 1})
		hits = append(hits, e.Stats().CachedTokens > before)
	}
	testutil.Equal(t, hits, []bool{false, false, true, false}, "hits over "+name)
}

var saltedText = strings.Repeat("zq", 12)

func TestSaltsShareNoPages(t *testing.T) {
	h := tiny(t, engine.Options{})
	for _, p := range allProtocols {
		h.Ask(t, p, saltedText, obj{"max_tokens": 1}).OK(t)
		wantSalted(t, p.Name, h.engine, func(salt obj) { h.Ask(t, p, saltedText, salt).OK(t) })
	}
	for _, way := range allWays {
		wantSalted(t, way.name, h.engine, func(salt obj) { h.askV2(t.Context(), way, asking(saltedText, salt)).ok(t) })
	}
}

func TestSaltsReachClassifiersAndRewardModels(t *testing.T) {
	dir := fixture.Classifier(t, "llama-1").Dir
	judge := listen(t).load(t, dir, engine.Options{})
	wantSalted(t, "predict", judge.engine, func(salt obj) {
		judge.predictOne(t, obj{"text": saltedText}, obj{"cache_salt": salt["cache_salt"]})
	})
	wantSalted(t, "infer", judge.engine, func(salt obj) { judge.askV2(t.Context(), inferJSON, asking(saltedText, salt)).ok(t) })

	local, remote := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: dir}}}, ranking{format: terseTurns()}), scoringAt(t, reward.Options{URL: judge.URL})
	wantSalted(t, "local", local.engine.Rewards()[0], func(salt obj) {
		local.Ask(t, completionsRoute, saltedText, with(salt, obj{"best_of": 2})).OK(t)
	})
	wantSalted(t, "remote", judge.engine, func(salt obj) {
		remote.Ask(t, completionsRoute, saltedText, with(salt, obj{"best_of": 2})).OK(t)
	})
}
