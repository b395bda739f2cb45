package host

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Edit replaces one token's logit.
type Edit struct {
	Token int32
	Logit float32
}

// maxLogit bounds an edited logit, so that extreme penalties leave differences finite.
const maxLogit = 1e30

// Mention is what a sample's bias, penalties and bans have to say about one token.
type Mention struct {
	Token          int32
	Bias           float32 // minus infinity if it is banned
	InPrompt       int32   // 0 or 1
	TimesGenerated int32
}

// mentions gathers those of one sample, in time proportional to their number.
type mentions struct {
	list  []Mention
	index []int32 // by token: its place in list plus one, or zero
}

func (m *mentions) of(token int32) *Mention {
	if missing := int(token) + 1 - len(m.index); missing > 0 {
		m.index = slices.Grow(m.index, missing)[:token+1]
	}
	if m.index[token] == 0 {
		m.list = append(m.list, Mention{Token: token})
		m.index[token] = int32(len(m.list))
	}
	return &m.list[m.index[token]-1]
}

// Mentions lists the tokens whose logits a sample changes, each once. The list is valid until the next call.
func (s *Step) Mentions(sample *kernels.Sample) []Mention {
	m := &s.mentions
	m.gather(sample)
	for _, bias := range sample.Sampling.Bias {
		m.of(bias.Token).Bias += bias.Value
	}
	return m.list
}

// gather starts again with a sample's bans and penalties.
func (m *mentions) gather(sample *kernels.Sample) {
	for _, last := range m.list {
		m.index[last.Token] = 0
	}
	m.list = m.list[:0]
	sampling := sample.Sampling
	for _, token := range sample.Banned {
		m.of(token).Bias = float32(math.Inf(-1))
	}
	if sampling.RepetitionPenalty != 1 {
		for _, token := range sample.Prompt {
			m.of(token).InPrompt = 1
		}
	}
	if sampling.RepetitionPenalty != 1 || sampling.FrequencyPenalty != 0 || sampling.PresencePenalty != 0 {
		for _, token := range sample.Generated {
			m.of(token).TimesGenerated++
		}
	}
}

// AppendEdits appends the logits that a sample's bias, penalties and bans change, each token once.
func (s *Step) AppendEdits(edits []Edit, sample *kernels.Sample, logits []float32) []Edit {
	m := &s.mentions
	m.gather(sample)
	// A bias can cover the vocabulary, so a token that has nothing else takes a short way.
	for _, bias := range sample.Sampling.Bias {
		if int(bias.Token) < len(m.index) && m.index[bias.Token] != 0 {
			m.of(bias.Token).Bias += bias.Value
		} else {
			edits = append(edits, Edit{bias.Token, bounded(logits[bias.Token] + bias.Value)})
		}
	}
	for _, mention := range m.list {
		edits = append(edits, Edit{mention.Token, mention.apply(logits[mention.Token], sample.Sampling)})
	}
	return edits
}

func (m Mention) apply(logit float32, sampling *kernels.Sampling) float32 {
	if math.IsInf(float64(m.Bias), -1) {
		return m.Bias
	}
	x := float64(logit) + float64(m.Bias)
	if m.InPrompt+m.TimesGenerated > 0 {
		if x > 0 {
			x /= float64(sampling.RepetitionPenalty)
		} else {
			x *= float64(sampling.RepetitionPenalty)
		}
	}
	if m.TimesGenerated > 0 {
		x -= float64(m.TimesGenerated)*float64(sampling.FrequencyPenalty) + float64(sampling.PresencePenalty)
	}
	return float32(bounded(x))
}

// bounded uses branches, which are far faster than min and max on floats.
func bounded[F float32 | float64](logit F) F {
	switch {
	case logit > maxLogit:
		return maxLogit
	case logit < -maxLogit:
		return -maxLogit
	}
	return logit
}
