package model

import (
	"strings"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
)

// Task is what a model does with its input. The class that config.json names decides it.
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
	for _, class := range s.Texts("architectures") {
		switch {
		case strings.EqualFold(class, classifier):
			c.readClassifier(s)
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
	c.Task, c.TiedHead = Classify, false
	c.Labels = readLabels(s)
	// An id outside the vocabulary equals no token. Some configs use -1 for none.
	if id := s.Integer("pad_token_id", -1, -maxPositions, maxPositions); id >= 0 && id < c.Vocabulary {
		c.PadToken = int32(id)
	}
}
