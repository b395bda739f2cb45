package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/penstock-llm/penstock/bench"
)

// clientFlags are what a client may need beside a server's URL.
type clientFlags struct {
	Model  string `placeholder:"NAME" help:"The model to call, unless the URL names one (default: the server's first)."`
	APIKey apiKey `name:"api-key" placeholder:"KEY" help:"Sent as a bearer token."`
	TLSCA  string `name:"tls-ca" placeholder:"FILE.pem" help:"Certificates to trust for https:// and grpcs://, in place of the system's."`
}

func (f clientFlags) access() bench.Access {
	return bench.Access{Model: f.Model, APIKey: string(f.APIKey), CAFile: f.TLSCA}
}

type checkCommand struct {
	URL string `arg:"" help:"${server_url}"`

	Requests       int           `default:"5" help:"Requests to send, one at a time."`
	OutputTokens   int           `default:"16" help:"The most tokens in a reply."`
	RequestTimeout time.Duration `default:"2m" help:"A slower request counts as failed; 0 is no limit."`
	clientFlags
}

func (c *checkCommand) Run() error {
	sent := 0
	level, err := bench.Check(context.Background(), bench.CheckOptions{
		URL: c.URL, Access: c.access(), RequestTimeout: c.RequestTimeout, Requests: c.Requests, OutputTokens: c.OutputTokens,
		OnRequest: func(latency time.Duration, err error) {
			if sent++; err != nil {
				fmt.Fprintf(os.Stderr, "request %d failed with %v\n", sent, err)
			} else {
				fmt.Fprintf(os.Stderr, "request %d took %.5f s\n", sent, latency.Seconds())
			}
		},
	})
	if level.Samples > 0 {
		fmt.Printf("%d of %d requests succeeded\n", level.Samples-level.Errors, level.Samples)
	}
	if l := level.Latency; l != nil {
		fmt.Printf("p5    %.5f s\np50   %.5f s\np90   %.5f s\np99   %.5f s\nmean  %.5f s\n", l.P5, l.P50, l.P90, l.P99, l.Mean)
	}
	return err
}
