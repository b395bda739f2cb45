package conversations

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// read gives a line for each conversation in a file.
func read(t *testing.T, content string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "chats.jsonl")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	all, err := Read(path)
	var lines []string
	for _, c := range all {
		line := fmt.Sprintf("%d %s/%s [%s] [%s]", c.Line, c.GetBotName(), c.GetUserName(), c.GetMemory(), c.GetPrompt())
		for _, turn := range c.GetChatHistory() {
			line += fmt.Sprintf(" %s:%s", turn.GetSender(), turn.GetMessage())
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; "), err
}

const (
	ada   = `{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "é"}]}`
	hello = `{"role": "user", "content": "Hi"}`
)

func TestFormsOfAConversation(t *testing.T) {
	const plain = "1 Assistant/User [] [] User:Hi Assistant:Yes"
	for content, want := range map[string]string{
		`{"messages": [{"role": "User", "Content": "Hi"}, {"role": "Assistant", "text": "Yes", "tool_calls": null}]}`:  plain,
		`{"id": 1, "conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes", "weight": 1}]}`: plain,
		`{"conversation": [` + hello + `, {"role": "gpt", "content": "Yes"}]}`:                                         plain,
		`{"prompt": "Hi", "conversation": "c7", "messages": [` + hello + `, {"role": "bot", "content": "Yes"}]}`:       plain,

		`{"persona": "Kind.", "scenario": "Rain.", "bot_name": "Ada", "chat_history": []}`:            "1 Ada/ [Kind.] [Rain.]",
		`{"system_message": "Kind.", "persona_id": "7", "person": "Bo", "messages": [` + hello + `]}`: "1 Assistant/User [Kind.] [] User:Hi",
		`{"system": "Kind.", "bot_name": "Ada", "prompt": "Rain.", "messages": [` + hello + `]}`:      "1 Ada/User [Kind.] [Rain.] User:Hi",
		`{"system": "Kind.", "messages": [{"role": "system", "content": "Kind."}, ` + hello + `]}`:    "1 Assistant/User [Kind.] [] User:Hi",
		`{"messages": [{"role": "system", "content": "Be"}, {"role": "developer", "content": "brief"}, ` + hello +
			`, {"role": "system", "content": "Rain."}]}`: "1 Assistant/User [Be\nbrief] [] User:Hi system:Rain.",
		`{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]}`:           "1 Assistant/User [] [] User:a\nb",
		`{"messages": [{"role": "user", "name": "Ada", "content": "a"}, {"role": "assistant", "name": "Ada", "content": "b"}]}`: "1 Ada/Ada [] [] Ada's partner:a Ada:b",

		"{\n\"instances\": [" + ada + ",\n" + ada + "],\n\"parameters\": {\"seed\": 1}}\n" + ada: "1 Ada/ [] [] user:é; 1 Ada/ [] [] user:é; 5 Ada/ [] [] user:é",
	} {
		if got, err := read(t, content); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", content, got, err, want)
		}
	}
}

func TestTheExamplesRequestIsAConversation(t *testing.T) {
	paths, _ := filepath.Glob("../../../examples/*/request.json")
	if len(paths) == 0 {
		t.Fatal("no example has a request.json")
	}
	if all, err := Read(paths[0]); err != nil || len(all) != 1 || all[0].GetBotName() != "Ada" || len(all[0].GetChatHistory()) != 2 {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestJoinedFiles(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ada + "\r\n")
	marked := "\uFEFF" + ada + "\r\n"
	for _, content := range []string{marked + marked, marked + marked + "\x1A", utf16 + utf16, "[" + ada + "]\n\uFEFF[ " + ada + "]"} {
		if got, err := read(t, content); err != nil || got != "1 Ada/ [] [] user:é; 2 Ada/ [] [] user:é" {
			t.Errorf("%q gives %q, %v", content, got, err)
		}
	}
}

func TestFaultsHaveALineAndACause(t *testing.T) {
	for bad, want := range map[string]string{
		"[" + ada + ",\n" + ada + ",\n]":                          "line 3: not valid JSON: a comma follows the last item",
		"{\"bot_name\": \"Ada\",\n// hers\n\"chat_history\": []}": "line 3: not valid JSON: it has a comment",
		"# more\n" + ada:              "line 2: not valid JSON: it has a comment",
		`{'bot_name': 'Ada'}`:         "line 2: not valid JSON: text must be in straight double quotes",
		ada[:len(ada)-1] + "\n" + ada: "line 2: the JSON is cut short",
		"[" + ada + ",\n7]":           "line 3: it is not a JSON object",
		`{"messages": [{"role": "narrator", "content": "a"}]}`:                 "line 2: messages[0].role must be",
		`{"conversations": [{"from": "human", "body": "a"}]}`:                  "line 2: conversations[0].content is required",
		`{"messages": [` + hello + `, {"role": "tool", "content": "a"}]}`:      "line 2: messages[1] is a tool's result",
		`{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}`: "line 2: messages[0].content[0] has the type",
		`{"instances": [` + ada + `, {"text": "a"}]}`:                          "line 2: instances[1].bot_name is missing",
		`{"bot_name": "Ada", "memroy": "Kind.", "chat_history": []}`:           `line 2: memroy is not a key of a conversation: did you mean "memory"?`,
		`{"messages": []}`: "line 2: messages is empty",
		`{"bot_name": "Ada", "Bot_Name": "Eve", "chat_history": []}`: `line 2: "/Bot_Name" is given twice`,
	} {
		if _, err := read(t, ada+"\n"+bad); err == nil || !strings.Contains(err.Error(), "chats.jsonl, "+want) {
			t.Errorf("%s gives %v, want %q", bad, err, want)
		}
	}
}
