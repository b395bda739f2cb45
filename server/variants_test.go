package server

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// lengths has variants that a reply's text tells apart.
const lengths = `
generation_params: {max_output_tokens: 3}
variants:
  control:
  brief: {generation_params: {max_output_tokens: 1}}
  hidden: {share: 0, generation_params: {max_output_tokens: 2}, formatter: {response_template: "{bot_name} says:"}}`

// openFile serves a submission in which LOGIT and LABELLED stand for classifiers. The model counts, unless the file names one.
func openFile(t *testing.T, text string) *harness {
	t.Helper()
	text = strings.NewReplacer("LOGIT", fixture.Classifier(t, "gpt2-1").Dir, "LABELLED", fixture.Classifier(t, "llama2-2").Dir).Replace(text)
	h, o := listen(t), OpenOptions{Submission: testutil.TempFile(t, "s.yaml", text), Device: "cpu", Threads: 1, KVPages: 64}
	if !strings.HasPrefix(text, "model:") {
		o.Model = fixture.Scripted(t, fixture.Script{Pieces: []string{"one", " two", " three", " four"}})
	}
	testutil.NoError(t, h.server.Open(t.Context(), o))
	h.engine = h.server.Model().Engines[0]
	return h
}

// versions has each variant's, and under "" the whole service's.
func (h *harness) versions(t *testing.T) map[string]string {
	t.Helper()
	card := parse[client.Card](t, h.Get("/v1/models/alias"))
	versions := map[string]string{"": card.Version}
	for _, v := range card.Variants {
		versions[v.Name] = v.Version
	}
	return versions
}

// lastCall is the latest line of the log that has a reply's id.
func (h *harness) lastCall(t *testing.T) (line map[string]any) {
	t.Helper()
	h.server.models.Wait()
	lines := slices.DeleteFunc(strings.Split(h.log.String(), "\n"), func(l string) bool { return !strings.Contains(l, `"reply_id"`) })
	testutil.NoError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &line))
	return line
}

func TestAUserKeepsAVariantOnEveryRouteAndServer(t *testing.T) {
	h, other := openFile(t, lengths), openFile(t, "variants: {brief: , control: }")
	seen := map[any]bool{}
	for user := range 4 {
		want := parse[obj](t, other.Post("/v1/completions", obj{"prompt": "go", "user": user}))["variant"]
		seen[want] = true
		for _, k := range carriers() {
			testutil.Equal(t, k.send(t.Context(), h.apiClient, 1, obj{"user": fmt.Sprint(user)}), "", k.name)
			line := h.lastCall(t)
			testutil.Equal(t, []any{line["variant"], line["version"]}, []any{want, h.versions(t)[want.(string)]}, k.name)
		}
	}
	testutil.Equal(t, len(seen), 2, "variants with users")
}

func TestAVariantIsPickedByName(t *testing.T) {
	h, plain := openFile(t, lengths), scripted(t, "hi")
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		for name, want := range map[string]string{"brief": "one", "hidden": "one two", "control": "one two three"} {
			testutil.Equal(t, h.Ask(t, p, "go", obj{"variant": name, "user": "u"}).Texts(), []string{want}, name)
		}
		testutil.Equal(t, h.Ask(t, p, "go", obj{"variant": "brief", "max_tokens": 2}).Texts(), []string{"one two"}, "the caller's own limit")
		testutil.Contains(t, h.Ask(t, p, "go", obj{"variant": "nope"}).Message, `variant is "nope"`, `["brief" "control" "hidden"]`)
		testutil.Contains(t, plain.Ask(t, p, "go", obj{"variant": "brief"}).Message, "has no variants")
	})
	eachWay(t, allWays, func(t *testing.T, way v2Way) {
		ask := asking("go", nil)
		ask.parameters = obj{"variant": "hidden"}
		testutil.Equal(t, h.askV2(t.Context(), way, ask).only(t)["text_output"], []any{"one two"})
	})
	count := func(variant string) int { return len(h.tokenize(t, obj{"bot_name": "Ada", "variant": variant})) }
	if count("hidden") <= count("control") {
		t.Error("/tokenize leaves out the variant's formatter")
	}
}

func TestEveryReplyNamesItselfAndItsVariant(t *testing.T) {
	h, plain := openFile(t, lengths), scripted(t, "hi")
	version, pick := h.versions(t)["hidden"], obj{"variant": "hidden"}
	wantNamed := func(path string, body obj) {
		reply := string(h.Post(path, body).Body)
		id := h.lastCall(t)["reply_id"].(string)
		for event := range strings.SplitSeq(strings.TrimSpace(strings.TrimSuffix(reply, "data: [DONE]\n\n")), "\n\n") {
			testutil.Contains(t, event, `"variant":"hidden"`, `":"`+version+`"`, `id":"`+id+`"`)
		}
	}
	for _, p := range append(slices.Clone(openAIProtocols), predictRoute) {
		wantNamed(p.Request("go", pick))
		if reply := string(plain.Post(p.Request("go", nil)).Body); strings.Contains(reply, "variant") {
			t.Errorf("a server without variants gave %s", reply)
		}
	}
	tensors, _ := asking("go", pick).body(false)
	wantNamed(v2Path+"/infer", tensors)
	wantNamed(v2Path+"/generate", with(pick, obj{"text_input": "go"}))
	wantNamed(v2Path+"/generate_stream", with(pick, obj{"text_input": "go"}))

	service := penstockv1.NewInferenceClient(h.Conn)
	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("go")}}, Parameters: &penstockv1.Parameters{Variant: new("hidden")}}
	wantRPC := func(got ...any) { testutil.Equal(t, got, []any{h.lastCall(t)["reply_id"], "hidden", version}) }
	whole := testutil.Must(service.Predict(t.Context(), request))
	wantRPC(whole.GetId(), whole.GetVariant(), whole.GetVersion())
	piece := testutil.Must(testutil.Must(service.Generate(t.Context(), request)).Recv())
	wantRPC(piece.GetId(), piece.GetVariant(), piece.GetVersion())
	v2 := testutil.Must(h.v2RPC().ModelInfer(t.Context(), asking("go", pick).message(true))).GetParameters()
	wantRPC(v2["reply_id"].GetStringParam(), v2["variant"].GetStringParam(), v2["version"].GetStringParam())

	h = openFile(t, "model: LOGIT\nvariants: {hidden: }")
	version = h.versions(t)["hidden"]
	wantNamed("/classify", obj{"input": "go"})
}

