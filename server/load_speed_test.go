package server

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

var (
	serverProfile = flag.String("serverprofile", "", "write a CPU profile of the last benchmark's server to this file")
	floodTokens   = flag.Int("tokens", 1000, "that each stream of BenchmarkStreams generates")
)

const gpuStep = 20 * time.Millisecond

// pacedServer has SmolLM2's tokenizer and a paced backend.
func pacedServer(b *testing.B) (*process, *apiClient, writer) {
	return pacedServerWith(b, processSettings{Step: gpuStep, Profile: *serverProfile})
}

func pacedServerWith(b *testing.B, settings processSettings) (*process, *apiClient, writer) {
	dir := fixture.Real(b, fixture.SmolLM2)
	http.DefaultClient.CloseIdleConnections() // to the hub, which TestMain would take for a leak
	settings.Dir = dir
	p := startProcess(b, settings)
	c := dial(b, p.addresses)
	c.HTTP.Transport.(*http.Transport).MaxIdleConnsPerHost = burstSize
	words := strings.Fields(string(testutil.Must(os.ReadFile(fixture.Testdata(b, "prose.txt")))))
	return p, c, writer{rand.New(rand.NewPCG(1, 2)), words, testutil.Must(tokenizer.Load(dir))}
}

type writer struct {
	*rand.Rand
	words     []string
	tokenizer *tokenizer.Tokenizer
}

// text writes at least so many tokens, and hardly more.
func (w writer) text(tokens int) string {
	var text strings.Builder
	for tokens > 0 {
		word := " " + w.words[w.IntN(len(w.words))]
		text.WriteString(word)
		tokens -= len(testutil.Must(w.tokenizer.Encode(context.Background(), word, tokenizer.EncodeOptions{})))
	}
	return text.String()[1:]
}

// drain sends the bodies from so many clients, and does little but count the lines of the replies.
func drain(b *testing.B, c *apiClient, path string, bodies [][]byte, clients int) (lines int64) {
	var next, counted atomic.Int64
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			buffer := make([]byte, 4096)
			for i := next.Add(1); i <= int64(len(bodies)); i = next.Add(1) {
				reply, err := c.HTTP.Post(c.URL+path, "application/json", bytes.NewReader(bodies[i-1]))
				if err != nil {
					b.Error(err)
					return
				}
				for n := 0; err == nil; {
					n, err = reply.Body.Read(buffer)
					counted.Add(int64(bytes.Count(buffer[:n], []byte("\n"))))
				}
				if reply.Body.Close() != nil || err != io.EOF || reply.StatusCode != http.StatusOK { //nolint:errorlint // Read gives it bare
					b.Errorf("got %s and %v", reply.Status, err)
				}
			}
		})
	}
	all.Wait()
	return counted.Load()
}

// BenchmarkStreams is the flood workload. It gives the server's whole CPU time for each token,
// connecting and prompts included. A step holds 1024 streams, so of 3600 the others wait.
func BenchmarkStreams(b *testing.B) {
	const input = 128
	for _, streams := range []int{360, 900, burstSize} {
		b.Run(fmt.Sprint(streams), func(b *testing.B) {
			p, c, w := pacedServer(b)
			before, lines := p.usage(), int64(0)
			for b.Loop() {
				bodies := make([][]byte, streams)
				for i := range bodies {
					bodies[i] = testutil.Must(json.Marshal(obj{
						"messages": []obj{{"role": "user", "content": w.text(input)}}, "max_tokens": *floodTokens, "ignore_eos": true, "stream": true,
					}))

				}
				lines += drain(b, c, "/v1/chat/completions", bodies, streams)
			}
			after := p.usage()
			tokens := float64(after.GeneratedTokens)
			b.ReportMetric(float64((after.CPU-before.CPU).Microseconds())/tokens, "CPU-µs/token")
			b.ReportMetric(float64(lines/2-int64(b.N*streams))/tokens, "events/token")
			b.ReportMetric(tokens/b.Elapsed().Seconds(), "tokens/s")
		})
	}
}

// chat7Bodies writes requests that differ from their first words on.
func (w writer) chat7Bodies(n int, instance func(writer) obj) [][]byte {
	parameters := obj{
		"max_input_tokens": 1400, "best_of": 7, "max_output_tokens": 70, "ignore_eos": true,
		"temperature": 0.9, "top_k": 80, "min_p": 0.05, "stopping_words": []string{"\nYou:", "<|im_start|>user"},
	}
	bodies := make([][]byte, n)
	for i := range bodies {
		bodies[i] = testutil.Must(json.Marshal(obj{"instances": []obj{instance(w)}, "parameters": parameters}))
	}
	return bodies
}

func (w writer) conversation() obj {
	var history []obj
	for i := range 50 {
		history = append(history, obj{"sender": []string{"Ada", "user"}[i%2], "message": w.text(44)})
	}
	return obj{"bot_name": "Ada", "memory": w.text(200), "prompt": w.text(50), "chat_history": history}
}

// BenchmarkChat7 gives the server's whole CPU time for a request: of 1400 tokens of text, or of a
// conversation of 2600 that is cut to that. Steps cost CPU too, and a lone request has 71 to itself.
func BenchmarkChat7(b *testing.B) {
	for _, kind := range []struct {
		name     string
		instance func(writer) obj
	}{{"text", func(w writer) obj { return obj{"text": w.text(1396)} }}, {"conversation", writer.conversation}} {
		for _, clients := range []int{1, 15, 128} {
			b.Run(fmt.Sprint(kind.name, "/clients=", clients), func(b *testing.B) {
				const each = 3
				p, c, w := pacedServer(b)
				before := p.usage()
				for b.Loop() {
					drain(b, c, predictPath, w.chat7Bodies(each*clients, kind.instance), clients)
				}
				after, requests := p.usage(), float64(b.N*each*clients)
				b.ReportMetric((after.CPU-before.CPU).Seconds()*1000/requests, "CPU-ms/request")
				b.ReportMetric(float64(after.PrefillTokens)/requests, "prefilled/request")
				b.ReportMetric(float64(after.GeneratedTokens)/requests, "generated/request")
			})
		}
	}
}
