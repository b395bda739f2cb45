package client

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// Reply is how one request went. If it failed, only Failure is set.
type Reply struct {
	Failure *Failure
	// Prediction has only the first choice's text on the OpenAI routes, and is nil if they stream.
	Prediction *penstockv1.Prediction
	// Version is the server's, or its system_fingerprint. It is empty in a stream.
	Version string
	// Variant is set by the predict route of a server that has some, but not in a stream.
	Variant string
	Latency time.Duration
	// FirstToken is zero without streaming, and PerToken also if the tokens came in one piece.
	FirstToken, PerToken time.Duration
	// The counts are the server's own.
	InputTokens, OutputTokens, CachedTokens int

	start     time.Time
	lastToken time.Duration
}

func (r *Reply) noteTokens() {
	r.lastToken = time.Since(r.start)
	if r.FirstToken == 0 {
		r.FirstToken = r.lastToken
	}
}

// setPerToken takes the number of tokens in one sample.
func (r *Reply) setPerToken(tokens int) {
	if tokens > 1 {
		r.PerToken = (r.lastToken - r.FirstToken) / time.Duration(tokens-1)
	}
}

func (r *Reply) setPrediction(request *penstockv1.PredictRequest, predictions ...*penstockv1.Prediction) error {
	if len(predictions) != 1 || predictions[0] == nil {
		return fail(causeBadReply, "the reply does not hold one prediction")
	}
	p, asked := predictions[0], request.GetParameters()
	r.Prediction = p
	r.InputTokens, r.OutputTokens, r.CachedTokens = int(p.GetInputTokens()), int(p.GetOutputTokens()), int(p.GetCachedTokens())
	switch {
	case IsScore(p), IsVetoed(p), len(request.GetInstances()[0].GetCandidates()) > 0:
	case p.GetFinishReason() == "" && r.OutputTokens == 0:
		return fail(causeBadReply, "the prediction has neither a score nor a finish_reason")
	case asked.GetIgnoreEos() && r.OutputTokens < int(asked.GetMaxOutputTokens()):
		return fail(causeShortReply, "%d of %d tokens", r.OutputTokens, asked.GetMaxOutputTokens())
	}
	if asked.GetBestOf() <= 1 { // the best of several arrives whole
		r.setPerToken(r.OutputTokens)
	}
	return nil
}

// IsScore is true of a classifier's prediction, which has no score until one of several labels is chosen.
func IsScore(p *penstockv1.Prediction) bool {
	return p != nil && (p.Score != nil || len(p.GetLogits()) > 0)
}

// IsVetoed is true of the reply that stands in for candidates that were all vetoed.
func IsVetoed(p *penstockv1.Prediction) bool { return p.GetFinishReason() == "content_filter" }

// CauseConnection is the cause when the server was not reached, or hung up.
const CauseConnection = "connection"

const (
	causeBadReply   = "bad reply"
	causeShortReply = "short reply"
)

// Failure has a cause from a small set, and a detail that is one printable line.
type Failure struct {
	Cause, Detail string
	// Permanent means that the server refused the request itself, and would again.
	Permanent bool
}

func (f *Failure) Error() string { return f.Cause + ": " + f.Detail }

func fail(cause, format string, args ...any) *Failure {
	return &Failure{Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

// Printable keeps a server's text from moving a terminal's cursor.
func Printable(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "\ufffd"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// codePattern matches what can serve as a cause.
var codePattern = regexp.MustCompile(`^[A-Za-z]\w{0,39}$`)