func TestAUserIsAnyValue(t *testing.T) {
	h := openFile(t, lengths)
	long := strings.Repeat("é", 1<<19)
	for _, p := range []protocol{completionsRoute, chatRoute, predictRoute} {
		for _, user := range []any{nil, "", 7, 1.5, true, obj{"id": 7}, []int{1}, long, obj{"id": long}, jsontext.Value("1e999")} {
			h.Ask(t, p, "go", obj{"user": user, "variant": false}).OK(t)
		}
		h.Ask(t, p, "go", obj{"variant": nil}).OK(t)
		testutil.Contains(t, h.Ask(t, p, "go", obj{"variant": 7}).Message, "variant must be a string")
	}
	h.Ask(t, predictRPC, "go", obj{"user": long, "variant": ""}).OK(t)
}

func TestNoVariantShedsAVeto(t *testing.T) {
	h := openFile(t, `
fallback_reply: Pardon?
rewards: [{name: safety, model: LOGIT, min: 1e9}]
variants:
  control:
  bare: {rewards: []}
  other: {share: 0, rewards: [{model: LABELLED}]}`)
	h.each(t, allProtocols, func(t *testing.T, p protocol) {
		for _, name := range []string{"control", "bare", "other"} {
			testutil.Equal(t, h.Ask(t, p, "go", obj{"variant": name, "best_of": 2}).Texts(), []string{"Pardon?"}, name)
		}
	})
}

func TestVariantsRankByTheirOwnScorers(t *testing.T) {
	down := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(down.Close)
	h := openFile(t, `
generation_params: {best_of: 2, details: true}
variants:
  a: {rewards: [{name: taste, model: LOGIT}]}
  b: {rewards: [{name: taste, model: LABELLED}, {name: far, url: "`+down.URL+`", optional: true}]}
  c: {rewards: [{name: taste, model: LOGIT, weight: -1}]}
  d: {share: 0, rewards: [{name: far, url: "`+down.URL+`"}]}
  e:`)
	reward := func(variant string) any {
		return parse[obj](t, h.Post(predictRoute.Request("go", obj{"variant": variant})))["predictions"].([]any)[0].(obj)["reward"]
	}
	if a, b, c := reward("a"), reward("b"), reward("c"); a == b || a != -c.(float64) || reward("e") != nil {
		t.Errorf("the rewards are %v, %v and %v", a, b, c)
	}
	testutil.Equal(t, len(h.engine.Rewards()), 2, "reward models")
	testutil.Equal(t, h.metric(t, `penstock_scorers_skipped_total{scorer="b/far"}`), 1.0)
	testutil.Contains(t, string(h.Get("/metrics").Body), `role="reward",scorer="a/taste"`, `role="reward",scorer="b/taste"`)
	testutil.Equal(t, h.Get("/health").Status, http.StatusOK, "readiness, which needs no server of a variant without users")

	ask := asking("go", obj{"variant": "e"})
	ask.outputs = []string{"rewards", "candidates"} // which must not depend on a user's variant
	h.askV2(t.Context(), inferJSON, ask).ok(t)
}

func TestAVariantsVersionIsItsOwn(t *testing.T) {
	const a, b = "a: {rewards: [{model: LABELLED}, {model: LOGIT, quantize: int8}]}", "b: {rewards: [{model: LOGIT, quantize: int8}, {model: LABELLED}]}"
	original := openFile(t, "variants: {"+a+", "+b+", c: , d: }").versions(t)
	if versions := slices.Compact(slices.Sorted(maps.Values(original))); len(versions) != 5 {
		t.Errorf("some are equal: %v", original)
	}
	for text, kept := range map[string]string{
		"variants: {d: {share: 1}, c: , " + b + ", " + a + "}":                     " a b c d",
		"variants: {" + b + ", c: {share: 9}, d: {generation_params: {top_k: 2}}}": "b c",
		"reward_model: LOGIT\nvariants: {" + a + ", c: , d: {rewards: []}}":        "a d",
		"formatter: {keep_prompt: true}\nvariants: {" + a + "}":                    "",
	} {
		var same []string
		for name, version := range openFile(t, text).versions(t) {
			if version == original[name] {
				same = append(same, name)
			}
		}
		slices.Sort(same)
		testutil.Equal(t, strings.Join(same, " "), kept, text)
	}
}
