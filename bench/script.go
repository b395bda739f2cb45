package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// The turns workload, in tokens and messages.
const (
	personaTokens     = 200
	userMessageTokens = 30
	botMessageTokens  = 70
	messagesSent      = 50
)

// chatTurnTokens is what a usual chat template writes around a message, beyond a name and a newline.
const chatTurnTokens = 3

// script decides what each client says next.
type script struct {
	workload      Workload
	details       bool
	recorded      []*penstockv1.Instance
	route         string
	variants      []client.Variant // the server's
	bytesPerToken float64
	// On the chat route, the template adds these to a request's first message, and to each later one.
	templateTokens, turnTokens int

	mu      sync.Mutex
	random  *rand.Rand // nil without a seed
	started int        // recorded conversations so far
	tag     string     // of this pass through them
}

// session is one client's place in a conversation.
type session struct {
	conversation *penstockv1.Instance
	sent         int     // messages
	user         *string // keeps it on one of the server's variants, if there are any
}

func newScript(ctx context.Context, c *client.Client, o Options, variants []client.Variant) (*script, error) {
	s := &script{workload: o.Workload, recorded: o.Conversations, route: c.Route, variants: variants, bytesPerToken: 4}
	s.details = o.OnPrediction != nil
	if o.Seed != 0 {
		s.random = rand.New(rand.NewPCG(o.Seed, 0))
	}
	if s.workload.Ranked {
		if err := s.checkRanking(ctx, c); err != nil {
			return nil, err
		}
	}
	var sample string
	switch {
	case len(s.recorded) > 0 && client.IsOpenAI(s.route):
		sample = client.Text(s.fit(s.recorded[0]))
	case len(s.recorded) == 0 && (s.workload.Turns > 0 || s.route == client.Chat):
		sample = s.words(personaTokens)
	default:
		return s, nil
	}
	return s, s.calibrate(ctx, c, sample)
}

// calibrate measures the bytes in a token of such text, and the chat template's tokens, with short requests.
func (s *script) calibrate(ctx context.Context, c *client.Client, sample string) error {
	count := func(text string) (int, error) {
		oneToken := Workload{InputTokens: s.workload.InputTokens, OutputTokens: 1, BestOf: 1}
		reply := c.Send(ctx, requestFor(&penstockv1.Instance{Text: &text}, oneToken.parameters()))
		if reply.Failure != nil {
			return 0, fmt.Errorf("the first request, which measures the length of a token, failed with %w", reply.Failure)
		}
		return reply.InputTokens, nil
	}
	if s.route == client.Chat {
		tokens, err := count("a")
		if err != nil {
			return err
		}
		s.templateTokens, s.turnTokens = max(0, tokens-1), chatTurnTokens
	}
	budget := max(2, s.workload.InputTokens-s.templateTokens) // so that the sample fits even if each byte is a token
	sample = strings.ToValidUTF8(sample[max(0, len(sample)-budget+1):], "")
	tokens, err := count(sample)
	if tokens > s.templateTokens {
		s.bytesPerToken = float64(len(sample)) / float64(tokens-s.templateTokens)
	}
	return err
}

// next is a session's next request. When its conversation is over, it starts another.
func (s *script) next(at *session) *penstockv1.PredictRequest {
	if len(s.recorded) == 0 && s.workload.Turns == 0 {
		if s.route == client.Chat { // which takes no token ids
			return requestFor(&penstockv1.Instance{Text: new(s.words(s.workload.InputTokens - s.templateTokens))}, s.parameters())
		}
		return requestFor(s.workload.randomPrompt(), s.parameters())
	}
	if at.conversation == nil || !at.advance() {
		*at = session{conversation: s.nextConversation(), sent: 2 * s.earlierTurns()}
		if len(s.variants) > 0 {
			at.user = new(fmt.Sprint("profile-", s.draw(math.MaxInt32)))
		}
		if !at.advance() {
			at.sent = len(at.conversation.GetChatHistory()) // the user never speaks
		}
	}
	c := at.conversation
	history := c.GetChatHistory()[:at.sent]
	if len(s.recorded) == 0 {
		history = history[max(0, len(history)-messagesSent):]
	}
	instance := &penstockv1.Instance{BotName: c.BotName, UserName: c.UserName, Memory: c.Memory, Prompt: c.Prompt, ChatHistory: history}
	switch s.route {
	case client.OpenAI:
		instance = &penstockv1.Instance{Text: new(client.Text(s.fit(instance)))}
	case client.Chat:
		instance = s.fit(instance)
	}
	p := s.parameters()
	p.User = at.user
	return requestFor(instance, p)
}

func (s *script) parameters() *penstockv1.Parameters {
	p := s.workload.parameters()
	if s.details {
		p.Details = new(true)
	}
	if s.random != nil {
		p.Seed = new(int64(s.draw(math.MaxInt32)))
	}
	return p
}

