package main

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// seat is a person's side of a command that runs on a terminal.
type seat struct {
	t      *testing.T
	keys   *os.File
	screen *bufio.Reader
}

func sitAt(t *testing.T, command *exec.Cmd) *seat {
	t.Helper()
	keys, err := pty.Start(command)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = command.Wait(), keys.Close() })
	return &seat{t, keys, bufio.NewReader(keys)}
}

// await returns what the screen gets, up to the text.
func (s *seat) await(text string) string {
	s.t.Helper()
	var shown strings.Builder
	for !strings.HasSuffix(shown.String(), text) {
		b, err := s.screen.ReadByte()
		if err != nil {
			s.t.Fatalf("the screen ended without %q:\n%q", text, shown.String())
		}
		shown.WriteByte(b)
	}
	return shown.String()
}

func (s *seat) press(keys string) {
	go func() { _, _ = s.keys.WriteString(keys) }() // a long paste needs its echo read
}

func TestChatOnATerminal(t *testing.T) {
	t.Parallel()
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"red"}, Context: 1000})
	fixture.EditJSON(t, dir+"/tokenizer_config.json", func(config map[string]any) {
		config["chat_template"] = "{% set last = messages[-1].content %}{% if '#' in last %}" +
			"{{ raise_exception('message ' ~ messages | length ~ ' has ' ~ last | length ~ ': ' ~ last[-5:] | replace('\n', '/') ~ ';') }}{% endif %}" +
			"{% for m in messages %}{{ m.content }}{% endfor %}<|assistant|>"
	})
	command := penstock(t, "generate", dir, "--temperature=0")
	s := sitAt(t, command)
	s.await("> ")
	s.press("hi\r")
	s.await("red")
	for _, c := range [][2]string{
		{"#ac\x1b[Db\r", "message 3 has 4: #abc;"},
		{"\x1b[Ad\r", "message 3 has 5: #abcd;"},
		{strings.Repeat("#", 4799) + "z\r", "message 3 has 4800: ####z;"},
		{"#a\rb\r", "message 3 has 4: #a/b;"},
		{"\x1b[200~#a\rb\r\x1b[201~\r", "message 3 has 4: #a/b;"},
		{"half typed\x03#\r", "message 3 has 1: #;"},
	} {
		s.await("> ")
		s.press(c[0])
		s.await("message ")
		if got := "message " + s.await(";"); got != c[1] {
			t.Errorf("%.40q gave %q, want %q", c[0], got, c[1])
		}
	}
	s.await("> ")
	s.press("\x04")
	s.await("\x1b[?2004l")
	if err := command.Wait(); err != nil {
		t.Error(err)
	}
}

func TestCtrlCStopsAReplyAndSIGTERMGivesTheTerminalBack(t *testing.T) {
	t.Parallel()
	endless := testutil.TempFile(t, "file", "generation_params: {ignore_eos: true, max_output_tokens: 90000}")
	command := penstock(t, "generate", longContext(t), "--submission", endless, "--raw", "--seed=1")
	s := sitAt(t, command)
	s.await("> ")
	s.press("hi\r")
	s.await("hi\r")
	if _, err := s.screen.Discard(50); err != nil {
		t.Fatal(err)
	}
	s.press("\x03")
	if shown := s.await("\r\n> "); strings.Contains(shown, "penstock:") {
		t.Errorf("an interrupted reply is reported: %q", shown)
	}
	_ = command.Process.Signal(syscall.SIGTERM)
	s.await("\x1b[?2004l")
}

func TestAReplyCannotDriveTheTerminal(t *testing.T) {
	t.Parallel()
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{"<think>", "\x1b]0;title\a", "</think>", "\x1b[2J", "\u009b", "end"}, Think: true})
	for _, flags := range [][]string{{"hi"}, {"hi", "--bot-name=Ada"}, {"--request", testutil.TempFile(t, "file", `{"instances": ["hi"]}`)}} {
		command := penstock(t, append([]string{"generate", dir, "--temperature=0"}, flags...)...)
		command.Env = append(command.Env, "NO_COLOR=1")
		if shown := sitAt(t, command).await("end"); strings.ContainsAny(shown, "\x1b\a\u009b") || !strings.Contains(shown, "[2J") {
			t.Errorf("%q showed %q", flags, shown)
		}
	}
	if got := mustRun(t, penstock(t, "generate", dir, "hi", "--temperature=0")).stdout; got != "\x1b[2J\u009bend\n" {
		t.Errorf("a pipe got %q", got)
	}
}

