package reward

import (
	"bytes"
	"cmp"
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
)

// maxReplyBytes holds the inputs of the most candidates, in a long context.
const maxReplyBytes = 256 << 20

// exchange is the requests that score one group.
type exchange struct {
	*Client
	connection *http.Client
	timeout    time.Duration // for all of them, or zero
	deadline   time.Time     // set by the first
}

// refusal is an answer other than 200.
type refusal struct {
	told   *frontend.Error
	status int
}

func (r *refusal) Error() string { return r.told.Error() }
func (r *refusal) Unwrap() error { return r.told }

// ask posts a message, and has read decode the answer.
func (x *exchange) ask(ctx context.Context, message any, read func(io.Reader) error) error {
	body, err := x.send(ctx, message)
	if err != nil {
		return err
	}
	if err := engine.Hold(ctx, len(body)); err != nil { // for what is kept of it
		return err
	}
	if err := work.Do(ctx, func(ctx context.Context) error { return read(work.Reader(ctx, bytes.NewReader(body))) }); err != nil {
		x.note(http.StatusOK, engine.CodeInternal)
		return err
	}
	x.note(http.StatusOK, "")
	return nil
}

// send returns the body of a 200.
func (x *exchange) send(ctx context.Context, message any) ([]byte, error) {
	encoded := buffer{ctx: ctx}
	err := work.Do(ctx, func(ctx context.Context) error {
		encoded.data = encoded.data[:0]
		// An empty name or template differs from none, and json/v2's omitempty would leave it out.
		return json.MarshalWrite(work.Writer(ctx, &encoded), message, jsonv1.OmitEmptyWithLegacySemantics(true), jsontext.AllowInvalidUTF8(true))
	})
	if err != nil {
		return nil, err
	}
	status, body, err := x.post(ctx, encoded.data)
	if err != nil {
		x.note(0, engine.CodeNotReady)
		return nil, x.failure(engine.CodeNotReady, "did not answer: %v", err)
	}
	if status != http.StatusOK {
		return nil, x.refused(status, body)
	}
	return body, nil
}

func (x *exchange) post(ctx context.Context, body []byte) (status int, _ []byte, err error) {
	if x.timeout > 0 {
		x.deadline = cmp.Or(x.deadline, time.Now().Add(x.timeout))
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, x.deadline, fmt.Errorf("it took more than the %s of %v", x.options.TimeoutSetting, x.timeout))
		defer cancel()
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, x.url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if x.options.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+x.options.APIKey)
	}
	request.Header["Idempotency-Key"] = nil // not sent: it lets net/http try again if an idle connection was closed
	if id := requestid.From(ctx); id != "" {
		request.Header.Set(requestid.Header, id)
	}
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
	response, err := x.connection.Do(request)
	if err != nil {
		return 0, nil, errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()
	reply := buffer{ctx: ctx}
	_, err = io.Copy(&reply, io.LimitReader(response.Body, maxReplyBytes))
	return response.StatusCode, reply.data, err
}

var (
	unknownField = regexp.MustCompile(`(?s)^([\w.]{1,60}) is not a known field.*`)
	// ourSetting starts a penstock's refusal of a scorer's setting, whatever the candidates were.
	ourSetting = regexp.MustCompile(`^(reward_label|reward_formatter|parameters\.max_input_tokens)\b`)
)

// refused passes on the codes of a server, or of its proxy, under load. Any other is not the caller's fault.
func (x *exchange) refused(status int, body []byte) error {
	theirs, said := readError(body)
	code, advice := engine.CodeInternal, ""
	switch underLoad := []engine.Code{engine.CodeNotReady, engine.CodeQueueFull, engine.CodeQueueTimeout, engine.CodePagesFull}; {
	case slices.Contains(underLoad, theirs):
		code = theirs
	case status == http.StatusTooManyRequests:
		code = engine.CodeQueueFull
	case status > http.StatusNotImplemented:
		code = engine.CodeNotReady
	case status == http.StatusUnauthorized && said != "":
		advice, said = ": give its key with "+x.options.KeySetting, ""
	case unknownField.MatchString(said):
		advice, said = unknownField.ReplaceAllString(said, ": its penstock is too old to take $1; upgrade it"), ""
	case theirs == engine.CodeInvalidRequest && ourSetting.MatchString(said): // not a quote, which a veto would withhold
		advice = fmt.Sprintf(": %.2000s", said)
	}
	x.note(status, code)
	told := x.failure(code, "answered %d%s", status, advice)
	if advice == "" {
		told.Quote = fmt.Sprintf("%.500s", cmp.Or(x.redactor.Replace(said), http.StatusText(status)))
	}
	return &refusal{told, status}
}

// readError reads an error in the form of KServe, OpenAI or an early vLLM. It gives nothing for a proxy's page.
func readError(body []byte) (_ engine.Code, message string) {
	var reply map[string]any
	_ = json.Unmarshal(body, &reply, jsontext.AllowInvalidUTF8(true)) // which leaves it empty
	if nested, ok := reply["error"].(map[string]any); ok {
		reply = nested
	}
	code, _ := reply["code"].(string)
	kserve, _ := reply["error"].(string)
	openAI, _ := reply["message"].(string)
	if reply["code"] == nil && kserve != "Unauthorized" { // which is all that vLLM says of a wrong key
		return "", ""
	}
	return engine.Code(code), cmp.Or(kserve, openAI)
}
