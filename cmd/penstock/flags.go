package main

import (
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/kernels"
)

// count is a flag that cannot be negative.
type count int

func (c count) Validate() error {
	if c < 0 {
		return fmt.Errorf("must not be negative, but is %d", c)
	}
	return nil
}

// deviceFlags say where and how a model runs.
type deviceFlags struct {
	Device   device             `default:"auto" help:"Where to run: auto (a GPU if there is one), cpu, cuda or cuda:N; cuda:0,1 or cuda:all serves a replica on each."`
	Threads  count              `placeholder:"N" help:"CPU threads (default: every core)."`
	Quantize submission.Profile `placeholder:"PROFILE" help:"Convert the weights as they load: none (the default), int8, fp8 or int4."`
	KVDType  string             `name:"kv-dtype" default:"auto" enum:"auto,fp8" help:"The KV cache's type: auto (16 bits), or fp8 for twice the pages."`

	Activations kernels.Arithmetic `default:"auto" placeholder:"TYPE" help:"What a GPU multiplies quantized weights in: auto (the default: by card, profile and rows), bf16, int8 or fp8."`
}

// clientFlags are what a client may need beside a server's URL.
type clientFlags struct {
	Model  string     `placeholder:"NAME" help:"The model to call, unless the URL names one (default: the server's first)."`
	APIKey cli.APIKey `name:"api-key" placeholder:"KEY" help:"Sent as a bearer token."`
	TLSCA  string     `name:"tls-ca" placeholder:"FILE.pem" help:"Certificates to trust for https:// and grpcs://, in place of the system's."`
}

func (f clientFlags) access() bench.Access {
	return bench.Access{Model: f.Model, APIKey: string(f.APIKey), CAFile: f.TLSCA}
}
