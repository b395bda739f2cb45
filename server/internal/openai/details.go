package openai

import (
	"strconv"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// gather keeps a prompt's candidates, if the reply has details.
func (cw *choiceWriter) gather(prompt int, events []engine.Event) error {
	if cw.candidates == nil {
		return nil
	}
	bytes := 0
	for _, event := range events {
		if event.Delta != nil {
			bytes += cw.candidates[prompt].Add(event.Delta)
		}
	}
	return cw.w.Call.Reservation.Charge(bytes)
}

// appendMember writes nothing but finite numbers, which can't fail.
func appendMember(dst []byte, name string, value any) []byte {
	dst, _ = wire.AppendJSON(append(dst, `,"`+name+`":`...), value)
	return dst
}

func appendReward(dst []byte, r *engine.Reward) []byte {
	if sum := serving.Sum(r); sum != nil {
		dst = appendMember(dst, "reward", sum)
	}
	if scores := serving.Scores(r); scores != nil {
		dst = appendMember(dst, "rewards", scores)
	}
	return dst
}

// appendRanking appends the members that tell how all the choices were ranked.
func (cw *choiceWriter) appendRanking(dst []byte) []byte {
	if skipped := cw.w.Call.Totals.Skipped; skipped != nil {
		dst = appendMember(dst, "skipped_rewards", skipped)
	}
	if cw.candidates == nil {
		return dst
	}
	separator := `,"candidates":[`
	for prompt := range cw.candidates {
		for _, candidate := range cw.candidates[prompt].List() {
			dst, _ = wire.AppendJSON(append(dst, separator...), serving.JSON(candidate))
			if len(cw.candidates) > 1 { // in place of the object's closing brace
				dst = append(strconv.AppendInt(append(dst[:len(dst)-1], `,"prompt_index":`...), int64(prompt), 10), '}')
			}
			dst, separator = cw.spill(dst), ","
		}
	}
	return append(dst, ']')
}
