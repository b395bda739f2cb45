package server

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func editedClassifier(t *testing.T, name, key string, value any) string {
	dir := fixture.Classifier(t, name).Dir
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config obj) {
		delete(config, "label2id")
		config[key] = value
	})
	return dir
}

func TestNamedLabelsAreChosenByName(t *testing.T) {
	dir := editedClassifier(t, "llama2-2", "id2label", obj{"0": "safe", "1": "unsafe"})
	judge := engine.RewardOptions{Dir: dir}
	const names = `"safe" (0), "unsafe" (1)`
	if err := (submission.Reward{}).CheckModel(testutil.Must(model.ReadConfig(dir))); !strings.Contains(fmt.Sprint(err), names) {
		t.Fatalf("without a label: %v", err)
	}
	local, alone := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{judge}, NoPrefixCache: true}, ranking{format: terseTurns(), label: "safe"}), serve(t, dir, engine.Options{})
	got := local.predictOne(t, obj{"text": "Hi"}, bestOfFive)
	var safest float64
	for _, candidate := range got["candidates"].([]any) {
		scored := alone.predictOne(t, obj{"text": candidate.(obj)["reward_input"]}, nil)
		testutil.Equal(t, scored["score"], nil, "a score with no label chosen")
		safest = max(safest, scored["labels"].(obj)["safe"].(float64))
	}
	testutil.Equal(t, got["reward"], any(safest), "the winner's reward")
	testutil.Equal(t, scoringAt(t, reward.Options{URL: alone.URL, Label: "safe"}).predictOne(t, obj{"text": "Hi"}, bestOfFive), got, "from a shared scorer")

	ranking := obj{"instances": []obj{{"text": "a", "candidates": []string{"b"}}}}
	predictRoute.Read(alone.Post(predictPath, ranking)).Invalid(t, names)
	predictRoute.Read(alone.Post(predictPath, with(ranking, obj{"reward_label": "nice"}))).Invalid(t, names)
	labels := alone.predict(t, obj{"instances": []string{"a"}})[0]["labels"].(obj)
	testutil.Equal(t, len(alone.askV2(t.Context(), tensorWays[0], asking([]string{"a"}, nil)).only(t)["logits"]), 2, "V2's outputs")
	chosen := serveSubmission(t, dir, engine.Options{}, submission.Submission{RewardLabel: "0"})
	testutil.Equal(t, chosen.predictOne(t, obj{"text": "a"}, nil)["score"], labels["safe"], "the submission's label")
}

func TestARewardModelReadsItsChatTemplate(t *testing.T) {
	dir := editedClassifier(t, "llama-1", "max_position_embeddings", 256)
	alone := serve(t, dir, engine.Options{})
	local := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: dir}}, NoPrefixCache: true}, ranking{})
	got := local.predictOne(t, talk("Kind", "Hi"), bestOfFive)
	for _, c := range got["candidates"].([]any) {
		messages := []obj{{"role": "system", "content": "Kind"}, {"role": "user", "content": "Hi"}, {"role": "assistant", "content": c.(obj)["text"]}}
		ids := alone.tokenize(t, obj{"messages": messages, "add_generation_prompt": false})
		testutil.Equal(t, c.(obj)["reward"], alone.predictOne(t, obj{"input_ids": ids}, nil)["score"], "reward")
	}
	testutil.Equal(t, scoringAt(t, reward.Options{URL: alone.URL}).predictOne(t, talk("Kind", "Hi"), bestOfFive), got, "from a shared scorer")
}

func TestAReplyEndsWhereATurnWouldOpen(t *testing.T) {
	h := serve(t, fixture.Scripted(t, fixture.Script{Pieces: []string{" hi", "\nBo", "b: no", "\nYou", ": me"}, Context: 256}), engine.Options{})
	for _, parameters := range []obj{nil, {"stopping_words": []string{}}, {"stopping_words": []string{"zz"}}} {
		testutil.Equal(t, h.predictOne(t, talk("m", "a"), parameters)["text"], any("hi\nBob: no"), "reply")
	}
	testutil.Equal(t, h.predictOne(t, with(talk("m", "a"), obj{"user_name": "Bob"}), nil)["text"], any("hi"), "to Bob")
	testutil.Equal(t, h.predictOne(t, obj{"text": "a"}, nil)["text"], any(" hi\nBob: no\nYou: me"), "raw text")
}

func TestSaltsPartTheRewardModelsCacheToo(t *testing.T) {
	dir := fixture.Classifier(t, "llama2-2").Dir
	local := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: dir}}, PageSize: 8}, ranking{})
	shared := serve(t, dir, engine.Options{PageSize: 8})
	for generator, scorer := range map[*harness]*harness{local: local, scoringAt(t, reward.Options{URL: shared.URL}): shared} {
		var hit []bool
		for _, salt := range []string{"a", "b", "a"} {
			generator.predictOne(t, obj{"input_ids": ids(30, 1)}, with(bestOfFive, obj{"cache_salt": salt}))
			hit = append(hit, scorer.rewardMetric(t, "cached_tokens_total") > 0)
		}
		testutil.Equal(t, hit, []bool{false, false, true}, "cache hits")
	}
}

func TestOnlyTheWinnerStaysInTheRewardModelsCache(t *testing.T) {
	dir := fixture.Classifier(t, "llama2-2").Dir
	local := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: dir}}, PageSize: 1}, ranking{})
	winner := local.predictOne(t, obj{"text": "Hi"}, bestOfFive)["candidates"].([]any)[0].(obj)
	tokens := serve(t, dir, engine.Options{}).predictOne(t, obj{"text": winner["reward_input"]}, nil)["input_tokens"]
	testutil.WaitFor(t, "a page for each of the winner's tokens, and no more", func() bool { return local.rewardMetric(t, "kv_pages_cached") == tokens })
}

// The shape is that of the ranked-turns workload, but the replies' lengths vary.
func TestTheRewardModelsContextStaysCached(t *testing.T) {
	dir := editedClassifier(t, "llama-1", "max_position_embeddings", 512)
	for name, format := range map[string]obj{"chat template": nil, "formatter": {"bot_template": "{bot_name}: {message}\n"}} {
		h, random := serve(t, dir, engine.Options{}), rand.New(rand.NewPCG(3, 4))
		words := func(n int) string { // a token each
			picked := make([]string, n)
			for i := range picked {
				picked[i] = []string{"the", "a", "of", "and", "to", "in", "is"}[random.IntN(7)]
			}
			return strings.Join(picked, " ")
		}
		persona, context := words(200), 0
		var history []string
		for range 40 {
			history = append(history, words(30))
			candidates := []string{words(1 + random.IntN(100)), words(1 + random.IntN(100)), words(1 + random.IntN(100))}
			got := h.predict(t, obj{
				"instances": []obj{with(talk(persona, history...), obj{"candidates": candidates})}, "parameters": obj{"details": true}, "reward_formatter": format,
			})[0]
			input := got["candidates"].([]any)[0].(obj)["reward_input"].(string)
			before, _, _ := strings.CutLast(input, candidates[0])
			if !strings.Contains(before, persona) || !strings.Contains(before, history[len(history)-1]) {
				t.Fatalf("%s: the persona or the last message is missing from %q", name, input)
			}
			context += len(h.tokenize(t, obj{"prompt": before}))
			history = append(history, slices.MaxFunc(candidates, strings.Compare))
		}
		share := h.rewardMetric(t, "cached_tokens_total") / float64(context)
		if t.Logf("%s: %.1f%% of %d tokens a turn were cached", name, 100*share, context/40); !(share > 0.5) {
			t.Errorf("%s: want more than half", name)
		}
	}
}
