package main

import (
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/cli"
)

// clientFlags are what a client may need beside a server's URL.
type clientFlags struct {
	Model  string     `placeholder:"NAME" help:"The model to call, unless the URL names one (default: the server's first)."`
	APIKey cli.APIKey `name:"api-key" placeholder:"KEY" help:"Sent as a bearer token."`
	TLSCA  string     `name:"tls-ca" placeholder:"FILE.pem" help:"Certificates to trust for https:// and grpcs://, in place of the system's."`
}

func (f clientFlags) access() bench.Access {
	return bench.Access{Model: f.Model, APIKey: string(f.APIKey), CAFile: f.TLSCA}
}

// printJSON prints a command's report for --json.
func printJSON(report any) error {
	text, err := textfile.MarshalReport(report)
	if err == nil {
		fmt.Fprintf(cli.Stdout, "%s\n", text)
	}
	return err
}
