//go:build cuda && sim && slow

package main

import (
	"net/http"
	"os"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestSlowRealModelGivesTheCPUsTokens(t *testing.T) {
	program, model := absolute(t, "../../bin/penstock-sim"), fixture.Real(t, fixture.SmolLM2)
	if _, err := os.Stat(program); err != nil {
		t.Fatalf("%v; run make build-sim", err)
	}
	replies := map[string]string{}
	for _, device := range []string{"cpu", "cuda:0"} {
		s := startServing(t, runBy(program, penstock(t, "serve", model, "--name=real", "--kv-pages=8", "--device="+device)))
		testutil.Contains(t, s.await("msg=ready"), "device="+device)
		status, read := s.send("POST", "/v1/models/real:predict",
			`{"instances": ["One, two, three, four,"], "parameters": {"temperature": 0, "max_output_tokens": 4}}`)
		if replies[device] = read(); status != http.StatusOK {
			t.Fatalf("%s gave %d: %s", device, status, replies[device])
		}
	}
	testutil.Contains(t, replies["cpu"], " five, six,")
	if replies["cuda:0"] != replies["cpu"] {
		t.Errorf("the replies differ: %v", replies)
	}
}
