//go:build clients

package clients_test

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
)

func testOpenAI(t *testing.T, target target) {
	s, ctx := target.Generator, t.Context()
	client := openai.NewClient(option.WithBaseURL(s.URL+"/v1"), option.WithAPIKey(cmp.Or(s.Key, "unused")), option.WithHTTPClient(s.client))
	wantUsage := func(t *testing.T, usage openai.CompletionUsage, prompt int) {
		t.Helper()
		wantEqual(t, "usage", [3]int{int(usage.PromptTokens), int(usage.CompletionTokens), int(usage.TotalTokens)},
			[3]int{prompt, outputTokens, prompt + outputTokens})
	}
	completion := openai.CompletionNewParams{
		Model:     openai.CompletionNewParamsModel(s.Model),
		Prompt:    openai.CompletionNewParamsPromptUnion{OfString: openai.String(target.Prompt)},
		MaxTokens: openai.Int(outputTokens), Seed: openai.Int(seed),
	}
	chat := openai.ChatCompletionNewParams{Model: s.Model, MaxCompletionTokens: openai.Int(outputTokens), Temperature: openai.Float(0)}
	for _, message := range target.Messages {
		if message["role"] == "user" {
			chat.Messages = append(chat.Messages, openai.UserMessage(message["content"]))
		} else {
			chat.Messages = append(chat.Messages, openai.AssistantMessage(message["content"]))
		}
	}

	t.Run("models", func(t *testing.T) {
		models, err := client.Models.List(ctx)
		check(t, err)
		wantEqual(t, "listed", models.Data[0].ID, s.Model)
		model, err := client.Models.Get(ctx, s.Model)
		check(t, err)
		wantEqual(t, "fetched", model.ID, s.Model)
	})

	t.Run("completions", func(t *testing.T) {
		for temperature, want := range map[float64]string{0: target.Greedy, 1: target.Seeded} {
			request := completion
			request.Temperature = openai.Float(temperature)
			reply, err := client.Completions.New(ctx, request)
			check(t, err)
			wantEqual(t, "text", reply.Choices[0].Text, want)
			wantUsage(t, reply.Usage, target.PromptTokens)

			var text strings.Builder
			stream := client.Completions.NewStreaming(ctx, request)
			for stream.Next() {
				text.WriteString(stream.Current().Choices[0].Text)
			}
			check(t, errors.Join(stream.Err(), stream.Close()))
			wantEqual(t, "streamed text", text.String(), want)
		}
	})

	t.Run("chat", func(t *testing.T) {
		whole, err := client.Chat.Completions.New(ctx, chat)
		check(t, err)
		request := chat
		request.StreamOptions.IncludeUsage = openai.Bool(true)
		var joined openai.ChatCompletionAccumulator
		stream := client.Chat.Completions.NewStreaming(ctx, request)
		for stream.Next() {
			wantEqual(t, "chunk accepted", joined.AddChunk(stream.Current()), true)
		}
		check(t, errors.Join(stream.Err(), stream.Close()))
		for _, reply := range []*openai.ChatCompletion{whole, &joined.ChatCompletion} {
			wantEqual(t, "content", reply.Choices[0].Message.Content, target.ChatReply)
			wantEqual(t, "finish reason", reply.Choices[0].FinishReason, "length")
			wantUsage(t, reply.Usage, target.ChatTokens)
		}
	})

	t.Run("errors", func(t *testing.T) {
		wantError := func(status int, code, message string, change option.RequestOption) {
			t.Helper()
			_, err := client.Chat.Completions.New(ctx, chat, change)
			for _, err := range []error{err, client.Chat.Completions.NewStreaming(ctx, chat, change).Err()} {
				refusal, ok := errors.AsType[*openai.Error](err)
				if !ok {
					t.Fatalf("want an *openai.Error for %s, got %v", code, err)
				}
				wantEqual(t, "status", refusal.StatusCode, status)
				wantEqual(t, "code", refusal.Code, code)
				wantText(t, refusal.Message, message)
			}
		}
		wantError(http.StatusBadRequest, "INVALID_REQUEST", badTopP, option.WithJSONSet("top_p", 2))
		wantError(http.StatusBadRequest, "CONTEXT_TOO_LONG", "999", option.WithJSONSet("max_completion_tokens", 999))
		wantError(http.StatusNotFound, "MODEL_NOT_FOUND", "absent", option.WithJSONSet("model", "absent"))
		if s.Key != "" {
			wantError(http.StatusUnauthorized, "UNAUTHENTICATED", "key", option.WithAPIKey("wrong"))
		}
	})
}
