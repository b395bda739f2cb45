package host

import (
	"math"

	"github.com/penstock-llm/penstock/kernels"
)

// Edit replaces one token's logit.
type Edit struct {
	Token int32
	Logit float32
}

// maxLogit bounds an edited logit, so that extreme penalties leave differences finite.
const maxLogit = 1e30

// editor gathers one draw's edits in time proportional to their number.
type editor struct {
	touched []touchedToken
	index   []int32 // by token: its place in touched plus one, and zero between draws
}

type touchedToken struct {
	token     int32
	bias      float32
	repeated  bool
	generated int
	banned    bool
}

func (e *editor) touch(token int32) *touchedToken {
	if e.index[token] == 0 {
		e.touched = append(e.touched, touchedToken{token: token})
		e.index[token] = int32(len(e.touched))
	}
	return &e.touched[e.index[token]-1]
}

// AppendEdits appends the logits that a draw's bias, penalties and bans change, each token once.
func (s *Step) AppendEdits(edits []Edit, draw *kernels.Draw, logits []float32) []Edit {
	e, sampling := &s.editor, draw.Sampling
	if len(e.index) < len(logits) {
		e.index = make([]int32, len(logits))
	}
	for _, bias := range sampling.Bias {
		e.touch(bias.Token).bias = bias.Value
	}
	for _, token := range draw.Banned {
		e.touch(token).banned = true
	}
	if sampling.RepetitionPenalty != 1 {
		for _, token := range draw.Prompt {
			e.touch(token).repeated = true
		}
	}
	if sampling.RepetitionPenalty != 1 || sampling.FrequencyPenalty != 0 || sampling.PresencePenalty != 0 {
		for _, token := range draw.Generated {
			e.touch(token).generated++
		}
		if row := s.Batch.Outputs[draw.Output]; s.carried[row] {
			e.touch(s.Tokens[row]).generated++
		}
	}
	for _, touched := range e.touched {
		edits = append(edits, Edit{touched.token, touched.apply(logits[touched.token], sampling)})
		e.index[touched.token] = 0
	}
	e.touched = e.touched[:0]
	return edits
}

func (t touchedToken) apply(logit float32, sampling *kernels.Sampling) float32 {
	if t.banned {
		return float32(math.Inf(-1))
	}
	x := float64(logit) + float64(t.bias)
	if t.repeated || t.generated > 0 {
		if x > 0 {
			x /= float64(sampling.RepetitionPenalty)
		} else {
			x *= float64(sampling.RepetitionPenalty)
		}
	}
	if t.generated > 0 {
		x -= float64(t.generated)*float64(sampling.FrequencyPenalty) + float64(sampling.PresencePenalty)
	}
	return float32(min(max(x, -maxLogit), maxLogit))
}
