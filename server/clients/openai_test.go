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

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func testOpenAI(t *testing.T, target target) {
	s, ctx := target.Generator, t.Context()
	client := openai.NewClient(option.WithBaseURL(s.URL+"/v1"), option.WithAPIKey(cmp.Or(s.Key, "unused")), option.WithHTTPClient(s.client))
	wantUsage := func(t *testing.T, usage openai.CompletionUsage, prompt int) {
		t.Helper()
		testutil.Equal(t, [3]int{int(usage.PromptTokens), int(usage.CompletionTokens), int(usage.TotalTokens)}, [3]int{prompt, outputTokens, prompt + outputTokens}, "usage")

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
		testutil.NoError(t, err)
		testutil.Equal(t, models.Data[0].ID, s.Model, "listed")
		model, err := client.Models.Get(ctx, s.Model)
		testutil.NoError(t, err)
		testutil.Equal(t, model.ID, s.Model, "fetched")
	})

	t.Run("completions", func(t *testing.T) {
		for temperature, want := range map[float64]string{0: target.Greedy, 1: target.Seeded} {
			request := completion
			request.Temperature = openai.Float(temperature)
			reply, err := client.Completions.New(ctx, request)
			testutil.NoError(t, err)
			testutil.Equal(t, reply.Choices[0].Text, want, "text")
			wantUsage(t, reply.Usage, target.PromptTokens)

			var text strings.Builder
			stream := client.Completions.NewStreaming(ctx, request)
			for stream.Next() {
				text.WriteString(stream.Current().Choices[0].Text)
			}
			testutil.NoError(t, errors.Join(stream.Err(), stream.Close()))
			testutil.Equal(t, text.String(), want, "streamed text")
		}
	})

	t.Run("chat", func(t *testing.T) {
		whole, err := client.Chat.Completions.New(ctx, chat)
		testutil.NoError(t, err)
		request := chat
		request.StreamOptions.IncludeUsage = openai.Bool(true)
		var joined openai.ChatCompletionAccumulator
		stream := client.Chat.Completions.NewStreaming(ctx, request)
		for stream.Next() {
			testutil.Equal(t, joined.AddChunk(stream.Current()), true, "chunk accepted")
		}
		testutil.NoError(t, errors.Join(stream.Err(), stream.Close()))
		for _, reply := range []*openai.ChatCompletion{whole, &joined.ChatCompletion} {
			testutil.Equal(t, reply.Choices[0].Message.Content, target.ChatReply, "content")
			testutil.Equal(t, reply.Choices[0].FinishReason, "length", "finish reason")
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
				testutil.Equal(t, refusal.StatusCode, status, "status")
				testutil.Equal(t, refusal.Code, code, "code")
				testutil.Contains(t, refusal.Message, message)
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