// draw gives a random number below n.
func (s *script) draw(n int) int {
	if s.random == nil {
		return rand.N(n)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

// record adds a ranked reply to its session's conversation. After a failure, the scripted message stays in its place.
func (s *script) record(at *session, reply client.Reply) client.Reply {
	switch {
	case !s.workload.Ranked || reply.Failure != nil:
	case !isRanked(reply):
		return client.Reply{Failure: unranked}
	case len(s.recorded) == 0 && s.workload.Turns > 0: // a recorded conversation keeps its own replies, which the user's next message answers
		at.conversation.ChatHistory[at.sent].Message = reply.Prediction.GetText()
	}
	return reply
}

// earlierTurns are those that a conversation has had before its first request.
func (s *script) earlierTurns() int {
	if s.workload.Ongoing {
		return messagesSent / 2
	}
	return 0
}

// advance moves to the next place where the user has spoken and waits for the bot, if there is one.
func (at *session) advance() bool {
	history := at.conversation.GetChatHistory()
	role := func(i int) string { return client.Role(at.conversation, history[i]) }
	for i := at.sent; i < len(history); i++ {
		if role(i) != formatter.RoleBot && (i+1 == len(history) || role(i+1) == formatter.RoleBot) {
			at.sent = i + 1
			return true
		}
	}
	return false
}

func (s *script) nextConversation() *penstockv1.Instance {
	if len(s.recorded) == 0 {
		return s.randomConversation()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Each pass has its own tag. Without it, the second would find every prompt in the cache.
	if s.started%len(s.recorded) == 0 {
		s.tag = fmt.Sprintf("[%06x] ", rand.N(1<<24))
	}
	c := s.recorded[s.started%len(s.recorded)]
	s.started++
	return &penstockv1.Instance{BotName: c.BotName, UserName: c.UserName, Memory: new(s.tag + c.GetMemory()), Prompt: c.Prompt, ChatHistory: c.GetChatHistory()}
}

func (s *script) randomConversation() *penstockv1.Instance {
	c := &penstockv1.Instance{BotName: new("Ada"), Memory: new(s.words(personaTokens))}
	for range s.earlierTurns() + s.workload.Turns {
		c.ChatHistory = append(c.ChatHistory,
			&penstockv1.Turn{Sender: "user", Message: s.words(userMessageTokens)},
			&penstockv1.Turn{Sender: "Ada", Message: s.words(botMessageTokens)})
	}
	return c
}

// commonWords are a token each in most vocabularies.
var commonWords = strings.Fields("the and for you not are all new was can has but our one may out use any see his who now get how its top had day two her")

func (s *script) words(tokens int) string {
	words := make([]string, max(1, int(float64(tokens)*s.bytesPerToken/4+0.5)))
	for i := range words {
		words[i] = commonWords[s.draw(len(commonWords))]
	}
	return strings.Join(words, " ")
}

// fit cuts a conversation as a plain client would: by dropping the oldest messages, but never the
// last, until it is about to fit.
func (s *script) fit(c *penstockv1.Instance) *penstockv1.Instance {
	cut := &penstockv1.Instance{BotName: c.BotName, UserName: c.UserName, Memory: c.Memory, Prompt: c.Prompt}
	budget := int(float64(s.workload.InputTokens-s.templateTokens)*s.bytesPerToken) - len(client.Text(cut))
	for i, turn := range slices.Backward(c.GetChatHistory()) {
		budget -= len(client.Line(c, turn)) + int(float64(s.turnTokens)*s.bytesPerToken)
		if budget < 0 && cut.ChatHistory != nil {
			break
		}
		cut.ChatHistory = c.GetChatHistory()[i:]
	}
	// Many chat templates want the user to speak first.
	if h := cut.GetChatHistory(); s.route == client.Chat && len(h) > 1 && len(h) < len(c.GetChatHistory()) && client.Role(c, h[0]) == formatter.RoleBot {
		cut.ChatHistory = h[1:]
	}
	return cut
}

// unranked is the failure of a reply that no reward model chose. It cost no scoring, so its time would be too good.
var unranked = &client.Failure{Cause: "unranked", Detail: "no reward model chose the reply"}

func isRanked(reply client.Reply) bool {
	return reply.Prediction != nil && reply.Prediction.Reward != nil
}

// checkRanking sends a short request to each variant that has users, so that a server which can't rank is refused
// before the first level.
func (s *script) checkRanking(ctx context.Context, c *client.Client) error {
	if client.IsOpenAI(c.Route) {
		return errors.New("a ranked workload can't use the OpenAI route, where the client asks for every sample; " +
			"give a predict URL or a grpc:// one, or use the workload turns")
	}
	p := Workload{InputTokens: s.workload.InputTokens, OutputTokens: 1, BestOf: 2}.parameters()
	if len(s.variants) == 0 {
		return checkRanked(ctx, c, p)
	}
	for _, v := range s.variants {
		if p.Variant = &v.Name; v.Share > 0 {
			if err := checkRanked(ctx, c, p); err != nil {
				return fmt.Errorf("for the variant %q, %w", v.Name, err)
			}
		}
	}
	return nil
}

func checkRanked(ctx context.Context, c *client.Client, p *penstockv1.Parameters) error {
	reply := c.Send(ctx, requestFor(&penstockv1.Instance{Text: new("Hello")}, p))
	switch {
	case reply.Failure != nil:
		return fmt.Errorf("the first request, which checks that replies are ranked, failed with %w", reply.Failure)
	case !isRanked(reply):
		return fmt.Errorf("%s does not rank its replies with a reward model; serve it with --reward-model or --reward-url, or use the workload turns", c.URL)
	}
	return nil
}
