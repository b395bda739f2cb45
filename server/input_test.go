package server

import (
	"encoding/json/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const chatPath = "/v1/chat/completions"

// hugeRequest is a body that holds or makes far more than a context.
type hugeRequest struct {
	name, path string
	body       obj
}

func hugeRequests(bytes int) (requests []hugeRequest) {
	for name, unit := range map[string]string{"one word": "a", "spaces": " ", "special tokens": "</s>"} {
		text := strings.Repeat(unit, bytes/len(unit))
		requests = append(requests,
			hugeRequest{"text of " + name, predictPath, obj{"instances": []string{text}}},
			hugeRequest{"prompt of " + name, "/v1/completions", obj{"prompt": text, "add_special_tokens": false}},
			hugeRequest{"chat of " + name, chatPath, obj{"messages": userSays(text)}})
	}
	turn := strings.Repeat("a", bytes/wire.MaxMessages/2)
	return append(requests,
		hugeRequest{"messages", chatPath, obj{"messages": slices.Repeat(userSays(turn), wire.MaxMessages)}},
		hugeRequest{"turns", predictPath, obj{"instances": []obj{talk("", slices.Repeat([]string{turn}, wire.MaxMessages)...)}}},
		hugeRequest{"a name in every turn", predictPath, obj{"instances": []obj{
			with(talk("", make([]string, 2000)...), obj{"user_name": strings.Repeat("u", bytes/2)}),
		}}})
}

func TestHugeInputsAreNotReadToTheirEnd(t *testing.T) {
	const size = 4 << 20
	h := scripted(t, "hi")
	for _, r := range hugeRequests(size) {
		t.Run(r.name, func(t *testing.T) {
			send := func(body obj) (reply response) {
				text := string(testutil.Must(json.Marshal(body)))
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				reply = h.Post(r.path, text)
				runtime.ReadMemStats(&after)
				if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 14*size { // its ids alone, if it were all read, would take 12
					t.Errorf("allocated %d bytes", allocated)
				}
				return reply
			}
			protocol{OpenAI: r.path != predictPath}.Read(send(r.body)).TooLong(t, "more than 16384 tokens", "64")
			if r.path == predictPath {
				testutil.Equal(t, send(with(r.body, obj{"parameters": obj{"max_input_tokens": 40}})).Status, http.StatusOK, "status when cut")
			}
		})
	}
}

func TestAnInputSomewhatTooLongIsCounted(t *testing.T) {
	h := scripted(t, "hi")
	h.Ask(t, completionsRoute, strings.Repeat("a", 16000), nil).TooLong(t, "16001 tokens", "64")
	predictRoute.Read(h.Post(predictPath, obj{"instances": []any{"a", obj{"input_ids": ids(20000, 1)}}})).TooLong(t, "instances[1].input_ids has more than")

	small := serve(t, fixture.Tiny(t, "llama"), engine.Options{KVPages: 4})
	small.Ask(t, chatRoute, strings.Repeat("a", 1<<20), nil).Fails(t, "KVCACHE_PAGES_FULL", http.StatusBadRequest, codes.ResourceExhausted, "more than", "--kv-pages")
}

func TestTokenizeGoesPastTheContext(t *testing.T) {
	h := scripted(t, "hi")
	testutil.Equal(t, len(h.tokenize(t, obj{"prompt": strings.Repeat("a", 20000)})), 20001, "tokens")
	testutil.Equal(t, len(h.tokenize(t, obj{"messages": userSays(strings.Repeat("a", 20000))})), 20004, "tokens of a chat")
	predictRoute.Read(h.Post("/tokenize", obj{"prompt": strings.Repeat("a", 1<<20+1)})).TooLong(t, "more than 1048576 tokens")
}

func TestABrokenTemplateShowsNoPath(t *testing.T) {
	dir := fixture.Copy(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}))
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{% if %}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if r := serve(t, dir, engine.Options{}).Ask(t, chatRoute, "a", nil).Invalid(t, "unusable"); strings.Contains(r.Message, "/") {
		t.Errorf("got %q", r.Message)
	}
}

func TestSpecialTokensAreShownOnRequest(t *testing.T) {
	h := scripted(t, "red", "<pad>", "fox")
	h.each(t, openAIProtocols, func(t *testing.T, p protocol) {
		h.Ask(t, p, "a", obj{"skip_special_tokens": true}).Says(t, "redfox", "stop")
		h.Ask(t, p, "a", obj{"skip_special_tokens": false}).Says(t, "red<pad>fox", "stop")
	})
}

func BenchmarkHugeInput(b *testing.B) {
	h := listen(b).load(b, fixture.Tiny(b, "llama"), engine.Options{})
	requests := append(hugeRequests(wire.MaxRequestBytes-100), hugeRequest{"ids", "/v1/completions", obj{"prompt": make([]int, 1<<21-100)}})
	for _, r := range requests {
		body := string(testutil.Must(json.Marshal(r.body)))
		b.Run(r.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if reply := h.Post(r.path, body); !strings.Contains(string(reply.Body), "CONTEXT_TOO_LONG") {
					b.Fatalf("got %s", reply.Body)
				}
			}
		})
	}
}
