package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/penstock-llm/penstock/internal/client"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// The turns workload, in tokens and messages.
const (
	personaTokens     = 200
	userMessageTokens = 30
	botMessageTokens  = 70
	messagesSent      = 50
)

// script decides what each client says next.
type script struct {
	workload   Workload
	parameters *penstockv1.Parameters
	recorded   []*penstockv1.Instance
	// asText is for the OpenAI route, which has no formatter.
	asText        bool
	bytesPerToken float64

	mu      sync.Mutex
	started int    // recorded conversations so far
	tag     string // of this pass through them
}

// session is one client's place in a conversation.
type session struct {
	conversation *penstockv1.Instance
	sent         int // messages
}

func newScript(ctx context.Context, c *client.Client, o Options) (*script, error) {
	s := &script{workload: o.Workload, parameters: o.Workload.parameters(), recorded: o.Conversations, asText: c.Route == client.OpenAI, bytesPerToken: 4}
	if s.workload.Ranked {
		if err := checkRanking(ctx, c, s.workload); err != nil {
			return nil, err
		}
	}
	var sample string
	switch {
	case len(s.recorded) > 0 && s.asText:
		sample = s.text(s.recorded[0])
	case len(s.recorded) == 0 && s.workload.Turns > 0:
		sample = s.words(personaTokens)
	default:
		return s, nil
	}
	// One short request tells how this server's tokenizer cuts such text. At a token a byte it still fits.
	sample = strings.ToValidUTF8(sample[max(0, len(sample)-s.workload.InputTokens+1):], "")
	oneToken := Workload{InputTokens: s.workload.InputTokens, OutputTokens: 1, BestOf: 1}
	reply := c.Send(ctx, requestFor(&penstockv1.Instance{Text: &sample}, oneToken.parameters()))
	if reply.Failure != nil {
		return nil, fmt.Errorf("the first request, which measures the length of a token, failed with %w", reply.Failure)
	}
	if reply.InputTokens > 0 {
		s.bytesPerToken = float64(len(sample)) / float64(reply.InputTokens)
	}
	return s, nil
}

// next is a session's next request. When its conversation is over, it starts another.
func (s *script) next(at *session) *penstockv1.PredictRequest {
	if len(s.recorded) == 0 && s.workload.Turns == 0 {
		return requestFor(s.workload.randomPrompt(), s.parameters)
	}
	if at.conversation == nil || !at.advance() {
		*at = session{conversation: s.nextConversation(), sent: 2 * s.earlierTurns()}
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
	if s.asText {
		instance = &penstockv1.Instance{Text: new(s.text(instance))}
	}
	return requestFor(instance, s.parameters)
}

// hear takes the reply to a session's last request. If that failed, the scripted line stays.
func (s *script) hear(at *session, reply client.Reply) client.Reply {
	switch {
	case !s.workload.Ranked || reply.Failure != nil:
	case !isRanked(reply):
		return client.Reply{Failure: unranked}
	case len(s.recorded) == 0 && s.workload.Turns > 0: // a recorded user answers the recorded line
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
	history, bot := at.conversation.GetChatHistory(), at.conversation.GetBotName()
	for i := at.sent; i < len(history); i++ {
		if history[i].GetSender() != bot && (i+1 == len(history) || history[i+1].GetSender() == bot) {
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
		words[i] = commonWords[rand.N(len(commonWords))]
	}
	return strings.Join(words, " ")
}

// text writes a conversation as the default formatter would, and cuts it as a plain client would:
// by dropping the oldest messages, but never the last, until it is about to fit.
func (s *script) text(c *penstockv1.Instance) string {
	head, tail := c.GetBotName()+"'s Persona: "+c.GetMemory()+"\n####\n"+c.GetPrompt()+"\n<START>\n", c.GetBotName()+":"
	room := int(float64(s.workload.InputTokens)*s.bytesPerToken) - len(head) - len(tail)
	lines := make([]string, len(c.GetChatHistory()))
	for i := len(lines) - 1; i >= 0; i-- {
		turn := c.GetChatHistory()[i]
		speaker := turn.GetSender()
		if speaker != c.GetBotName() {
			speaker = cmp.Or(c.GetUserName(), "You")
		}
		line := speaker + ": " + turn.GetMessage() + "\n"
		if room -= len(line); room < 0 && i < len(lines)-1 {
			break
		}
		lines[i] = line
	}
	return head + strings.Join(lines, "") + tail
}
