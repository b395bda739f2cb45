package oip

import (
	"encoding/json/v2"

	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	rewardsOutput    = "rewards"
	candidatesOutput = "candidates"
	skippedOutput    = "skipped_rewards"
)

// rankingOutputs are those of a model that has scorers. They are empty until a request's last response.
func rankingOutputs(m *serving.Model, request *serving.Request) []modelOutput {
	if !m.HasScorers() {
		return nil
	}
	output := func(name string, byDefault bool, data func(*sink) elements) modelOutput {
		return modelOutput{tensorSpec{name, typeBytes, shape{varies}}, byDefault, func(s *sink) elements {
			if !s.final {
				return nil
			}
			return data(s)
		}}
	}
	details := wire.IsTrue(request.Details)
	return []modelOutput{
		output(rewardsOutput, details, eachChoice(func(c *choice) any { return jsonText(serving.Scores(c.reward)) })),
		output(candidatesOutput, details, allCandidates),
		output(skippedOutput, true, allSkipped),
	}
}

// allCandidates has a JSON list for each prompt.
func allCandidates(s *sink) (data elements) {
	for i := range yielding(s.ctx, s.candidates) {
		var list []json.MarshalerTo
		for _, candidate := range s.candidates[i].List() {
			list = append(list, serving.JSON(candidate))
		}
		data = append(data, jsonText(list))
	}
	return data
}

func allSkipped(s *sink) (data elements) {
	for _, name := range s.call.Totals.Skipped {
		data = append(data, name)
	}
	return data
}

func jsonText(v any) string {
	text, _ := wire.AppendJSON(nil, v) // only a score that is not finite could fail, and a blend gives none
	return string(text)
}
