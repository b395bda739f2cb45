package engine

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/model"
)

// Labels are what a sequence classifier's logits stand for.
type Labels struct {
	Names                  []string
	multiLabel, regression bool
}

// LabelsOf gives those of a model that need not be loaded.
func LabelsOf(c *model.Config) Labels { return Labels{c.LabelNames, c.MultiLabel, c.Regression} }

// Choose finds the label that gives the score, by name or number. With no name given, that is the only
// label, or the second of two unnamed ones: for any others, a guess could reward the worst reply. An
// error's words follow the name of the setting.
func (l Labels) Choose(name string) (int, error) {
	name = strings.TrimSpace(name)
	number, err := strconv.Atoi(name)
	exact := slices.Index(l.Names, name)
	folded := slices.IndexFunc(l.Names, func(other string) bool { return strings.EqualFold(other, name) })
	switch {
	case name == "" && len(l.Names) == 1:
		return 0, nil
	case name == "" && !l.multiLabel && !l.regression && slices.Equal(l.Names, []string{"LABEL_0", "LABEL_1"}):
		return 1, nil
	case name == "":
		return 0, fmt.Errorf("is needed, to say which of the model's labels a good reply has: %s", l.list())
	case exact >= 0:
		return exact, nil
	case folded >= 0:
		return folded, nil
	case err == nil && number >= 0 && number < len(l.Names):
		return number, nil
	}
	return 0, fmt.Errorf("is %.100q, which is none of the model's labels: %s", name, l.list())
}

func (l Labels) list() string {
	items := make([]string, len(l.Names))
	for i, name := range l.Names {
		items[i] = fmt.Sprintf("%q (%d)", name, i)
	}
	return strings.Join(items, ", ")
}

// Values gives each label's probability, as transformers' pipeline would. A single output, like those
// of a regression, stays a logit.
func (l Labels) Values(logits []float32) []float64 {
	values := make([]float64, len(logits))
	top, sum := float64(slices.Max(logits)), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - top)
	}
	for i, logit := range logits {
		switch values[i] = float64(logit); {
		case len(logits) == 1 || l.regression:
		case l.multiLabel:
			values[i] = 1 / (1 + math.Exp(-values[i]))
		default:
			values[i] = math.Exp(values[i]-top) / sum
		}
	}
	return values
}

// Labels are empty for a model that generates text.
func (e *Engine) Labels() Labels { return e.labels }
