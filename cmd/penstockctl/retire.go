package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/cli/terminal"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/fleet/deploy"
)

type retireCommand struct {
	Votes    string `required:"" placeholder:"FILE" help:"The votes, as penstock export --as votes writes them; - is the standard input."`
	MinVotes int    `default:"100" help:"The votes that an arm needs before it is removed, or is the reason why another is."`
	Yes      bool   `short:"y" help:"Remove without asking. Without it or a terminal, the plan is only shown."`

	clusterFlags

	URL    map[string]string `name:"url" placeholder:"NAME=URL" help:"Where this machine reaches an InferenceService, such as a port-forward; repeatable (default: the URL in its status)."`
	APIKey cli.APIKey        `name:"api-key" placeholder:"KEY" help:"The API key of the services whose own can't be read from a Secret."`
	TLSCA  string            `name:"tls-ca" placeholder:"FILE.pem" help:"Certificates to trust for the services, in place of the system's."`
}

func (c *retireCommand) Validate() error {
	for _, address := range c.URL {
		if !isHTTP(address) {
			return errors.New("--url: must be a name and an address, such as chat=http://127.0.0.1:8080")
		}
	}
	if c.MinVotes < 1 {
		return errors.New("--min-votes: must be at least 1")
	}
	return nil
}

func isHTTP(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

func (c *retireCommand) Run(ctx context.Context) error {
	ratings, err := rate(c.Votes)
	if err != nil {
		return err
	}
	namespace, err := c.namespace("")
	if err != nil {
		return err
	}
	config, err := c.config()
	if err != nil {
		return err
	}
	return deploy.Retire(ctx, config, namespace, deploy.RetireOptions{
		Out: cli.Stdout, Ratings: ratings, MinVotes: c.MinVotes, URLs: c.URL, APIKey: string(c.APIKey), CAFile: c.TLSCA,
		Confirm: func() bool { return c.Yes || terminal.Is(os.Stdin) && ask(ctx, os.Stdin, "Go ahead?") },
	})
}

// rate says why some arms have no rating, and fails if none has one.
func rate(path string) (*votes.Ratings, error) {
	tally, err := votes.ReadFile(path)
	if err != nil {
		return nil, err
	}
	ratings, err := tally.Rate()
	if err != nil {
		return nil, err
	}
	const mostNotes = 10
	for _, note := range ratings.Notes[:min(len(ratings.Notes), mostNotes)] {
		fmt.Fprintln(os.Stderr, "note:", note)
	}
	if more := len(ratings.Notes) - mostNotes; more > 0 {
		fmt.Fprintf(os.Stderr, "note: `penstock rank` has %d more such notes\n", more)
	}
	switch {
	case len(ratings.Models) == 0:
		return nil, errors.New("no rating follows from these votes, so nothing is retired; collect more")
	case !slices.ContainsFunc(ratings.Models, func(r votes.Rating) bool { _, ok := votes.ParseArm(r.Name); return ok }):
		return nil, fmt.Errorf("the votes have names such as %.80q, which don't say what version was voted on; "+
			"name each as SERVICE/VARIANT@VERSION, as `penstock export --as votes` does", ratings.Models[0].Name)
	}
	return ratings, nil
}

// ask is true only if the answer is yes.
func ask(ctx context.Context, keyboard io.Reader, question string) bool {
	fmt.Fprint(os.Stderr, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read of the terminal can't be interrupted
		line, _ := bufio.NewReader(keyboard).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
