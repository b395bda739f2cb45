package bench

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// ReadSummary opens a summary of this release or an earlier one. One that is written by hand needs only
// "latencies", each with its throughput and latency_mean.
func ReadSummary(path string) (Summary, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return Summary{}, fmt.Errorf("cannot read the summary: %w", err)
	}
	s, err := parseSummary(text)
	return s, textfile.InFile(path, err)
}

func parseSummary(text []byte) (s Summary, _ error) {
	const notOne = "this is not a summary from `penstock profile --summary`"
	if version := textfile.FormatVersion(text); version > formatVersion {
		return s, fmt.Errorf("it has format version %d, and this penstock reads up to %d; upgrade it", version, formatVersion)
	}
	checkLevel := json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, l *Level) error {
		value, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		start := int(decoder.InputOffset()) - len(value)
		if err := json.Unmarshal(value, l, json.MatchCaseInsensitiveNames(true)); err != nil {
			return typeError(text, start, err)
		}
		if cause := l.problem(); cause != "" {
			return &textfile.Error{Line: textfile.LineAt(text, start), Cause: cause}
		}
		return nil
	})
	var whole jsontext.Value
	err := textfile.JSONError(text, json.Unmarshal(text, &whole))
	if err == nil {
		err = typeError(text, 0, json.Unmarshal(text, &s, json.MatchCaseInsensitiveNames(true), json.WithUnmarshalers(checkLevel)))
	}
	switch {
	case err != nil:
		return Summary{}, fmt.Errorf("%s: %w", notOne, err)
	case s.Levels == nil:
		return Summary{}, errors.New(notOne + `: it has no "latencies"`)
	case s.LatencyTarget < 0:
		return Summary{}, errors.New("latency_target must not be negative")
	}
	s.URL = client.Public(s.URL)
	return s, nil
}

// typeError gives the line of a value of the wrong type, in JSON that starts at text[start].
func typeError(text []byte, start int, err error) error {
	if lineErr, ok := errors.AsType[*textfile.Error](err); ok {
		return lineErr
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok || wrong.GoType == nil {
		return err
	}
	wanted, known := map[string]string{
		"int": "a whole number, with no point or quotes", "float64": "a number, with no unit or quotes", "string": "text in quotes",
		"bool": "true or false", "time.Time": "a time such as 2026-01-02T15:04:05Z", "[]bench.Level": "a list",
	}[wrong.GoType.String()]
	if !known {
		wanted = "an object"
	}
	name := "it"
	if wrong.JSONPointer != "" {
		name = wrong.JSONPointer.LastToken()
	}
	return &textfile.Error{Line: textfile.LineAt(text, start+int(wrong.ByteOffset)), Cause: name + " must be " + wanted}
}

// problem says why a stored level can't be drawn.
func (l Level) problem() string {
	switch {
	case l.Latency == nil && l.Errors > 0:
	case l.Latency == nil || l.Mean <= 0:
		return "the level needs a latency_mean above 0, in seconds"
	case l.Throughput <= 0:
		return "the level needs a throughput above 0, in requests a second"
	case slices.Min([]float64{l.P5, l.P50, l.P90, l.P99, l.Rate, float64(l.Concurrency)}) < 0:
		return "the level has a negative figure"
	}
	return ""
}
