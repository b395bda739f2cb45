package eval

import (
	"fmt"
	"math"
)

// totals are sums over predicted tokens. Index 0 is the model and 1 the reference, if there is one.
type totals struct {
	loss   [2]float64
	kl     float64
	agreed int
}

// addWindow runs the models side by side, a few rows at a time, so that no more logits than those are held.
func (t *totals) addWindow(scorers []*scorer, inputs, targets []int32) error {
	for position := 0; position < len(inputs); position += stepRows {
		end := min(position+stepRows, len(inputs))
		var predictions [2][]distribution
		for i, s := range scorers {
			rows, err := s.logits(inputs[position:end], position)
			if err != nil {
				return err
			}
			for row, logits := range rows {
				d := newDistribution(logits)
				if math.IsNaN(d.logSum) {
					return fmt.Errorf("the model in %s gave logits that are not finite; its weights may be damaged, or overflow the F16 KV cache", s.dir)
				}
				t.loss[i] -= d.logprob(int(targets[position+row]))
				predictions[i] = append(predictions[i], d)
			}
		}
		for row, reference := range predictions[1] {
			t.kl += reference.divergence(predictions[0][row])
			if reference.best == predictions[0][row].best {
				t.agreed++
			}
		}
	}
	return nil
}

// distribution is the softmax of one row of logits.
type distribution struct {
	logits []float32
	logSum float64
	best   int
}

func newDistribution(logits []float32) distribution {
	best := 0
	for token, logit := range logits {
		if logit > logits[best] {
			best = token
		}
	}
	peak, sum := float64(logits[best]), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - peak)
	}
	return distribution{logits: logits, logSum: peak + math.Log(sum), best: best}
}

func (d distribution) logprob(token int) float64 { return float64(d.logits[token]) - d.logSum }

// divergence is KL(d ‖ other). Models that share a tokenizer may pad their vocabularies to
// different sizes, and the padding, which is never predicted, is left out.
func (d distribution) divergence(other distribution) float64 {
	sum := 0.0
	for token := range min(len(d.logits), len(other.logits)) {
		logprob := d.logprob(token)
		if p := math.Exp(logprob); p > 0 {
			sum += p * (logprob - other.logprob(token))
		}
	}
	return sum
}
