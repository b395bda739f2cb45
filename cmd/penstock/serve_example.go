package main

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// exampleRequest is a shell command that this server, with this model, answers.
func (c *serveCommand) exampleRequest(address net.Addr, name string, e *engine.Engine) string {
	path, body := "/v1/models/"+name+":predict", `{"instances": ["Thank you!"]}`
	if e.Info().Task == model.Generate {
		path, body = exampleCompletion(name, e)
	}
	options := "-H 'Content-Type: application/json'"
	if c.HasKeys() { // the key itself stays out of the log
		options += ` -H "Authorization: Bearer $PENSTOCK_API_KEY"`
	}
	return fmt.Sprintf("curl %s %s -d %s", shellQuote(c.localURL(address, path)), options, shellQuote(body))
}

// localURL is where this machine finds one of the server's paths.
func (c *serveCommand) localURL(address net.Addr, path string) string {
	target := url.URL{Scheme: "http", Host: address.String(), Path: path}
	if tcp, ok := address.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		target.Host = fmt.Sprintf("localhost:%d", tcp.Port)
	}
	if c.TLSCert != "" {
		target.Scheme = "https"
	}
	return target.String()
}

func exampleCompletion(name string, e *engine.Engine) (path, body string) {
	const question, opening = "What is the capital of France?", "Once upon a time"
	const leastTokens, mostTokens = 10, 60 // of the reply
	ctx, room := context.Background(), e.Info().Context

	path, input := "/v1/chat/completions", fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, question)
	tokens, err := frontend.NewEncoder(e).Chat(ctx, []prompt.Message{{Role: "user", Content: question}}, prompt.RenderOptions{AddGenerationPrompt: true})
	if err != nil || room-len(tokens) < leastTokens {
		path, input = "/v1/completions", fmt.Sprintf(`"prompt": %q`, opening)
		tokens, _ = e.Tokenizer().Encode(ctx, opening, tokenizer.EncodeOptions{AddSpecial: true})
	}
	quotedName, _ := jsontext.AppendQuote(nil, name) // invalid UTF-8 is replaced, and the JSON stays valid
	return path, fmt.Sprintf(`{"model": %s, %s, "max_tokens": %d, "temperature": 0}`,
		quotedName, input, max(min(mostTokens, room-len(tokens)), 0))
}

func shellQuote(word string) string {
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
