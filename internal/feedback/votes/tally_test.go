package votes

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

const clean = `{"a":"é","b":"y","winner":"a"}` + "\n" + `{"a":"y","b":"é","winner":"tie"}` + "\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	want := []match{{a: 0, b: 1, wins: 1, ties: 1}}
	for name, text := range map[string]string{
		"clean":         clean,
		"no last break": strings.TrimSpace(clean),
		"CRLF and gaps": strings.ReplaceAll(clean, "\n", "\r\n \r\n"),
		"joined files":  "\uFEFF" + strings.Replace(clean, "\n", "\n\uFEFF", 1),
		"UTF-16":        utf16,
		"typed":         `{"A": "é ", "B": "y", "Winner": "A", "note": 1}` + "\n" + `{"a": " y", "b": "é", "winner": "Tie"}`,
	} {
		if got, err := read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got.matches, want) || len(got.names) != 2 {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestABadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"a":"x","b":"y","win`:                   "cut short",
		`{"a":"x","b":"y","winner":"x"}`:          `"winner" must be "a", "b" or "tie", not "x"`,
		`{"prompt":"","chosen":"","rejected":""}`: `"a" or "b" is missing`,
		`[{"a":"x","b":"y","winner":"a"}]`:        "not a vote: each line is one vote",
		`x,y,a`:                                   "each line is one vote",
		"\xff":                                    "not UTF-8",
	} {
		_, err := read(strings.NewReader(clean + line))
		if err = textfile.InFile("f", err); err == nil || !strings.HasPrefix(err.Error(), "f:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestVotesOfAModelAgainstItselfAreCounted(t *testing.T) {
	if r := rate(t, games("a>a a=b")); r.Skipped != 1 || r.Models[0].Votes != 1 {
		t.Errorf("%+v", r)
	}
	if _, err := new(Tally).Rate(); err == nil {
		t.Error("no votes were rated")
	}
}

func TestAnArmsNameIsReadBack(t *testing.T) {
	arm := Arm{"org/name@main", "warm", "0123456789ab"}
	if got, ok := ParseArm(arm.String()); !ok || got != arm {
		t.Errorf("%+v", got)
	}
	for _, other := range []string{"chat", "chat@1", "org/chat"} {
		if _, ok := ParseArm(other); ok {
			t.Errorf("%q is an arm", other)
		}
	}
}
