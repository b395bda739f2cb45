package score

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"reflect"
	"strings"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// inputs are what the stored replies and scores depend on. The threshold is not among them.
type inputs struct {
	Conversations  int               `json:"conversations"`
	Digest         string            `json:"conversations_sha256"`
	Model          identity          `json:"model"`
	Versus         *identity         `json:"versus"`
	Judge          identity          `json:"judge"`
	JudgeLabel     *int              `json:"judge_label"`
	JudgeLabelName string            `json:"judge_label_name,omitempty"`
	JudgeInput     formatter.Reading `json:"judge_input,omitempty"`
	Seed           int64             `json:"seed"`
	OutputTokens   int               `json:"output_tokens"`
}

type identity struct {
	Name         string `json:"name,omitempty"`
	Revision     string `json:"revision,omitempty"`
	Profile      string `json:"profile,omitempty"`
	URL          string `json:"url,omitempty"`
	Route        string `json:"route,omitempty"` // of an OpenAI server
	Version      string `json:"version,omitempty"`
	RemoteReward string `json:"remote_reward,omitempty"`
	Context      int    `json:"context,omitzero"` // its length, which limits a reply and what a judge reads
}

// digest is of what the conversations say, so saving the file in another way changes nothing.
func digest(all []conversations.Conversation) string {
	hash := sha256.New()
	for _, c := range all {
		texts := []string{c.GetBotName(), c.GetUserName(), c.GetMemory(), c.GetPrompt()}
		for _, turn := range c.GetChatHistory() {
			texts = append(texts, turn.GetSender(), turn.GetMessage())
		}
		for _, text := range texts {
			fmt.Fprintf(hash, "%d:%s", len(text), text)
		}
		fmt.Fprintln(hash)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// differences describes each input that is not what it was.
func (in inputs) differences(was inputs) (list []string) {
	now, then := reflect.ValueOf(in), reflect.ValueOf(was)
	for i := range now.NumField() {
		a, _ := json.Marshal(then.Field(i).Interface()) // plain data
		b, _ := json.Marshal(now.Field(i).Interface())
		if !bytes.Equal(a, b) {
			key, _, _ := strings.Cut(now.Type().Field(i).Tag.Get("json"), ",")
			list = append(list, fmt.Sprintf("%s was %s and is now %s", key, a, b))
		}
	}
	return list
}

// inputs describes this evaluation twice: as a results file records it, and as a file without servers' versions would.
func (s *servers) inputs(all []conversations.Conversation) (in, unversioned inputs) {
	in = inputs{
		Conversations: len(all), Digest: digest(all), Model: s.model.identity(),
		JudgeLabel: s.rule.Label, JudgeLabelName: s.rule.LabelName, JudgeInput: s.judgeInput, Seed: s.seed, OutputTokens: s.outputTokens,
	}
	unversioned = in
	unversioned.Model = s.model.unversioned()
	s.judge.describe(&in, &unversioned)
	if s.versus != nil {
		in.Versus, unversioned.Versus = new(s.versus.identity()), new(s.versus.unversioned())
	}
	return in, unversioned
}

// identity leaves out the address of a model that has a version, so that a run can go on through another tunnel.
func (r *remote) identity() identity {
	id := r.unversioned()
	id.RemoteReward, id.Context = r.remoteReward, r.card.Context
	if id.Version = cmp.Or(r.version, r.fingerprint); r.version != "" {
		id.URL, id.Name = "", cmp.Or(r.card.Name, id.Name)
	}
	if client.IsOpenAI(r.client.Route) {
		id.Route = r.client.Route
	}
	return id
}

// unversioned is the identity in a results file that records no versions.
func (r *remote) unversioned() identity {
	card := r.card
	if r.client.Route == client.GRPC || strings.HasSuffix(r.client.URL, "/predict") { // such a file has no card for these routes
		card = client.Card{}
	}
	id := identity{Name: cmp.Or(card.Name, r.client.Model), Revision: card.Revision, Profile: card.Profile}
	if id.Revision == "" {
		id.URL = r.client.URL
	}
	return id
}
