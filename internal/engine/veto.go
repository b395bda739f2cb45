package engine

import (
	"slices"
	"strings"
)

// Veto lets out only text that a [ScoreFunc] has read and passed. A vetoed candidate is [Delta.Rejected],
// and has no text and no tokens. No choice has reasoning or top logprobs, which no scorer reads.
type Veto struct {
	// Fallback is the text of each choice that no candidate is left for.
	Fallback string
	// Reveal leaves a vetoed candidate its text, and its reward's input.
	Reveal bool
}

// passed is false of a candidate with no reward, so that a veto never fails open.
func passed(r *Reward) bool { return r != nil && !r.Vetoed }

// putVetoedLast otherwise keeps the order, and counts those that passed.
func putVetoedLast(choices []choice) (count int) {
	var vetoed []choice
	for _, c := range choices {
		if passed(c.reward) {
			choices[count] = c
			count++
		} else {
			vetoed = append(vetoed, c)
		}
	}
	copy(choices[count:], vetoed)
	return count
}

// enforceVeto takes whole candidates, with the vetoed ones last, and gives what may be sent.
func (j *job) enforceVeto(candidates []Delta) []Delta {
	veto, tally := j.asked.Veto, &j.summary.Candidates
	for i, d := range candidates {
		allowed := Delta{Finish: d.Finish, Reward: d.Reward}
		switch {
		case passed(d.Reward):
			allowed.Text, allowed.Tokens = d.Text, j.tokensOfText(&d)
		case veto.Reveal:
			allowed.Text = d.Text
		case d.Reward != nil:
			d.Reward.Input = ""
		}
		if !passed(d.Reward) {
			tally.Vetoed++
		}
		allowed.Withheld = len(d.Tokens) - len(allowed.Tokens)
		candidates[i] = allowed
	}
	left := len(candidates) - tally.Vetoed
	if tally.Vetoed == 0 || left >= j.n {
		return candidates
	}
	tally.Fallbacks = j.n - left
	j.account.chargeOutput(tally.Fallbacks * len(veto.Fallback))
	return slices.Insert(candidates, left, slices.Repeat([]Delta{{Text: veto.Fallback, Finish: FinishFiltered}}, tally.Fallbacks)...)
}

// tokensOfText gives the tokens that spell a candidate's text, and its end token. The others spell what
// was not scored: reasoning, special tokens that are not shown, and a stop word with whatever follows it.
func (j *job) tokensOfText(d *Delta) (kept []Token) {
	text, tokens := j.engine.text, d.Tokens
	var end []Token
	if last := len(tokens) - 1; d.Finish == FinishStop && text.Tokenizer.IsControl(tokens[last].Token) {
		tokens, end = tokens[:last], tokens[last:]
	}
	if j.asked.Chat {
		for i, token := range slices.Backward(tokens) {
			if text.Markers.OpensAnswer(token.Token) {
				tokens = tokens[i+1:]
				break
			}
		}
	}
	kept = append(j.spelling(tokens, d.Text), end...)
	for i := range kept {
		kept[i].TopLogprobs = nil
	}
	return kept
}

// spelling gives the tokens, from the first, for as long as they spell the start of text.
func (j *job) spelling(tokens []Token, text string) (kept []Token) {
	t := j.engine.text.Tokenizer
	stream := t.NewStream(j.Prompt, nil)
	stream.ShowSpecial = j.asked.ShowSpecial
	stream.SkipNewlines() // as after reasoning
	text = strings.TrimLeft(text, "\n")
	var piece []byte
	matched := 0 // later tokens may hold part of a character
	for i, token := range tokens {
		if piece, _ = stream.Push(piece[:0], token.Token, false); len(piece) > 0 || !t.IsControl(token.Token) {
			kept = append(kept, token)
		}
		last := i == len(tokens)-1
		if last {
			piece = stream.Flush(piece)
		}
		rest, spells := strings.CutPrefix(text, string(piece))
		if !spells {
			break
		}
		if text = rest; len(piece) > 0 || last {
			matched = len(kept)
		}
	}
	return kept[:matched]
}
