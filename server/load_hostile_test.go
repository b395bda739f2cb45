package server

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// hostility is an input that costs little to send and much to answer, and the server that it is sent to.
type hostility struct {
	name string
	deployment
	attacks []attack
	// tokenizes adds a neighbour whose body is large, though cheap.
	tokenizes bool
	// slow is for harm that takes long to build up.
	slow bool
}

const (
	// backtracking takes quadratic time over a run of digits.
	backtracking = `\d{1,3}(?=(?:\d{3})*\b)|\D+`
	// spitefulTemplate calls itself without end on one message, loops ten billion times on another, and looks ahead from any other.
	spitefulTemplate = `{% macro again() %}{{ again() }}{% endmacro %}{% for m in messages %}
{%- if m.role == "system" and m.content == "recurse" %}{{ again() }}
{%- elif m.content == "loop" %}{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}
{%- else %}{% for later in messages[loop.index:] %}{% if later.role == "tool" %}!{% endif %}{% endfor %}
{%- endif %}{{ m.content }}{% endfor %}`
)

func hostilities(b *testing.B) []hostility {
	rows := slices.Concat(memoryHogs(), workHogs(b), fineTunes(), engineHogs(), idlers(b), logStoppers())
	// One server has every weakness that doesn't rule out another, and the pool of the others' context.
	all := hostility{name: "all at once", slow: true, tokenizes: true, deployment: deployment{
		model: modelShape{vocabulary: 49152, context: 1 << 17, split: backtracking, template: spitefulTemplate},
		flags: []string{"--reward-model", formattingJudge(b), "--kv-pages=16384"}, log: func(*os.File) {},
	}}
	for _, row := range rows {
		all.attacks = append(all.attacks, row.attacks...)
	}
	return append(rows, all)
}

func times[T any](n int, element T) []T { return slices.Repeat([]T{element}, n) }

// completes asks for every token, and reads the reply.
func completes(copies int, body obj) []attack {
	return posts(copies, completionsPath, with(body, obj{"ignore_eos": true}), reads)
}

func memoryHogs() []hostility {
	echo := obj{"n": 128, "echo": true, "logprobs": 20, "max_tokens": 0}
	unread := obj{"prompt": "a", "n": 128, "logprobs": 20, "max_tokens": 2000, "ignore_eos": true, "stream": true}
	var stops []string
	for i := range 64 {
		stops = append(stops, fmt.Sprint("stop", i))
	}
	return []hostility{
		{name: "echo", slow: true, attacks: completes(1, with(echo, obj{"prompt": ids(2000, 0)}))},
		{name: "16 echoes", slow: true, attacks: completes(1, with(echo, obj{"prompt": times(16, ids(2000, 0))}))},
		{name: "unread stream", slow: true, attacks: posts(1, completionsPath, unread, readsNothing)},
		{name: "queued choices", attacks: completes(8, obj{"prompt": times(1024, "a"), "n": 128, "stop": stops})},
	}
}

// longContext is a model in whose tokenizer runs of spaces are single tokens.
var longContext = deployment{model: modelShape{vocabulary: 251 * 512, context: 1 << 17, llama3: true}}

func workHogs(b *testing.B) []hostility {
	spaces := func(name, turns int) obj {
		return obj{"bot_name": "A", "user_name": strings.Repeat(" ", name), "chat_history": times(turns, obj{"sender": "user"})}
	}
	bias := obj{}
	for id := range 49000 {
		bias[fmt.Sprint(id)] = 1
	}
	ranked := obj{"instances": times(32, spaces(900, 50)), "parameters": obj{"best_of": 128, "max_input_tokens": 16, "max_output_tokens": 4}}
	cores := runtime.NumCPU()
	return []hostility{
		{name: "long name", attacks: posts(cores, "/tokenize", spaces(30000, 1050), leaves)},
		{name: "long name on predict", deployment: longContext, attacks: posts(cores, predictPath, obj{"instances": []obj{spaces(30000, 1050)}}, leaves)},
		{
			name: "logit bias", deployment: deployment{model: modelShape{vocabulary: 49152}}, tokenizes: true,
			attacks: posts(1, completionsPath, obj{"prompt": times(1024, "a"), "logit_bias": bias}, leaves),
		},
		{name: "reward inputs", deployment: withFlags("--reward-model", formattingJudge(b)), attacks: posts(1, predictPath, ranked, leaves)},
	}
}

