package main

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/cli/terminal"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/server"
)

type generateCommand struct {
	Model  string  `arg:"" optional:"" help:"${model} A submission may name it instead."`
	Prompt *string `arg:"" optional:"" help:"What to answer or continue. Without it, each line of input is a turn of a chat."`

	Raw     bool   `xor:"input" help:"Continue the prompt as it is, without the model's chat template."`
	System  string `xor:"input" placeholder:"TEXT" help:"A system message."`
	Request string `xor:"input" placeholder:"FILE.json" help:"Answer the body of a predict call as the server would; - reads standard input."`
	Variant string `placeholder:"NAME" help:"One of the submission's variants (default: that with the largest share or, with --request, the server's choice)."`

	characterFlags
	cli.ModelFlags
	MaxContext cli.Count `placeholder:"N" help:"Most tokens of prompt plus output (default: the model's)."`

	Parameters params.Generation `embed:""`
}

func (c *generateCommand) Validate() error {
	if c.Request != "" && c.Prompt != nil {
		return errors.New("--request holds the input, so leave the prompt out")
	}
	return cmp.Or(c.Check(c.Model), c.checkNames())
}

func (c *generateCommand) Run() (err error) {
	if err := c.checkFlags(); err != nil {
		return err
	}
	settings, err := readSubmission(c.ModelFlags)
	if err != nil {
		return err
	}
	if err := c.keepVariant(settings); err != nil {
		return err
	}
	c.overrideParameters(settings)
	options := modelOptions(c.Model, c.ModelFlags, os.Stderr)
	options.MaxContext, options.NoWarmUp, options.QueueTimeout, options.StallTimeout = int(c.MaxContext), true, timeout(0), timeout(0)
	if options, err = loader.Settle(options, settings, store.IfUnreachable); err != nil {
		return err
	}
	var request requestFile
	if c.Request != "" {
		if request, err = readRequest(c.Request); err != nil {
			return err
		}
	}
	srv := server.New(server.Options{Version: version, OnScorerError: noteScorerError})
	served, err := loader.Load(context.Background(), options, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, served.Close()) }()
	if c.Request != "" {
		return request.replay(srv, served)
	}
	speaker, err := c.newSpeaker(srv, served)
	if err != nil {
		return err
	}
	if c.Prompt != nil {
		return speaker.answer(context.Background(), *c.Prompt)
	}
	talk := &chat{speaker: speaker, engine: served.Engines[0]}
	if terminal.Is(os.Stdin) {
		return talk.onTerminal(os.Stdin)
	}
	return talk.overLines(os.Stdin)
}

// keepVariant removes the others, so that one answers a whole chat, and only its reward models load.
func (c *generateCommand) keepVariant(s *submission.Submission) error {
	name, names := c.Variant, s.VariantNames()
	switch {
	case name == "" && (len(names) == 0 || c.Request != ""):
		return nil
	case name == "":
		name = slices.MaxFunc(names, func(a, b string) int { return cmp.Compare(s.ShareOf(a), s.ShareOf(b)) })
		fmt.Fprintf(os.Stderr, "This is the variant %s. --variant picks one of %q.\n", name, names)
	case len(names) == 0:
		return errors.New("--variant needs a --submission that has variants")
	case !slices.Contains(names, name):
		return fmt.Errorf("--variant is %q, and must be one of %q", name, names)
	}
	kept := s.Variants[name]
	kept.Share = nil
	s.Variants = map[string]submission.Variant{name: kept}
	return nil
}

// overrideParameters lays the flags over the submission's, and over each variant's.
func (c *generateCommand) overrideParameters(s *submission.Submission) {
	s.GenerationParams = c.Parameters.Over(s.GenerationParams)
	for name, v := range s.Variants {
		v.GenerationParams = c.Parameters.Over(v.GenerationParams)
		s.Variants[name] = v
	}
}

func (c *generateCommand) newSpeaker(srv *server.Server, served *loader.Model) (speaker, error) {
	arm := served.Arms()[0]
	e, settings := served.Engines[0], arm.Submission.GenerationParams
	if e.Info().Task == model.Classify {
		return nil, errors.New("the model is a sequence classifier, which generates no text; get its scores with --request")
	}
	if c.BotName != "" {
		budget := cmp.Or(settings.MaxInputTokens, new(max(promptBudget(e, settings.MaxOutputTokens), 1)))
		return &character{characterFlags: c.characterFlags, server: srv, budget: budget}, srv.SetModel(served)
	}
	if !c.Raw && c.Submission != "" {
		fmt.Fprintln(os.Stderr, "This chat leaves out the submission's formatter. To go through it, add --bot-name NAME and --persona TEXT.")
	}
	templateErr := e.Processor().TemplateErr
	talk := &conversation{
		engine: e, encoder: frontend.NewEncoder(e), blend: arm.Blend, settings: settings,
		raw: c.Raw || errors.Is(templateErr, prompt.ErrNoTemplate),
	}
	if templateErr != nil && !talk.raw {
		return nil, fmt.Errorf("%w, or add --raw to do without it", templateErr)
	}
	if c.System != "" {
		if talk.raw {
			return nil, errors.New("--system needs a chat template, and the model has none; leave it out")
		}
		talk.system = []prompt.Message{{Role: "system", Content: c.System}}
	}
	return talk, nil
}

// checkFlags names a value that is out of range as the command line does.
func (c *generateCommand) checkFlags() error {
	fault, ok := errors.AsType[*params.Error](c.Parameters.Check())
	if !ok {
		return nil
	}
	flag := strings.NewReplacer("max_output_tokens", "max-tokens", "stopping_words", "stop", "_", "-")
	return fmt.Errorf("--%s %s", flag.Replace(fault.Field), fault.Message)
}

const standardInput = "standard input"

// requestFile holds the body of a predict call.
type requestFile struct {
	name string
	body []byte
}

// readRequest reads a file, or standard input for "-". It checks the JSON's syntax, so that a typo fails before the
// model is loaded.
func readRequest(path string) (r requestFile, err error) {
	if r.name = path; path == "-" {
		r.name = standardInput
		r.body, err = io.ReadAll(os.Stdin)
	} else {
		r.body, err = os.ReadFile(path)
	}
	if err != nil {
		return r, fmt.Errorf("cannot read the request: %w", err)
	}
	if r.body, err = textfile.Decode(r.body); err == nil {
		err = textfile.JSONError(r.body, json.Unmarshal(r.body, new(jsontext.Value), jsontext.AllowInvalidUTF8(true)))
	}
	return r, textfile.InFile(r.name, err)
}

// replay prints what the predict route would answer.
func (r requestFile) replay(srv *server.Server, model *loader.Model) error {
	if err := srv.SetModel(model); err != nil {
		return err
	}
	reply, err := srv.Predict(context.Background(), r.body)
	if err != nil {
		return textfile.InFile(r.name, err)
	}
	return show(string(reply) + "\n")
}
