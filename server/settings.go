package server

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// settings are the parameters of a call on the OpenAI or the V2 routes.
type settings struct{ params.Values }

// engineRequest is the request without its prompt.
func (s *settings) engineRequest(m *servedModel) (engine.Request, error) {
	if m.classifies() {
		return engine.Request{}, invalid("model", "is a sequence classifier, which generates no text; get its scores from the predict route")
	}
	g, err := s.Settle(m.defaults)
	request := engine.NewRequest(g)
	request.N, request.LogitBias, request.TopLogprobs = s.N, s.LogitBias, params.Or(s.TopLogprobs, 0)
	request.Stream, request.ShowSpecial = isTrue(s.Stream), !orTrue(s.SkipSpecialTokens)
	return request, err
}

func (s *settings) choicesPerPrompt() int { return int(params.Or(s.N, 1)) }

// readRaw reads a prompt that only the request's own max_input_tokens cuts.
func (s *settings) readRaw(r *reader, in input, field string) (read formatter.Input, err error) {
	if err := r.cutTo(s.MaxInputTokens, s.Spell("max_input_tokens")); err != nil {
		return read, err
	}
	if read, err = r.readRaw(in, field, orTrue(s.AddSpecialTokens)); err != nil {
		return read, err
	}
	return read, s.checkPrompt(r.model, read.IDs)
}

// checkPrompt leaves a prompt that is past the context to the engine, whose refusal clients know.
func (s *settings) checkPrompt(m *servedModel, ids []int32) error {
	if len(ids) > m.info.Context {
		return nil
	}
	return s.CheckPrompt(len(ids))
}

// ignored is the value of the [ignoredHeader]. It is short and plain, whatever the names.
func (s *settings) ignored() string {
	const longest, longestName = 1024, 64
	var names []string
	size := 0
	for _, name := range s.Unknown {
		name = strings.Map(func(r rune) rune {
			if r <= ' ' || r > '~' || strings.ContainsRune(`,"\`, r) {
				return '?'
			}
			return r
		}, cmp.Or(name[:min(len(name), longestName)], " "))
		if size += len(name) + len(", "); size > longest || len(names) == params.MaxUnknown-1 {
			names = append(names, "...")
			break
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

func (s *settings) nameIgnored(w http.ResponseWriter) {
	if len(s.Unknown) > 0 {
		w.Header().Set(ignoredHeader, s.ignored())
	}
}
