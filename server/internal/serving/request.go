package serving

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Settings are the parameters of a call on the OpenAI or the V2 routes.
type Settings struct{ params.Values }

// EngineRequest is the request without its prompt.
func (s *Settings) EngineRequest(m *Model) (engine.Request, error) {
	if m.Classifies() {
		return engine.Request{}, wire.Invalid("model", "is a sequence classifier, which generates no text; get its scores from the predict route")
	}
	g, err := s.Settle(m.Defaults)
	request := engine.NewRequest(g)
	request.N, request.LogitBias, request.TopLogprobs = s.N, s.LogitBias, params.Or(s.TopLogprobs, 0)
	request.Stream, request.ShowSpecial = wire.IsTrue(s.Stream), !wire.OrTrue(s.SkipSpecialTokens)
	return request, err
}

func (s *Settings) ChoicesPerPrompt() int { return int(params.Or(s.N, 1)) }

// ReadRaw reads a prompt that only the request's own max_input_tokens cuts.
func (s *Settings) ReadRaw(r *Reader, in Input, field string) (read formatter.Input, err error) {
	if err := r.CutTo(s.MaxInputTokens, s.Spell("max_input_tokens")); err != nil {
		return read, err
	}
	if read, err = r.readRaw(in, field, wire.OrTrue(s.AddSpecialTokens)); err != nil {
		return read, err
	}
	return read, s.CheckPrompt(r.Model, read.IDs)
}

// CheckPrompt leaves a prompt that is past the context to the engine, whose refusal clients know.
func (s *Settings) CheckPrompt(m *Model, ids []int32) error {
	if len(ids) > m.Info.Context {
		return nil
	}
	return s.Values.CheckPrompt(len(ids))
}

// Ignored is the value of the [ignoredHeader]. It is short and plain, whatever the names.
func (s *Settings) Ignored() string {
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

func (s *Settings) NameIgnored(w http.ResponseWriter) {
	if len(s.Unknown) > 0 {
		w.Header().Set(call.IgnoredHeader, s.Ignored())
	}
}
