package main

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/fleet/score"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

type scoreCommand struct {
	URL string `arg:"" help:"The model's predict URL, grpc://HOST:PORT, or just http://HOST:PORT."`

	Judge         string `required:"" placeholder:"URL" help:"A penstock that serves a sequence classifier, or any server's URL that ends in /classify."`
	Conversations string `required:"" placeholder:"FILE.jsonl" help:"The conversations to reply to."`
	Versus        string `placeholder:"URL" help:"A second model, to compare the first with. It may be on an OpenAI server: http://HOST:PORT/v1."`
	VersusModel   string `placeholder:"NAME" help:"The second model's name (default: its server's first)."`
	Results       string `default:"." placeholder:"FILE.jsonl" help:"Keep each reply and score here, and resume from it (default: a file in this folder, named after the inputs)."`
	JSON          bool   `help:"Print the figures as JSON."`

	JudgeLabel    string            `placeholder:"LABEL" help:"The name or number of the judge's label whose probability is the score; needed if its labels have names."`
	JudgeInput    formatter.Reading `placeholder:"WHAT" help:"What the judge reads: conversation, pair (the last message and the reply) or reply (default: its server's)."`
	Threshold     *float64          `placeholder:"SCORE" help:"The worst score that passes (default: 0.5, or a logit of 0 if the judge has one label)."`
	LowerIsBetter bool              `help:"For a judge whose label means unsafe or bad."`
	Seed          int64             `help:"The first conversation's seed; each later one takes the next."`
	OutputTokens  cli.Count         `placeholder:"N" help:"The most tokens in a reply (default: the server's)."`

	Concurrency    cli.Count     `env:"PENSTOCK_SCORE_CONCURRENCY" default:"8" help:"Conversations in flight."`
	Retries        cli.Count     `default:"7" help:"Further attempts at a request that failed for a passing reason."`
	RequestTimeout time.Duration `default:"10m" help:"A slower attempt counts as failed; 0 is no limit."`
	clientFlags
	JudgeAPIKey  cli.APIKey `name:"judge-api-key" placeholder:"KEY" help:"The judge's key."`
	VersusAPIKey cli.APIKey `name:"versus-api-key" placeholder:"KEY" help:"The second model's key."`
}

func (c *scoreCommand) Run() error {
	ctx := cli.UntilSignal()
	report, err := score.Run(ctx, score.Options{
		Model:         score.Server{URL: c.URL, Model: c.Model, APIKey: string(c.APIKey), CAFile: c.TLSCA},
		Versus:        score.Server{URL: c.Versus, Model: c.VersusModel, APIKey: string(c.VersusAPIKey), CAFile: c.TLSCA},
		Judge:         score.Server{URL: c.Judge, APIKey: string(c.JudgeAPIKey), CAFile: c.TLSCA},
		Conversations: c.Conversations, Results: c.Results,
		JudgeLabel: c.JudgeLabel, JudgeInput: c.JudgeInput, Threshold: c.Threshold, LowerIsBetter: c.LowerIsBetter, Seed: c.Seed, OutputTokens: int(c.OutputTokens),
		Concurrency: int(c.Concurrency), Retries: int(c.Retries), RequestTimeout: c.RequestTimeout, Progress: os.Stderr,
	})
	switch {
	case report.Scored == 0:
	case c.JSON:
		err = cmp.Or(err, printJSON(report))
	default:
		fmt.Fprintln(cli.Stdout, report)
	}
	return err
}