func TestACharacterRepliesAsOnThePredictRoute(t *testing.T) {
	t.Parallel()
	file := testutil.TempFile(t, "file", "generation_params: {best_of: 3, max_output_tokens: 6, seed: 5}\nformatter: {user_template: \"{user_name} says {message}\\n\"}\n"+
		"reward_model: "+fixture.Classifier(t, "gpt2-1").Dir)

	generate := []string{"generate", longContext(t), "--submission", file}
	var history []map[string]string
	var want string
	for _, message := range []string{"Hi", "Go on"} {
		history = append(history, map[string]string{"sender": "Bo", "message": message})
		turns, _ := json.Marshal(history)
		request := fmt.Sprintf(`{"instances": [{"bot_name": "Ada", "user_name": "Bo", "memory": "Kind.", "prompt": "A dam.", "chat_history": %s}]}`, turns)
		var reply struct {
			Predictions []map[string]any `json:"predictions"`
		}
		if err := json.Unmarshal([]byte(mustRun(t, penstock(t, append(generate, "--request", testutil.TempFile(t, "file", request))...)).stdout), &reply); err != nil {
			t.Fatal(err)
		}
		text := reply.Predictions[0]["text"].(string)
		history, want = append(history, map[string]string{"sender": "Ada", "message": text}), want+text+"\n"
	}
	chat := penstock(t, append(generate, "--bot-name=Ada", "--user-name=Bo", "--persona=Kind.", "--scenario=A dam.")...)
	chat.Stdin = strings.NewReader("Hi\nGo on\n")
	if got := mustRun(t, chat); got.stdout != want || got.stderr != "" || strings.TrimSpace(want) == "" {
		t.Errorf("got %+v, want %q", got, want)
	}
	testutil.Contains(t, mustRun(t, penstock(t, append(generate, "Hi")...)).stderr, "formatter", "--bot-name")
}

func TestACharacterStopsAtTheUsersTurnAndOutlastsTheContext(t *testing.T) {
	t.Parallel()
	const turns = 20
	dir := fixture.Scripted(t, fixture.Script{Pieces: []string{" Yes", "\nBo:", " No"}, Context: 100})
	chat := penstock(t, "generate", dir, "--temperature=0", "--bot-name=Ada", "--user-name=Bo")
	chat.Stdin = strings.NewReader(strings.Repeat("hi\n", turns))
	if got := mustRun(t, chat); got.stdout != strings.Repeat("Yes\n", turns) || strings.Count(got.stderr, "cut to 75 tokens") != 1 {
		t.Errorf("got %+v", got)
	}
}

func savedAs(t *testing.T, text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	forms := map[string]string{"UTF-8 with a mark": "\ufeff" + windows}
	for name, order := range map[string]unicode.Endianness{"UTF-16LE": unicode.LittleEndian, "UTF-16BE": unicode.BigEndian} {
		var err error
		if forms[name], err = unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows); err != nil {
			t.Fatal(err)
		}
	}
	return forms
}

func TestGenerateReadsTextAsWindowsSavesIt(t *testing.T) {
	t.Parallel()
	dir := longContext(t)
	reply := func(input string, flags ...string) string {
		command := penstock(t, append([]string{"generate", dir, "--seed=1", "--max-tokens=6"}, flags...)...)
		command.Stdin = strings.NewReader(input)
		return testutil.Repeatable(mustRun(t, command).stdout)
	}
	const request, messages = "{\"instances\": [{\"text\": \"café\"}],\n\"parameters\": {\"details\": true}}\n", "café\nthé\n"
	want := reply(request, "--request=-")
	for name, saved := range savedAs(t, request) {
		if piped, named := reply(saved, "--request=-"), reply("", "--request", testutil.TempFile(t, "file", saved)); piped != want || named != want {
			t.Errorf("a request in %s gave %s and %s, want %s", name, piped, named, want)
		}
	}
	testutil.Contains(t, reply(`{"instances": [{"text": "a\ud83e"}], "parameters": {"details": true}}`, "--request=-"), "\"model_input\":\"a\uFFFD\"")
	want = reply(messages)
	for name, saved := range savedAs(t, messages) {
		if got := reply(saved); got != want {
			t.Errorf("messages in %s gave %q, want %q", name, got, want)
		}
	}
	if got := reply(strings.ReplaceAll(messages, "\n", "\r")); got != want {
		t.Errorf("lines that end in CR gave %q, want %q", got, want)
	}
	chat := penstock(t, "generate", dir)
	chat.Stdin = strings.NewReader("\ncaf\xe9\n")
	wantFailure(t, chat, "standard input:2: the text is not UTF-8")
}

func TestARequestsSlipsAreNamedByLineBeforeLoading(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"{\n\"instances\": [\"hi\",\n]}":       ":2: not valid JSON: a comma follows the last item",
		"{\n\n// mine\n\"instances\": []}":     ":3: not valid JSON: it has a comment",
		"```json\n{}\n```":                     ":1: not valid JSON: it has a Markdown fence",
		"{\"parameters\":\n{\"top_p\": NaN}}":  ":2: not valid JSON: JSON has no NaN",
		"{'instances': ['hi']}":                ":1: not valid JSON: text must be in straight double quotes",
		"{\"instances\":\n[\"caf\xe9\"]}":      ":2: the text is not UTF-8",
		"{\"instances\": [\"a\"]}\n{\"b\": 1}": ":2: not valid JSON",
		"":                                     ":1: not valid JSON",
	} {
		file := testutil.TempFile(t, "file", body)
		wantFailure(t, penstock(t, "generate", "./nowhere", "--request", file), file+want)
		piped := penstock(t, "generate", "./nowhere", "--request=-")
		piped.Stdin = strings.NewReader(body)
		wantFailure(t, piped, "standard input"+want)
	}
}
