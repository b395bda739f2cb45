// Command penstockctl ships a submission to a Kubernetes cluster that runs KServe.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/alecthomas/kong"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/fleet/deploy"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/submission"
)

// version is set by the linker: see the Makefile.
var version = "devel"

type commandLine struct {
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Render   renderCommand   `cmd:"" help:"Print the manifests. It contacts nothing."`
	Ship     shipCommand     `cmd:"" help:"Quantize, upload, hold a candidate to the gates, and update the live service or a canary."`
	Promote  promoteCommand  `cmd:"" help:"Make the canary's version the live one, and remove the canary."`
	Status   statusCommand   `cmd:"" help:"Describe the live service, its route and its canary, and fail unless they are ready."`
	Rollback rollbackCommand `cmd:"" help:"Remove the canary or, if there is none, go back to the version that was shipped before."`
	Retire   retireCommand   `cmd:"" help:"Remove the services and canaries that users' votes show to be clearly worse than a service that stays."`
	Teardown teardownCommand `cmd:"" help:"Delete the service, its history, its route, its canary and the key that ship made. The stored models stay."`
}

func main() {
	cli.Main(kong.Must(&commandLine{},
		kong.Name("penstockctl"),
		kong.Description("Ships a penstock submission to a Kubernetes cluster that runs KServe."),
		kong.DefaultEnvars("PENSTOCK"),
		kong.BindTo(untilSignal(), (*context.Context)(nil)),
		kong.Vars{"version": "penstockctl " + version}), os.Args[1:])
}

func untilSignal() context.Context {
	ctx := cli.UntilSignal()
	context.AfterFunc(ctx, func() {
		fmt.Fprintln(os.Stderr, "Stopping. A second signal ends this at once, without cleaning up.")
	})
	return ctx
}

// clusterFlags say which namespace, in which cluster.
type clusterFlags struct {
	Kubeconfig string `placeholder:"FILE" help:"The kubeconfig (default: those in KUBECONFIG, then ~/.kube/config, then the pod's service account)."`
	Context    string `placeholder:"NAME" help:"The kubeconfig's context (default: its current one)."`
	Namespace  string `short:"n" placeholder:"NAME" help:"The namespace (default: deploy.namespace, then the context's)."`
}

func (f clusterFlags) kubeconfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.Kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.Context})
}

// namespace prefers the flag to what a submission says, and that to the context's.
func (f clusterFlags) namespace(submitted string) (string, error) {
	if namespace := cmp.Or(f.Namespace, submitted); namespace != "" {
		return namespace, nil
	}
	namespace, _, err := f.kubeconfig().Namespace()
	if err != nil && !clientcmd.IsEmptyConfig(err) {
		return "", fmt.Errorf("cannot read the kubeconfig's namespace: %w", err)
	}
	return cmp.Or(namespace, "default"), nil
}

func (f clusterFlags) config() (*rest.Config, error) {
	config, err := f.kubeconfig().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig names a cluster; give --kubeconfig or --context, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return config, nil
}

// serviceFlags say which service, in which cluster.
type serviceFlags struct {
	Submission string `arg:"" help:"The YAML or JSON file that describes the model."`

	clusterFlags
}

// reader is [preflight.Read] for a submission that is to be shipped, and [submission.ReadNames] for one that has been,
// so that a mistake in the file can't block a rollback.
type reader func(path string) (*submission.Submission, error)

func (f serviceFlags) service(read reader) (deploy.Service, error) {
	s, err := read(f.Submission)
	if err != nil {
		return deploy.Service{}, err
	}
	namespace, err := f.namespace(s.Deploy.Namespace)
	if err != nil {
		return deploy.Service{}, err
	}
	return deploy.NewService(s, namespace)
}

func (f serviceFlags) connect(read reader) (*deploy.Cluster, error) {
	service, err := f.service(read)
	if err != nil {
		return nil, err
	}
	config, err := f.config()
	if err != nil {
		return nil, err
	}
	return service.Connect(config)
}

type renderCommand struct{ serviceFlags }

func (c *renderCommand) Run(ctx context.Context) error {
	service, err := c.service(preflight.Read)
	if err != nil {
		return err
	}
	return service.Render(ctx, cli.Stdout)
}

type waitFlags struct {
	Timeout time.Duration `default:"30m" help:"Longest wait for the candidate's pod, and for the live pods; 0 is no limit."`
}

func (f waitFlags) Validate() error { return cli.CheckTimeout("--timeout", f.Timeout) }

func (f waitFlags) options() deploy.Options {
	return deploy.Options{Out: cli.Stdout, Progress: os.Stderr, Timeout: f.Timeout}
}

type shipCommand struct {
	serviceFlags
	waitFlags

	Canary       deploy.Percent `placeholder:"PERCENT" help:"Keep the live version, and send this one 1 to 99 percent of the traffic. It needs deploy.gateway."`
	CandidateURL string         `name:"candidate-url" placeholder:"URL" help:"Where this machine reaches the candidate, such as a port-forward (default: the URL in its status)."`
	APIKey       cli.APIKey     `name:"api-key" placeholder:"KEY" help:"The service's API key (default: read from its Secret, or made up for a new service)."`
	JudgeAPIKey  cli.APIKey     `name:"judge-api-key" placeholder:"KEY" help:"The API key of the server at gates.judge."`
	TLSCA        string         `name:"tls-ca" placeholder:"FILE.pem" help:"Certificates to trust for the candidate and the judge, in place of the system's."`
}

func (c *shipCommand) Validate() error {
	if c.CandidateURL != "" && !isHTTP(c.CandidateURL) {
		return errors.New("--candidate-url: must be an address such as http://127.0.0.1:8080")
	}
	return c.waitFlags.Validate()
}

func (c *shipCommand) Run(ctx context.Context) error {
	cluster, err := c.connect(preflight.Read)
	if err != nil {
		return err
	}
	o := c.options()
	o.Canary, o.CandidateURL, o.CAFile = c.Canary, c.CandidateURL, c.TLSCA
	o.APIKey, o.JudgeAPIKey = string(c.APIKey), string(c.JudgeAPIKey)
	return cluster.Ship(ctx, o)
}

type promoteCommand struct {
	serviceFlags
	waitFlags
}

func (c *promoteCommand) Run(ctx context.Context) error {
	cluster, err := c.connect(submission.ReadNames)
	if err != nil {
		return err
	}
	return cluster.Promote(ctx, c.options())
}

type statusCommand struct{ serviceFlags }

func (c *statusCommand) Run(ctx context.Context) error {
	cluster, err := c.connect(submission.ReadNames)
	if err != nil {
		return err
	}
	return cluster.Status(ctx, cli.Stdout)
}

type rollbackCommand struct {
	serviceFlags
	waitFlags
}

func (c *rollbackCommand) Run(ctx context.Context) error {
	cluster, err := c.connect(submission.ReadNames)
	if err != nil {
		return err
	}
	return cluster.Rollback(ctx, c.options())
}

type teardownCommand struct{ serviceFlags }

func (c *teardownCommand) Run(ctx context.Context) error {
	cluster, err := c.connect(submission.ReadNames)
	if err != nil {
		return err
	}
	return cluster.Teardown(ctx, cli.Stdout)
}
