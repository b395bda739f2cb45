// Package record is what a server keeps of its replies and of users' choices among them: lines of JSON,
// in files that many servers write side by side in one folder or bucket.
//
// A [Writer] encodes lines into a bounded queue for each kind (queue.go), from which a goroutine (sender.go) moves
// them to a folder (folder.go) or a bucket (bucket.go). files.go and read.go read them back.
package record

import (
	"time"

	"github.com/penstock-llm/penstock/internal/feedback/votes"
)

// Format is the version of the lines. A reader refuses a later one.
const Format = 1

// Kind starts the name of a file, all of whose lines have one type. The name ends in ".jsonl".
type Kind string

// The kinds.
const (
	Calls    Kind = "calls"    // each line is a [Call]
	Feedback Kind = "feedback" // each line is a [Choice]
)

// Call is the reply to one input. A request with several inputs has a line for each, under one ID.
type Call struct {
	Format int       `json:"format"`
	ID     string    `json:"id"`
	Input  int       `json:"input"` // its position in the request
	Time   time.Time `json:"time"`
	votes.Arm
	Route  string `json:"route"`
	Caller string `json:"caller,omitzero"` // the API key's name
	User   string `json:"user,omitzero"`

	// The input is one of these three, as the caller sent it. Token ids are decoded to Text.
	Text         *string       `json:"text,omitzero"`
	Messages     []Message     `json:"messages,omitzero"`
	Conversation *Conversation `json:"conversation,omitzero"`
	// ReplyStart is the part of every candidate that the input's last message had. Messages leaves that message out.
	ReplyStart string `json:"reply_start,omitzero"`

	Seed int64 `json:"seed"`
	// Parameters are those that were in force, by their names on the predict route.
	Parameters map[string]any `json:"parameters,omitzero"`
	// Candidates are in the order of the reply's own. Fallback replies are not among them.
	Candidates []Candidate `json:"candidates"`
	// Returned is how many of them, from the first, were the reply.
	Returned int `json:"returned"`
}

// Message is a turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	Name    string `json:"name,omitzero"`
}

// Conversation has the fields of the predict route's.
type Conversation struct {
	BotName  string `json:"bot_name"`
	UserName string `json:"user_name,omitzero"`
	Memory   string `json:"memory,omitzero"`
	Prompt   string `json:"prompt,omitzero"`
	History  []Turn `json:"chat_history"`
}

// Turn is a message of a conversation.
type Turn struct {
	Sender  string `json:"sender"`
	Message string `json:"message"`
}

// Candidate is one sample. A vetoed one has no text, whoever asked for it.
type Candidate struct {
	Text         string             `json:"text"`
	FinishReason string             `json:"finish_reason"`
	Reward       *float64           `json:"reward,omitzero"`
	Rewards      map[string]float64 `json:"rewards,omitzero"`
	Vetoed       bool               `json:"vetoed,omitzero"`
}

// Choice is one piece of feedback. It has either ID and Chosen, or Winner and Loser.
type Choice struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	Caller string    `json:"caller,omitzero"`

	ID     string `json:"id,omitzero"`
	Chosen *int   `json:"chosen,omitzero"` // among the call's Candidates
	Winner string `json:"winner,omitzero"`
	Loser  string `json:"loser,omitzero"`
	// Tie says that neither Winner nor Loser was better.
	Tie bool `json:"tie,omitzero"`
	// Input picks among the inputs of each request that is named.
	Input int `json:"input,omitzero"`
}
