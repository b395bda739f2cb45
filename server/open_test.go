package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// newEmbedded relies on TestMain to find any engine that Shutdown leaves running.
func newEmbedded(t *testing.T) *Server {
	s := New(Options{})
	t.Cleanup(func() { testutil.NoError(t, s.Shutdown(context.Background())) })
	return s
}

func TestOpenTakesASubmissionAndOverridesIt(t *testing.T) {
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"one", " two", " three"}})
	file := testutil.TempFile(t, "chat.yaml", "name: chat\naliases: [other]\nmodel: "+dir+"\nquantize: fp8\ngeneration_params: {max_output_tokens: 2}\n")
	s := newEmbedded(t)
	testutil.NoError(t, s.Open(t.Context(), OpenOptions{Submission: file, Device: "cpu", Quantize: "int8", KVPages: 9}))

	reply := testutil.Must(s.Predict(t.Context(), []byte(`{"instances": ["Count"]}`)))
	testutil.Contains(t, string(reply), `"one two"`)
	testutil.Equal(t, s.models.Names(), []string{"chat", "other"})
	info := s.Model().Engines[0].Info()
	testutil.Equal(t, []any{info.Profile, info.Pages}, []any{"int8", 9})
}

func TestOpenRefusesBadOptionsAndMayBeTriedAgain(t *testing.T) {
	s, dir := newEmbedded(t), fixture.Tiny(t, "llama")
	tooLong := testutil.TempFile(t, "chat.yaml", "generation_params: {max_output_tokens: 5000}\n")
	for want, o := range map[string]OpenOptions{
		"no model is named":              {},
		`there is no device "tpu"`:       {Model: dir, Device: "tpu"},
		`--quantize must be none, int8`:  {Model: dir, Quantize: "q4"},
		"--reward-quantize must be":      {Model: dir, RewardModel: dir, RewardQuantize: "q4"},
		"can't be used together":         {Model: dir, RewardModel: dir, RewardURL: "http://127.0.0.1:1"},
		"only with --random-weights":     {Model: dir, NoSelfTest: true},
		"--kv-pages must be":             {Model: dir, Device: "cpu", KVPages: -1},
		"absent.yaml":                    {Submission: filepath.Join(t.TempDir(), "absent.yaml")},
		"submission's generation_params": {Model: dir, Device: "cpu", Submission: tooLong},
	} {
		testutil.ErrorContains(t, s.Open(t.Context(), o), want)
	}
	testutil.NoError(t, s.Open(t.Context(), OpenOptions{Model: dir, Device: "cpu"}))
	testutil.Equal(t, s.models.Names(), []string{"llama"})
	testutil.ErrorContains(t, s.Open(t.Context(), OpenOptions{Model: dir, Device: "cpu"}), "has a model already")
}

func TestShutdownReleasesTheModel(t *testing.T) {
	s, o := newEmbedded(t), OpenOptions{Model: fixture.Tiny(t, "llama"), Device: "cpu"}
	testutil.NoError(t, s.Open(t.Context(), o), s.Shutdown(t.Context()))

	_, err := s.Model().Engines[0].Submit(t.Context(), engine.Request{Prompt: []int32{1}})
	testutil.ErrorContains(t, err, "shutting down")
	testutil.ErrorContains(t, s.Open(t.Context(), o), "has been shut down")
}

// stallHub points downloads at a hub that calls asked, and never answers.
func stallHub(t *testing.T, asked func()) {
	hub := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked()
		<-r.Context().Done()
	}))
	t.Cleanup(hub.Close)
	t.Setenv("HF_ENDPOINT", hub.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "")
}

func TestShutdownEndsAnOpenThatIsDownloading(t *testing.T) {
	s := newEmbedded(t)
	stallHub(t, func() { _ = s.Shutdown(context.Background()) })
	testutil.ErrorContains(t, s.Open(t.Context(), OpenOptions{Model: "org/name", Device: "cpu"}), "has been shut down")
}

func TestOfConcurrentOpensOneWins(t *testing.T) {
	s, o := newEmbedded(t), OpenOptions{Model: fixture.Tiny(t, "llama"), Device: "cpu"}
	results := make(chan error)
	for range 2 {
		go func() { results <- s.Open(t.Context(), o) }()
	}
	testutil.Equal(t, strings.Count(fmt.Sprint(errors.Join(<-results, <-results)), "has a model already"), 1, "refusals")
	testutil.Must(s.Predict(t.Context(), []byte(`{"instances": ["a"], "parameters": {"max_output_tokens": 1}}`)))
}

func TestOpenEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	stallHub(t, cancel)
	s := newEmbedded(t)
	if err := s.Open(ctx, OpenOptions{Model: "org/name", Device: "cpu"}); !errors.Is(err, context.Canceled) || s.Model() != nil {
		t.Errorf("Open gave %v, and the model %v", err, s.Model())
	}
}

func TestOpenRanksWithARewardModelAndShutdownMayBeRepeated(t *testing.T) {
	s := newEmbedded(t)
	testutil.NoError(t, s.Open(t.Context(), OpenOptions{Model: fixture.Tiny(t, "llama"), RewardModel: fixture.Classifier(t, "llama-1").Dir, Device: "cpu"}))
	body := []byte(`{"instances": [{"text": "a"}], "parameters": {"best_of": 2, "max_output_tokens": 2}}`)
	testutil.Contains(t, string(testutil.Must(s.Predict(t.Context(), body))), `"reward":`)

	var both errgroup.Group
	for range 2 {
		both.Go(func() error { return s.Shutdown(t.Context()) })
	}
	testutil.NoError(t, both.Wait())
	_, err := s.Predict(t.Context(), body)
	testutil.ErrorContains(t, err, "shutting down")
}
