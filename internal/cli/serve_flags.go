package cli

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

// ServeFlags are those of `penstock serve`. They are here so that penstockctl can check a pod's.
type ServeFlags struct {
	Model string `arg:"" optional:"" help:"${model} A submission may name it instead."`

	Name     []string `placeholder:"NAME" help:"The model's name in requests; repeat it for aliases (default: the hub name, or the folder's)."`
	Host     string   `default:"127.0.0.1" help:"Address to listen on; 0.0.0.0 accepts other machines, and needs --api-key, --api-keys or --no-auth."`
	HTTPPort uint16   `name:"http-port" aliases:"http_port" default:"8080" help:"HTTP port; 0 picks a free one."`
	GRPCPort uint16   `name:"grpc-port" aliases:"grpc_port" default:"8081" help:"gRPC port; 0 picks a free one."`

	kserveFlags
	accessFlags
	ModelFlags

	KVPages       Count `name:"kv-pages" placeholder:"N" help:"Pages in the KV cache (default: sized from free memory)."`
	PageSize      Count `default:"32" help:"Tokens in a page."`
	NoPrefixCache bool  `help:"Do not keep finished requests' pages for later ones."`
	MaxContext    Count `placeholder:"N" help:"Most tokens of prompt plus output (default: the model's, or what the pages hold)."`

	MaxBatchTokens Count `placeholder:"N" help:"Most tokens in a step (default: 512, or 8192 on a GPU)."`
	PrefillBatch   Count `placeholder:"N" help:"Most prompts in a step (default: as --decode-batch)."`
	DecodeBatch    Count `placeholder:"N" help:"Most sequences in a step (default: 256, or 1024 on a GPU)."`

	MaxQueue      Count         `default:"8192" help:"Most requests that may wait."`
	QueueTimeout  time.Duration `default:"2m" help:"Longest wait in the queue; 0 is no limit."`
	DrainTimeout  time.Duration `default:"30s" help:"How long accepted requests may take to finish at shutdown; 0 is no limit."`
	StallTimeout  time.Duration `default:"2m" help:"Longest step, or pause in other work on a request, before the server counts as failed; 0 is no limit."`
	ClientTimeout time.Duration `default:"30s" help:"How long a client may take no data, or take over its headers or 64 KiB of a body."`
	RequestMemory Count         `placeholder:"MIB" help:"MiB of memory for all open requests, their replies and their connections (default: 1024, or less in a small container; at least 256)."`

	Record      string   `placeholder:"DIR|s3://…" help:"Keep inputs, candidates and feedback as JSONL in this folder or bucket."`
	RecordShare *float64 `placeholder:"X" help:"Share of the calls that --record keeps, from 0 to 1 (default: 1)."`

	PprofPort     *uint16 `name:"pprof-port" placeholder:"PORT" help:"Serve Go's profiles on this loopback port; 0 picks a free one."`
	RandomWeights bool    `help:"For benchmarks: make up the weights, so that only config.json is needed."`
	NoSelfTest    bool    `hidden:"" env:"-"` // for the GPU bundle, which reports on the kernels itself
	LogFormat     string  `default:"text" enum:"text,json" help:"Format of the log on stderr: text or json."`
}

// Validate is called by kong.
func (c *ServeFlags) Validate() error {
	for i, name := range c.Name {
		if c.Name[i] = strings.TrimSpace(name); c.Name[i] == "" { // as in "main, alias"
			return errors.New("--name: must not be empty")
		}
	}
	if c.Host == "" { // which would listen on every address
		return errors.New("--host: must not be empty; 0.0.0.0 accepts other machines")
	}
	if c.NoSelfTest && !c.RandomWeights {
		return errors.New("--no-self-test: only with --random-weights, since a wrong kernel would spoil real replies")
	}
	if c.ClientTimeout <= 0 {
		return errors.New("--client-timeout: must be positive")
	}
	return errors.Join(c.Check(cmp.Or(c.Model, c.ModelDir)), CheckTimeout("--queue-timeout", c.QueueTimeout),
		CheckTimeout("--drain-timeout", c.DrainTimeout), CheckTimeout("--stall-timeout", c.StallTimeout))
}

// accessFlags say who may call a server.
type accessFlags struct {
	APIKey     APIKey   `name:"api-key" guard:"" placeholder:"KEY" help:"A bearer token that every route and RPC then needs, except the probes, /metrics, /playground and /openapi.json."`
	APIKeys    KeyFile  `name:"api-keys" guard:"" placeholder:"FILE" help:"A YAML list of {name, key or key_sha256, weight, admin}, read again when it changes."`
	NoAuth     bool     `help:"Let a server without a key listen beyond loopback, open to all who can reach it."`
	CORSOrigin []Origin `name:"cors-origin" placeholder:"ORIGIN" help:"Let web pages from here call the server, such as https://chat.example.com; * allows any. Repeatable."`
	TLSCert    PEMFile  `name:"tls-cert" and:"tls" placeholder:"FILE" help:"A PEM certificate chain: both ports then speak only TLS."`
	TLSKey     PEMFile  `name:"tls-key" and:"tls" placeholder:"FILE" help:"The certificate's PEM private key."`
}

// HasKeys is true of a server that callers need a key for.
func (f accessFlags) HasKeys() bool { return f.APIKey != "" || f.APIKeys != "" }

// kserveFlags are the arguments that KServe's runtimes give a container, beside --http_port and --grpc_port.
type kserveFlags struct {
	ModelName string `name:"model_name" placeholder:"NAME" help:"KServe's spelling of --name; it becomes the main name."`
	ModelDir  string `name:"model_dir" placeholder:"FOLDER" help:"KServe's spelling of MODEL, used when neither MODEL nor a submission names one."`
}

// ParseServe reads what follows `penstock serve` as that command does, but without variables. It
// also gives the flags that were set, each in its main spelling, such as "--http-port".
func ParseServe(args []string) (flags *ServeFlags, given []string, err error) {
	flags = &ServeFlags{}
	command, err := kong.Must(flags, kong.NoDefaultHelp(), kong.Vars{"model": "", "tune": "auto"}).Parse(args)
	if err != nil {
		return nil, nil, withHint(err)
	}
	for _, step := range command.Path {
		if step.Flag != nil {
			given = append(given, "--"+step.Flag.Name)
		}
	}
	return flags, given, nil
}
