package bench

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const (
	recorded = `{"id": 7, "bot_name": "Ada", "memory": "Café.", "chat_history": [{"sender": "Ada", "message": "a"}, {"sender": "user", "message": "b"},` +
		`{"sender": "user", "message": "c"}, {"sender": "Ada", "message": "d"}, {"sender": "user", "message": "e"}, {"sender": "Ada", "message": "f"}]}`
	messages = `{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "g"}, {"role": "assistant", "content": "h"}]}`
)

func mustRead(t *testing.T, content string) []*penstockv1.Instance {
	t.Helper()
	all, err := conversations.Read(testutil.TempFile(t, "file", content))
	if err != nil {
		t.Fatalf("%v in %q", err, content)
	}
	var instances []*penstockv1.Instance
	for _, c := range all {
		instances = append(instances, c.Instance)
	}
	return instances
}

func TestConversationFiles(t *testing.T) {
	plain := recorded + "\n" + messages
	want := mustRead(t, plain)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for _, content := range []string{
		"\ufeff" + recorded + "\r\n\r\n" + messages + "\r\n", utf16, "[\n" + recorded + ",\n" + messages + "\n]\n", strings.ReplaceAll(plain, ", ", ",\n"),
	} {
		if got := mustRead(t, content); !slices.EqualFunc(got, want, func(a, b *penstockv1.Instance) bool { return proto.Equal(a, b) }) {
			t.Errorf("%q gave %v", content, got)
		}
	}
	for bad, want := range map[string]string{
		`{"chat_history": []}`:                                   "line 3: bot_name is missing",
		`{"bot_name": "A", "history": []}`:                       "line 3: chat_history is missing",
		`{"bot_name": "A", "chat_history": [{"sender": "you"}]}`: "line 3: chat_history[0] lacks",
		`{"bot_name": "A", "chat_history": "hi"}`:                `line 3: the value at "/chat_history" has the wrong type`,
		recorded[:30]:                 "line 3: the JSON is cut short",
		"[" + recorded:                "line 3: the JSON is cut short",
		"]":                           "line 3: not valid JSON: invalid character",
		"{\"bot_name\": \"Caf\xe9\"}": "line 3: the text is not UTF-8",
	} {
		_, err := conversations.Read(testutil.TempFile(t, "file", recorded+"\n\n"+bad))
		testutil.ErrorContains(t, err, want)
	}
	_, err := conversations.Read(testutil.TempFile(t, "file", "[]\n"))
	testutil.ErrorContains(t, err, "holds no conversation")
}

func TestReplay(t *testing.T) {
	s := script{workload: Chat7(), recorded: mustRead(t, recorded+messages), route: "openai", bytesPerToken: 4}
	var at session
	var tags []string
	for i, want := range []string{
		"Ada's Persona: Café.\n####\n\n<START>\nAda: a\nYou: b\nYou: c\nAda:",
		"Ada's Persona: Café.\n####\n\n<START>\nAda: a\nYou: b\nYou: c\nAda: d\nYou: e\nAda:",
		"Assistant's Persona: Be brief.\n####\n\n<START>\nUser: g\nAssistant:",
		"Ada's Persona: Café.\n####\n\n<START>\nYou: c\nAda:",
	} {
		if i == 3 {
			s.workload.InputTokens = 1
		}
		got := s.next(&at).GetInstances()[0].GetText()
		if tags = append(tags, s.tag); !strings.Contains(got, s.tag) || strings.Replace(got, s.tag, "", 1) != want {
			t.Errorf("request %d is %q", i, got)
		}
	}
	if tags[0] != tags[2] || tags[2] == tags[3] {
		t.Errorf("each pass should have its own tag, but they are %q", tags)
	}
}

func TestTurns(t *testing.T) {
	w, _, _ := NamedWorkload("turns")
	s := script{workload: w, bytesPerToken: 4}
	var at session
	var persona string
	for turn := range 41 {
		c := s.next(&at).GetInstances()[0]
		history := c.GetChatHistory()
		if len(history) != min(2*(turn%40)+1, 50) || (c.GetMemory() == persona) == (turn%40 == 0) {
			t.Fatalf("turn %d has %d messages, and the persona %.20q after %.20q", turn, len(history), c.GetMemory(), persona)
		}
		persona = c.GetMemory()
		if turn == 1 && (len(strings.Fields(persona)) != 200 || len(strings.Fields(history[1].GetMessage()+" "+history[2].GetMessage())) != 100) {
			t.Errorf("got %v", c)
		}
	}
}
