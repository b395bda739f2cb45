package predict

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/params"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// idPattern is wider than the ids that this release makes, since another may have made the reply.
var idPattern = regexp.MustCompile(`^[\w-]{1,64}$`)

// Feedback records a user's choice. It needs no model, and looks up no id: the reply may be another server's.
func (d Dialect) Feedback(ctx context.Context, message *penstockv1.FeedbackRequest) (*penstockv1.FeedbackResponse, error) {
	if _, found := findUnknown(message.ProtoReflect()); found {
		return nil, wire.Invalid("message", "has a field that this version of the server does not know")
	}
	choice := record.Choice{ID: message.GetId(), Winner: message.GetWinner(), Loser: message.GetLoser(), Tie: message.GetTie(), Input: int(message.GetInput())}
	if message.Chosen != nil {
		choice.Chosen = new(int(message.GetChosen()))
	}
	return &penstockv1.FeedbackResponse{}, d.takeFeedback(call.From(ctx), choice)
}

func (d Dialect) serveFeedback(w *httpserve.Exchange, r *http.Request) error {
	var body struct {
		ID     string `json:"id"`
		Chosen *int64 `json:"chosen"`
		Winner string `json:"winner"`
		Loser  string `json:"loser"`
		Tie    bool   `json:"tie"`
		Input  int64  `json:"input"`
	}
	if err := w.ReadJSON(r, &body, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(false)); err != nil {
		return err
	}
	choice := record.Choice{ID: body.ID, Winner: body.Winner, Loser: body.Loser, Tie: body.Tie, Input: int(body.Input)}
	if body.Chosen != nil {
		choice.Chosen = new(int(*body.Chosen))
	}
	if err := d.takeFeedback(w.Call, choice); err != nil {
		return err
	}
	return w.WriteBody(http.StatusOK, httpserve.JSONType, []byte("{}"))
}

func (d Dialect) takeFeedback(c *call.Call, choice record.Choice) error {
	writer := d.models.Recording.Writer
	if writer == nil {
		return call.Errorf(engine.CodeInvalidRequest, "this server keeps no record, so it takes no feedback; start it with --record")
	}
	if err := checkChoice(choice); err != nil {
		return err
	}
	choice.Format, choice.Time, choice.Caller = record.Format, time.Now().UTC(), c.KeyName()
	switch err := writer.AddChoice(&choice); {
	case errors.Is(err, record.ErrFull):
		return call.NotReady("the feedback was not recorded, since the record's store is not keeping up; send it again later, or to another replica")
	case errors.Is(err, record.ErrClosed):
		return call.NotReady("the feedback was not recorded, since the server is shutting down; send it to another replica")
	default:
		return err
	}
}

func checkChoice(c record.Choice) error {
	const forms = "send either id and chosen, or winner and loser"
	amongCandidates, betweenReplies := c.ID != "" || c.Chosen != nil, c.Winner != "" || c.Loser != ""
	switch {
	case c.Input < 0 || c.Input >= wire.MaxInputs:
		return wire.Invalid("input", "must be from 0 to %d, not %d", wire.MaxInputs-1, c.Input)
	case amongCandidates && c.Winner != "":
		return wire.Invalid("winner", "can't go with id or chosen; %s", forms)
	case amongCandidates && c.Loser != "":
		return wire.Invalid("loser", "can't go with id or chosen; %s", forms)
	case amongCandidates:
		return cmp.Or(checkID("id", c.ID), checkChosen(c))
	case !betweenReplies:
		return wire.Invalid("id", "is required; %s", forms)
	case c.Winner == c.Loser:
		return wire.Invalid("loser", "must be another reply than winner; to choose among one reply's candidates, send id and chosen")
	}
	return cmp.Or(checkID("winner", c.Winner), checkID("loser", c.Loser))
}

func checkChosen(c record.Choice) error {
	switch {
	case c.Chosen == nil:
		return wire.Invalid("chosen", "is required with id: the position, from 0, of the candidate that the user preferred")
	case *c.Chosen < 0 || *c.Chosen >= params.MaxChoices:
		return wire.Invalid("chosen", "must be from 0 to %d, not %d", params.MaxChoices-1, *c.Chosen)
	case c.Tie:
		return wire.Invalid("tie", "goes only with winner and loser")
	}
	return nil
}

func checkID(field, id string) error {
	switch {
	case id == "":
		return wire.Invalid(field, "is required: the id of a reply")
	case !idPattern.MatchString(id):
		return wire.Invalid(field, `must be the id of a reply, which has up to 64 letters, digits, "-" and "_"`)
	}
	return nil
}
