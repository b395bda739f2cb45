package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/tokenizer"
	"github.com/penstock-llm/penstock/scheduler"
)

// job is a request on its way through the engine. Once it is queued, only the loop touches it.
type job struct {
	order
	reply     *Reply
	submitted time.Time
	unwatch   func() bool // stops watching the caller's context

	group   *scheduler.Group
	started bool
	ended   bool
	scores  []Token // of the prompt
	choices []choice
	summary Summary
}

// choice is what one branch has generated.
type choice struct {
	stream *tokenizer.Stream
	finish FinishReason
	// text and tokens have not been sent yet.
	text    []byte
	tokens  []Token
	logprob float64 // summed over all its tokens
}

func newJob(o order, t *tokenizer.Tokenizer, stops *tokenizer.Stops) *job {
	j := &job{order: o, reply: newReply(), choices: make([]choice, o.Branches)}
	j.summary = Summary{Seed: o.seed, PromptTokens: len(o.Prompt)}
	if o.ScorePrompt {
		j.scores = []Token{} // not nil, even if the prompt is one token
	}
	for i := range j.choices {
		j.choices[i].stream = t.NewStream(o.Prompt, stops)
		if o.MaxTokens == 0 {
			j.choices[i].finish = FinishLength
		}
	}
	return j
}

// generate adds a choice's token at index, and reports whether the choice has finished.
func (j *job) generate(branch, index int, token Token, isEnd bool) bool {
	if j.summary.OutputTokens++; j.summary.OutputTokens == 1 {
		j.summary.FirstToken = time.Since(j.submitted)
	}
	c := &j.choices[branch]
	c.tokens = append(c.tokens, token)
	c.logprob += float64(token.Logprob)

	stopped := isEnd && !j.ignoreEOS
	if !stopped {
		c.text, stopped = c.stream.Push(c.text, token.Token, index >= j.minTokens)
	}
	if stopped {
		c.finish = FinishStop
	} else if index+1 == j.MaxTokens {
		c.finish = FinishLength
	}
	if c.finish != "" {
		c.text = c.stream.Flush(c.text)
	}
	if j.streams {
		if j.scores != nil {
			j.reply.send(j.takeScores())
		}
		j.reply.send(Event{Delta: c.takeDelta(branch)})
	}
	return c.finish != ""
}

func (j *job) takeScores() Event {
	event := Event{Prompt: j.scores}
	j.scores = nil
	return event
}

func (c *choice) takeDelta(number int) *Delta {
	delta := &Delta{Choice: number, Text: string(c.text), Tokens: c.tokens, Finish: c.finish}
	c.text, c.tokens = c.text[:0], nil
	return delta
}

func (c *choice) meanLogprob() float64 { return c.logprob / float64(max(1, len(c.tokens))) }

// conclude sends the summary and, if the job succeeded, whatever was not streamed.
func (j *job) conclude() {
	j.unwatch()
	var events []Event
	if j.summary.Err == nil && (!j.streams || j.MaxTokens == 0) {
		events = j.wholeReply()
	}
	summary := j.summary // a copy, which doesn't keep the job alive
	summary.Total = time.Since(j.submitted)
	j.reply.send(append(events, Event{Summary: &summary})...)
}

func (j *job) wholeReply() []Event {
	events := make([]Event, 0, len(j.choices)+2)
	if j.scores != nil {
		events = append(events, j.takeScores())
	}
	if j.Branches > j.n {
		slices.SortStableFunc(j.choices, func(a, b choice) int { return cmp.Compare(b.meanLogprob(), a.meanLogprob()) })
	}
	for i := range j.choices {
		delta := j.choices[i].takeDelta(i)
		delta.Rejected = i >= j.n
		events = append(events, Event{Delta: delta})
	}
	return events
}
