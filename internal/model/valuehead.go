package model

import "github.com/penstock-llm/penstock/internal/weights/checkpoint"

// TRL saves a reward model as a generator with one more module, which reads the last hidden state.
// Nothing in config.json shows it.
const valueHead = "v_head.summary"

// findValueHead makes a decoder whose weights have that module a classifier with one label.
func (c *Config) findValueHead(dir string) {
	if c.Task != Generate {
		return
	}
	weights, err := checkpoint.Open(dir)
	if err != nil { // they may not be downloaded yet, and loading reports any other cause
		c.MayClassify = true
		return
	}
	defer weights.Close()
	if weights.HasModule(valueHead) {
		c.Task, c.valueHead, c.TiedHead, c.Labels.Names = Classify, true, false, []string{"LABEL_0"}
	}
}

// ClassifierKind says what a classifier is, for a message that refuses it in a generator's place.
func (c *Config) ClassifierKind() string {
	if c.valueHead {
		return "a reward model, by the value head in its weights (a PPO policy generates once it is saved without its v_head tensors)"
	}
	return "a sequence classifier"
}