func fineTunes() []hostility {
	spiteful := deployment{model: modelShape{template: spitefulTemplate}}
	chats := func(turns int, role, content string) []attack {
		return posts(1, "/v1/chat/completions", obj{"messages": times(turns, obj{"role": role, "content": content})}, reads)
	}
	var whitespace strings.Builder
	for random := rand.New(rand.NewPCG(1, 2)); whitespace.Len() < 15<<20; { // which as JSON is nearly 16 MiB
		whitespace.WriteString(strings.Repeat(" ", 1+random.IntN(60)) + "\t")
	}
	return []hostility{
		{
			name: "backtracking pattern", deployment: deployment{model: modelShape{split: backtracking}},
			attacks: posts(2, completionsPath, obj{"prompt": strings.Repeat("1", 60000) + "a"}, leaves),
		},
		{name: "endless macro", deployment: spiteful, attacks: chats(1, "system", "recurse")},
		{name: "nested loops", deployment: spiteful, attacks: chats(1, "user", "loop")},
		{name: "quadratic template", deployment: spiteful, attacks: chats(16000, "user", "a"), tokenizes: true},
		{name: "whitespace", deployment: longContext, attacks: completes(1, obj{"prompt": whitespace.String()}), tokenizes: true},
	}
}

func withFlags(flags ...string) deployment { return deployment{flags: flags} }

func engineHogs() []hostility {
	return []hostility{
		{name: "wide call", deployment: withFlags("--queue-timeout=3s"), attacks: completes(1, obj{"prompt": times(2, "a"), "n": 128, "max_tokens": 2000})},
		{name: "head of the line", deployment: withFlags("--kv-pages=256"), attacks: slices.Concat(
			completes(1, obj{"prompt": "a", "max_tokens": 2000}), completes(1, obj{"prompt": "a", "n": 32, "max_tokens": 250}))},
		{name: "full queue", attacks: slices.Concat( // the last fills what the first left when they began to run
			completes(8, obj{"prompt": times(1024, "a"), "max_tokens": 2000}), completes(1, obj{"prompt": times(256, "a"), "max_tokens": 2000}))},
		{name: "257 prompts", deployment: withFlags("--queue-timeout=2s"), attacks: completes(1, obj{"prompt": times(257, "a"), "max_tokens": 300})},
	}
}

func idlers(b *testing.B) []hostility {
	scorer := testutil.Must(net.Listen("tcp", "127.0.0.1:0")) // which never accepts
	b.Cleanup(func() { scorer.Close() })
	long := obj{"prompt": "a", "n": 4, "max_tokens": 2000, "ignore_eos": true}
	return []hostility{
		{name: "keyless streams", attacks: watches(3, 30000)},
		{name: "idle gRPC connections", deployment: deployment{descriptors: 256}, attacks: watches(260, 0)},
		{name: "silent HTTP connections", deployment: deployment{descriptors: 256}, attacks: []attack{{copies: 260, then: stays}}},
		{
			name: "silent scorer", deployment: withFlags("--max-queue=64", "--reward-url=http://"+scorer.Addr().String()),
			attacks: completes(100, obj{"prompt": times(64, "a"), "best_of": 2, "max_tokens": 2}),
		},
		{name: "CRLF and close", attacks: posts(1, completionsPath, long, leavesAfterCRLF)},
	}
}

func logStoppers() []hostility {
	chatter := posts(64, "/tokenize", obj{"prompt": "a"}, reads) // fills a pipe in a second or two
	return []hostility{
		{name: "unread log", deployment: deployment{log: func(*os.File) {}}, attacks: chatter},
		{name: "closed log", deployment: deployment{log: func(log *os.File) { log.Close() }}, attacks: chatter},
	}
}
