package engine

import (
	"context"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/scheduler"
)

// job is a request on its way through the engine. Once it is queued, only the loop touches it.
type job struct {
	Validated
	ctx     context.Context // the caller's
	engine  *Engine
	reply   *Reply
	ticket  *ticket
	unwatch func()           // stops watching the caller's context
	stops   *tokenizer.Stops // the call's, without the turn starts
	account account

	group       *scheduler.Group // of its first part
	firstBranch int              // of that part, in the whole request

	started        bool
	ended          bool
	promptLogprobs []Token     // nil unless they were asked for, and once they are sent
	choices        []choice    // nil until it starts
	logits         [][]float32 // a classifier's, for each branch
	scorers        []*job      // the reward models', if they are to be pruned
	summary        Summary
}

// choice is what one branch has generated.
type choice struct {
	stream textStream
	parser reasoning.Parser // the stream, if the reply can have reasoning
	finish FinishReason
	// text and tokens have not been sent yet.
	text    []byte
	tokens  []Token
	logprob float64 // summed over all its tokens
	reward  *Reward
	branch  int // its place before ranking
}

type textStream interface {
	Push(dst []byte, id int32, mayStop bool) (out []byte, stopped bool)
	Flush(dst []byte) []byte
}

func (e *Engine) newJob(ctx context.Context, r *Validated, stops *tokenizer.Stops) *job {
	j := &job{Validated: *r, ctx: ctx, engine: e, reply: newReply(e.info.Device), summary: Summary{Seed: r.seed, PromptTokens: r.inputTokens()}}
	j.stops, j.account.memory = stops, callOf(ctx).Memory
	if r.branchOf != nil {
		j.logits = make([][]float32, r.Branches)
	}
	if r.PromptLogprobs {
		j.promptLogprobs = []Token{} // not nil, even if the prompt is one token
	}
	j.account.chargeWork(r.inputBytes + lengthOf(r.asked.TurnStarts))
	return j
}

// buildChoices is called when the job starts, so that a queued one is small however wide it is.
func (j *job) buildChoices() {
	if j.logits != nil || j.MaxTokens == 0 {
		return
	}
	stopWords := len(j.asked.StoppingWords) + len(j.asked.TurnStarts)
	j.account.chargeWork(j.Branches*(branchBytes+stopWords*stopWordBytes) + MatcherBytes(j.asked.TurnStarts))
	text, stops := j.engine.text, j.stops.With(j.asked.TurnStarts)
	j.choices = make([]choice, j.Branches)
	for i := range j.choices {
		c, stream := &j.choices[i], text.Tokenizer.NewStream(j.Prompt, stops)
		c.branch, c.stream, stream.ShowSpecial = i, stream, j.asked.ShowSpecial
		if j.asked.Chat {
			c.parser = text.Markers.NewParser(j.Prompt, stream)
		}
		if c.parser != nil {
			c.stream = c.parser
		}
	}
}

// inputTokens counts the prompt once, and every suffix.
func (r *Validated) inputTokens() int {
	tokens := len(r.Prompt)
	for _, suffix := range r.Suffixes {
		tokens += len(suffix)
	}
	return tokens
}

// endTokens end a reply to a raw prompt, and one in a chat.
type endTokens struct{ raw, chat []int32 }

func (e endTokens) of(j *job) []int32 {
	if j.asked.Chat {
		return e.chat
	}
	return e.raw
}

// streamedToken keeps a delta's parts together, since each place in memory costs a miss of the cache.
type streamedToken struct {
	delta  Delta
	tokens [1]Token
	text   [16]byte
}

// generate adds a choice's token at index, and reports whether the choice has finished.
func (j *job) generate(branch, index int, token Token, isEnd bool) bool {
	if j.summary.OutputTokens++; j.summary.OutputTokens == 1 {
		j.summary.FirstToken = time.Since(j.summary.Submitted)
	}
	j.summary.LongestChoice = max(j.summary.LongestChoice, index+1)
	c := &j.choices[branch]
	bytes := TokenBytes(len(token.TopLogprobs))
	var streamed *streamedToken
	if j.streams {
		streamed = new(streamedToken)
		c.text, c.tokens = streamed.text[:0], streamed.tokens[:0]
		bytes += streamedTokenBytes - keptTokenBytes
	}
	textBefore := len(c.text)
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
	j.account.chargeOutput(bytes + 2*(len(c.text)-textBefore)) // the text is copied to a string
	if j.streams {
		if j.promptLogprobs != nil {
			j.reply.send(j.takePromptLogprobs())
		}
		streamed.delta = j.takeDelta(branch)
		j.reply.send(Event{Delta: &streamed.delta, charged: j.account.takeUnsent()})
	}
	return c.finish != ""
}

func (j *job) takePromptLogprobs() Event {
	event := Event{PromptLogprobs: j.promptLogprobs}
	j.promptLogprobs = nil
	return event
}

func (j *job) takeDelta(number int) Delta {
	c := &j.choices[number]
	delta := Delta{Choice: number, Text: string(c.text), Tokens: c.tokens, Finish: c.finish, Reward: c.reward}
	c.text, c.tokens = nil, nil
	if c.parser != nil {
		text, tokens := c.parser.TakeReasoning()
		delta.Reasoning = text
		j.summary.ReasoningTokens += tokens
	}
	return delta
}

func (c *choice) meanLogprob() float64 { return c.logprob / float64(max(1, len(c.tokens))) }

// conclude answers a job that has left the scheduler. The loop must not touch it afterwards.
func (j *job) conclude() {
	j.unwatch()
	j.summary.Total = time.Since(j.summary.Submitted)
	if j.asked.Score == nil || !j.judged() || j.summary.Err != nil {
		j.answer()
		return
	}
	j.engine.queue.countScoring(j, 1)
	go func() {
		defer j.containPanic()
		j.collectRewards()
		j.answer()
	}()
}

func (j *job) containPanic() {
	if cause := recover(); cause != nil {
		j.reply.Abandon(panicked(cause))
	}
}

// answer sends the summary and, if the job succeeded, whatever was not streamed.
func (j *job) answer() {
	defer j.containPanic()
	var events []Event
	switch {
	case j.summary.Err != nil:
	case j.logits != nil:
		if j.rivals && j.Suffixes != nil {
			j.summary.rivals = j
		}
		events = []Event{{Logits: j.classified()}}
	case !j.streams || j.MaxTokens == 0:
		events = j.wholeReply()
	}
	summary := j.summary // a copy, which doesn't keep the job alive
	j.account.chargeWork(-j.account.working)
	j.reply.send(append(events, Event{Summary: &summary, charged: j.account.takeUnsent()})...)
}

func (j *job) wholeReply() []Event {
	if j.MaxTokens == 0 {
		j.choices = slices.Repeat([]choice{{finish: FinishLength}}, j.Branches)
	}
	if j.judged() {
		j.rankChoices()
		j.summary.Candidates = tally(j.choices)
	}
	deltas := make([]Delta, len(j.choices))
	for i := range deltas {
		deltas[i] = j.takeDelta(i)
	}
	if j.asked.Veto != nil && j.judged() {
		deltas = j.enforceVeto(deltas)
	}
	for len(deltas) < j.n { // one greedy choice stands for all
		deltas = append(deltas, deltas[0])
	}
	events := make([]Event, 0, len(deltas)+2)
	if j.promptLogprobs != nil {
		events = append(events, j.takePromptLogprobs())
	}
	for i, delta := range deltas { // a copy, so that a winner keeps no loser alive
		delta.Choice, delta.Rejected = i, i >= j.n
		events = append(events, Event{Delta: &delta})
	}
	return events
}
