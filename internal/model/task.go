package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
)

// Task is what a model does with its input. The class that config.json names decides it, or else a value head.
type Task int

const (
	// Generate predicts the next token: the head has a logit for each in the vocabulary.
	Generate Task = iota
	// Classify scores a whole input: the head has a logit for each label. Reward models do this.
	Classify
)

// readTask finds the task, and a classifier's settings.
func (c *Config) readTask(s *checkpoint.Settings, f family) {
	c.PadToken = -1
	classifier := f.classPrefix + "ForSequenceClassification"
	if c.Encoder && len(s.Texts("architectures")) == 0 { // then the weights show whether it has the head
		c.readClassifier(s)
	}
	for _, class := range s.Texts("architectures") {
		switch {
		case strings.EqualFold(class, classifier):
			c.readClassifier(s)
		case c.Encoder && strings.HasSuffix(classifier, class): // as XLM-RoBERTa's classifiers may name RoBERTa's
			c.readClassifier(s)
		case c.Encoder && strings.HasSuffix(class, "SequenceClassification"):
			s.Failf("architectures names %q, which is not supported; if it computes what %s does, name that instead", class, classifier)
		case c.Encoder:
			s.Failf("the model has no classification head that scores a whole text: architectures names %q; use one that was fine-tuned as %s",
				class, classifier)
		case !strings.EqualFold(class, f.generatorClass) && !strings.EqualFold(class, f.classPrefix+"Model"):
			s.Failf("architectures names %q, which is not supported; use a text generation model (%s) or a reward model (%s)",
				class, f.generatorClass, classifier)
		}
	}
	if c.Task == Classify {
		refuseCustomClass(s, "AutoModelForSequenceClassification", classifier)
	} else {
		refuseCustomClass(s, "AutoModelForCausalLM", f.generatorClass)
	}
}

// refuseCustomClass fails if the publisher's code has a model of its own. A copy of the usual class
// is ignored, as it is by transformers and vLLM.
func refuseCustomClass(s *checkpoint.Settings, auto, usual string) {
	classes := s.Object("auto_map")
	for _, class := range classes.Texts(auto) {
		if !strings.HasSuffix(class, "."+usual) {
			s.Failf("%s is %q, and a model's own code is not supported; use another model or, if it computes what %s does, remove auto_map",
				classes.Path(auto), class, usual)
		}
	}
}

func (c *Config) readClassifier(s *checkpoint.Settings) {
	const single, multiple, regression = "single_label_classification", "multi_label_classification", "regression"
	c.Task, c.TiedHead, c.Labels.Names = Classify, false, readLabelNames(s)
	problem := s.Choice("problem_type", single, single, multiple, regression)
	c.Labels.multiLabel, c.Labels.regression = problem == multiple, problem == regression
	// An id outside the vocabulary equals no token. Some configs use -1 for none.
	id := s.Integer("pad_token_id", -1, -maxPositions, maxPositions)
	// An encoder reads the token that closes its input, even if that also serves as padding.
	closes := c.Encoder && slices.Contains(append(s.Integers("eos_token_id"), s.Integers("sep_token_id")...), id)
	if id >= 0 && id < c.Vocabulary && !closes {
		c.PadToken = int32(id)
	}
}

// Labels are what a sequence classifier's logits stand for.
type Labels struct {
	// Names has an entry for each logit: LABEL_0 and so on, where config.json names none.
	Names []string
	// Logits become probabilities by a softmax, unless each has a sigmoid of its own (multiLabel) or
	// is a value as it stands (regression).
	multiLabel, regression bool
}

// readLabelNames names a classifier's logits. As in transformers, a num_labels that disagrees with the
// names replaces them.
func readLabelNames(s *checkpoint.Settings) []string {
	byID, byName := s.Object("id2label"), s.Object("label2id")
	defaults := make([]string, s.Size("num_labels", cmp.Or(len(byID.Keys()), len(byName.Keys()), 2), maxLabels))
	for id := range defaults {
		defaults[id] = "LABEL_" + strconv.Itoa(id)
	}
	names := slices.Clone(defaults)
	if len(byID.Keys()) == len(names) {
		for id := range names {
			key := strconv.Itoa(id)
			switch name := byID.Value(key).(type) {
			case string, float64, bool: // data sets often have numbers for labels
				names[id] = fmt.Sprint(name)
			default:
				byID.MustBe(key, "a label's name, since labels are numbered from 0")
			}
		}
	}
	if !slices.Equal(names, defaults) {
		return names
	}
	// Training scripts that set only label2id leave transformers' own names in id2label.
	named := map[int]string{}
	for _, name := range byName.Keys() {
		if id, err := strconv.Atoi(fmt.Sprint(byName.Value(name))); err == nil && id >= 0 && id < len(names) {
			named[id] = name
		}
	}
	if len(named) == len(names) && len(named) == len(byName.Keys()) {
		for id, name := range named {
			names[id] = name
		}
	}
	return names
}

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

// AreProbabilities is false if [Labels.Values] gives logits.
func (l Labels) AreProbabilities() bool { return len(l.Names) > 1 && !l.regression }

// Activated is [Labels.Values], except that a single output becomes a probability too, unless it is a regression's.
func (l Labels) Activated(logits []float32) []float64 {
	values := l.Values(logits)
	if len(values) == 1 && !l.regression {
		values[0] = sigmoid(values[0])
	}
	return values
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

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
			values[i] = sigmoid(values[i])
		default:
			values[i] = math.Exp(values[i]-top) / sum
		}
	}
	return values
}
