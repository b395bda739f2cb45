package votes

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// Tally counts the votes between each two models. Its zero value has none.
type Tally struct {
	names   []string
	numbers map[string]int
	matches []match
	matchOf map[[2]int]int
	mirrors int // votes between a model and itself
}

// match is all the votes between two models, of which a has the lower number.
type match struct {
	a, b               int
	wins, ties, losses float64 // of a
}

func (m match) votes() float64 { return m.wins + m.ties + m.losses }

const shape = `each line is one vote, such as {"a": "NAME", "b": "NAME", "winner": "a"}`

// Add counts a vote, unless it is malformed.
func (t *Tally) Add(v Vote) error {
	switch {
	case v.A == "" || v.B == "":
		return errors.New(`"a" or "b" is missing: ` + shape)
	case v.Winner != A && v.Winner != B && v.Winner != Tie:
		return fmt.Errorf(`"winner" must be "a", "b" or "tie", not %.40q`, v.Winner)
	case v.A == v.B:
		t.mirrors++
		return nil
	}
	a, b := t.number(v.A), t.number(v.B)
	switch m := t.match(min(a, b), max(a, b)); {
	case v.Winner == Tie:
		m.ties++
	case (v.Winner == A) == (a < b):
		m.wins++
	default:
		m.losses++
	}
	return nil
}

func (t *Tally) number(name string) int {
	if t.numbers == nil {
		t.numbers, t.matchOf = map[string]int{}, map[[2]int]int{}
	}
	number, known := t.numbers[name]
	if !known {
		number = len(t.names)
		t.numbers[name], t.names = number, append(t.names, name)
	}
	return number
}

func (t *Tally) match(a, b int) *match {
	i, known := t.matchOf[[2]int{a, b}]
	if !known {
		i = len(t.matches)
		t.matchOf[[2]int{a, b}], t.matches = i, append(t.matches, match{a: a, b: b})
	}
	return &t.matches[i]
}

// ReadFile counts a file with a [Vote] on each line. "-" is the standard input.
func ReadFile(path string) (*Tally, error) {
	if path == "-" {
		t, err := read(os.Stdin)
		return t, textfile.InFile("standard input", err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t, err := read(file)
	return t, textfile.InFile(path, err)
}

func read(r io.Reader) (*Tally, error) {
	t, number := &Tally{}, 0
	for line, err := range textfile.Lines(r) {
		if err != nil {
			return nil, err
		}
		number++
		if err := t.addLine(line); err != nil {
			return nil, &textfile.Error{Line: number, Cause: err.Error()}
		}
	}
	return t, nil
}

func (t *Tally) addLine(line string) error {
	// Files that were joined keep their byte order marks.
	text := []byte(strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF")))
	if len(text) == 0 {
		return nil
	}
	var v Vote
	err := json.Unmarshal(text, &v, json.MatchCaseInsensitiveNames(true))
	if _, wrongType := errors.AsType[*json.SemanticError](err); wrongType {
		return errors.New("not a vote: " + shape)
	} else if err != nil {
		return fmt.Errorf("%w; %s", textfile.JSONError(text, err), shape)
	}
	return t.Add(Vote{strings.TrimSpace(v.A), strings.TrimSpace(v.B), Winner(strings.ToLower(strings.TrimSpace(string(v.Winner))))})
}
