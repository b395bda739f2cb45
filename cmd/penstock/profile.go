package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/text/conversations"
)

type profileCommand struct {
	URL string `arg:"" optional:"" help:"${server_url} Leave it out to draw a report of stored summaries."`

	Workload      string        `default:"chat7" enum:"chat7,turns,ranked-turns,reward,flood" help:"chat7, turns, ranked-turns, reward or flood: it sets the next five flags' defaults."`
	InputTokens   *int          `placeholder:"N" help:"Random tokens in each prompt, or the most that a conversation keeps (chat7: 1400)."`
	OutputTokens  *int          `placeholder:"N" help:"Tokens generated for each sample (chat7: 70)."`
	BestOf        *int          `placeholder:"N" help:"Samples for each request (chat7: 7)."`
	Stream        *bool         `negatable:"" help:"Stream, and measure the time to the first token and per token (only flood does)."`
	Concurrency   []int         `xor:"load" placeholder:"N" help:"Numbers of clients to try, each sending a request as its last one ends (chat7: 1,4,8)."`
	Rate          []float64     `xor:"load" placeholder:"R" help:"Rates of Poisson arrivals to try instead, in requests a second."`
	Auto          bool          `help:"Double the load until the mean latency passes the target."`
	Samples       *int          `placeholder:"N" help:"Requests at each level, and at least one for each client (default: 200, or more if there are many clients)."`
	Warmup        int           `placeholder:"N" help:"Requests to send first, unmeasured."`
	Ongoing       bool          `help:"Start each random conversation with a full history, and leave out each client's first turn."`
	Conversations string        `placeholder:"FILE.jsonl" help:"Replay these conversations, turn by turn, in place of random prompts."`
	ThinkTime     time.Duration `placeholder:"DURATION" help:"A client's pause between a reply and its next request."`

	LatencyTarget  *time.Duration `placeholder:"DURATION" help:"Mean latency at which to report the throughput, of overlaid runs too (default: 3.7s, or an overlaid run's own)."`
	RequestTimeout time.Duration  `default:"10m" help:"A slower request counts as failed; 0 is no limit."`
	clientFlags

	Summary string   `placeholder:"FILE.json" help:"Write the results here, after each level. An earlier summary stays unless the run succeeds."`
	Report  []string `sep:"none" placeholder:"FILE.html" help:"Draw them on a page or, for FILE.svg, as a chart alone. Repeatable."`
	Overlay []string `placeholder:"FILE.json" help:"Stored summaries to draw in the report too."`
	Label   string   `help:"This run's name in a report (default: the model's)."`
}

func (c *profileCommand) Validate() error {
	switch {
	case c.URL == "" && len(c.Overlay) == 0:
		return errors.New("give a server's URL, or --overlay and --report to draw stored summaries")
	case len(c.Overlay) > 0 && len(c.Report) == 0:
		return errors.New("--overlay needs --report")
	case c.URL == "" && c.Summary != "":
		return errors.New("--summary is written by a run, which needs a URL; to draw a stored one, give it to --overlay")
	case c.latencyTarget() < 0:
		return errors.New("--latency-target: must not be negative")
	case c.Samples != nil && *c.Samples < 1:
		return errors.New("--samples: must be at least 1")
	}
	return nil
}

func (c *profileCommand) Run() error {
	files, err := c.openFiles()
	if err != nil {
		return err
	}
	if c.URL == "" {
		if err := files.save((*bench.File).Write); err != nil {
			return err
		}
		files.printOverlay()
		return nil
	}
	o, err := c.options()
	if err != nil {
		return err
	}
	table := levelTable{rates: len(o.Rates) > 0, streams: o.Workload.Stream}
	o.OnStart = func(s bench.Summary) { // while there is time to stop
		if warning := s.Warning(); warning != "" {
			fmt.Fprintln(os.Stderr, "warning:", warning)
		}
	}
	o.OnLevel = func(s bench.Summary) error {
		err := files.save((*bench.File).Draft, s) // first, in case nobody reads stdout any more
		table.print(s.Levels[len(s.Levels)-1], "")
		return err
	}
	ctx := cli.UntilSignal()
	summary, err := bench.Profile(ctx, o)
	if err == nil {
		err = files.save((*bench.File).Write, summary)
	} else if ctx.Err() != nil {
		err = fmt.Errorf("interrupted; levels finished: %d", len(summary.Levels))
	}
	if summary.Interrupted != nil {
		err = errors.Join(err, files.save((*bench.File).Draft, summary))
		table.print(*summary.Interrupted, "  (interrupted)")
	}
	if len(summary.Levels) > 0 {
		printRun(summary)
		files.printOverlay(summary)
	}
	if err != nil {
		return files.explain(err)
	}
	return nil
}

func (c *profileCommand) latencyTarget() time.Duration {
	return *cmp.Or(c.LatencyTarget, new(3700*time.Millisecond))
}

func (c *profileCommand) options() (bench.Options, error) {
	w, concurrency, err := bench.NamedWorkload(c.Workload)
	if err != nil {
		return bench.Options{}, err
	}
	w.InputTokens, w.OutputTokens = *cmp.Or(c.InputTokens, &w.InputTokens), *cmp.Or(c.OutputTokens, &w.OutputTokens)
	w.BestOf, w.Stream, w.Ongoing = *cmp.Or(c.BestOf, &w.BestOf), *cmp.Or(c.Stream, &w.Stream), c.Ongoing
	switch {
	case len(c.Concurrency) > 0 || len(c.Rate) > 0:
		concurrency = c.Concurrency
	case c.Auto:
		concurrency = []int{1}
	}
	o := bench.Options{
		URL: c.URL, Access: c.access(), Label: c.Label, Workload: w, ThinkTime: c.ThinkTime,
		Concurrency: concurrency, Rates: c.Rate, Auto: c.Auto, Samples: *cmp.Or(c.Samples, new(0)), Warmup: c.Warmup,
		RequestTimeout: c.RequestTimeout, LatencyTarget: c.latencyTarget(), Progress: os.Stderr,
	}
	if c.Conversations == "" {
		return o, nil
	}
	recorded, err := conversations.Read(c.Conversations)
	for _, conversation := range recorded {
		o.Conversations = append(o.Conversations, conversation.Instance)
	}
	return o, err
}
