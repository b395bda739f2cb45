package reward

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var errLabelsChange = errors.New("answers with different numbers of labels: check that one model is behind its URL")

// labels gathers what a /classify server has told of its model's labels. vLLM names only the highest of each result.
type labels struct {
	wanted string // a name, a number or nothing

	mu    sync.Mutex
	names []string // one for each output, and empty while unknown
}

func (l *labels) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.names)
}

// learn takes a complete answer. One that contradicts the earlier ones is from another model, and replaces them.
func (l *labels) learn(a answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(a.Labels) == len(a.Data[0].Probs) {
		l.names = a.Labels
		return
	}
	for _, r := range a.Data {
		values := r.values()
		top := slices.Index(values, slices.Max(values))
		name := cmp.Or(r.Label, defaultName(top)) // it is null if the model has no names
		if len(l.names) != len(values) || l.names[top] != name && (l.names[top] != "" || slices.Contains(l.names, name)) {
			l.names = make([]string, len(values))
		}
		if !slices.Contains(values[top+1:], values[top]) { // in a tie, either may be the one named
			l.names[top] = name
		}
	}
}

// Label is the output of a /classify server's model that gives the score.
type Label struct {
	Index, Outputs int
	Name           string // if it is known
}

// Label is for a URL that ends in /classify, once it has scored.
func (c *Client) Label() (Label, error) { return c.classifier.labels.find() }

// choose finds the score's place in each of a group's results.
func (l *labels) choose(probs [][]float64) (int, error) {
	label, err := l.find()
	if err != nil {
		return 0, err
	}
	for _, values := range probs {
		switch {
		case len(values) != label.Outputs:
			return 0, errLabelsChange
		case l.wanted == "" && len(values) == 2 && math.Abs(values[0]+values[1]-1) > 0.02: // it may have rounded to 16 bits
			return 0, errors.New("has two outputs that are not one probability: set label to the number of the one to reward")
		}
	}
	return label.Index, nil
}

// find never infers a name from the others: a misspelt one would then reward the worst reply.
func (l *labels) find() (Label, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	names := slices.Clone(l.names)
	unnamed := slices.ContainsFunc(names, func(name string) bool { return name != "" })
	for i := range names {
		unnamed = unnamed && (names[i] == "" || names[i] == defaultName(i))
	}
	for i := 0; unnamed && i < len(names); i++ {
		names[i] = defaultName(i)
	}
	index, err := strconv.Atoi(l.wanted)
	switch {
	case l.wanted == "" && (len(names) == 1 || len(names) == 2 && unnamed):
		index = len(names) - 1
	case l.wanted == "":
		return Label{}, fmt.Errorf("needs a label, to say which a good reply has: %s", describe(names))
	case err != nil:
		if index = slices.Index(names, l.wanted); index < 0 {
			index = slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, l.wanted) })
		}
	}
	if index < 0 || index >= len(names) {
		return Label{}, fmt.Errorf("is not known to have the label %.100q: %s", l.wanted, describe(names))
	}
	return Label{Index: index, Outputs: len(names), Name: names[index]}, nil
}

// defaultName is what transformers calls a label that nobody named.
func defaultName(index int) string { return "LABEL_" + strconv.Itoa(index) }

func describe(names []string) string {
	var known []string
	for i, name := range names {
		if name != "" {
			known = append(known, fmt.Sprintf("%.100q (%d)", name, i))
		}
	}
	text := fmt.Sprintf("its labels are 0 to %d", len(names)-1)
	if known != nil {
		text += fmt.Sprintf(", of which it has named %.2000s", strings.Join(known, ", "))
	}
	if len(known) < len(names) {
		text += "; it names a label only when that is the likeliest, so give the number"
	}
	return text
}
