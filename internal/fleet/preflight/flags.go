package preflight

import (
	"errors"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/submission"
)

// The ports of a pod.
const (
	HTTPPort = 8080
	GRPCPort = 8081
)

// reservedFlags would break the probes or the checks, or serve something that was not stored.
var reservedFlags = []struct {
	remedy string
	flags  []string
}{
	{"use the submission's name and aliases", []string{"--name", "--model_name"}},
	{"name the models in the submission", []string{"--submission", "--model_dir", "--reward-model"}},
	{"KServe needs the address as it is", []string{"--host", "--http-port", "--grpc-port"}},
	{"the probes speak plain HTTP, so end TLS at the gateway", []string{"--tls-cert", "--tls-key"}},
	{"write `no_auth: true` under deploy", []string{"--no-auth"}},
}

// ServeFlags reads serve_args with the parser of `penstock serve`, and lists the flags that they set.
func ServeFlags(d submission.Deploy) (flags *cli.ServeFlags, given []string, err error) {
	args := []string{"--submission=-"}
	for _, arg := range d.ServeArgs {
		args = append(args, string(arg))
	}
	if flags, given, err = cli.ParseServe(args); err != nil {
		return nil, nil, fmt.Errorf("deploy.serve_args: %w", err)
	}
	given = given[1:]
	for _, reserved := range reservedFlags {
		for _, flag := range reserved.flags {
			if slices.Contains(given, flag) {
				return nil, nil, fmt.Errorf("deploy.serve_args may not set %s: %s", flag, reserved.remedy)
			}
		}
	}
	switch port := flags.PprofPort; {
	case flags.Model != "":
		err = fmt.Errorf("deploy.serve_args has %q, which is neither a --flag nor its value, and would be served in place of the model: "+
			"remove it, or write --flag=VALUE", flags.Model)
	case flags.DrainTimeout == 0:
		err = errors.New("deploy.serve_args has a --drain-timeout of 0: give a positive time such as 60s, which the pod's grace period can outlast")
	case port != nil && (*port == HTTPPort || *port == GRPCPort):
		err = fmt.Errorf("deploy.serve_args has --pprof-port %d, on which the pod serves: give another, such as 6060", *port)
	}
	return flags, given, err
}

// checkVariable refuses a variable whose flag is reserved, or is set by penstockctl.
func checkVariable(name string) error {
	remedy := map[string]string{
		"STORAGE_URI":     "use deploy.storage",
		"PENSTOCK_DEVICE": "put --device in deploy.serve_args", "PENSTOCK_DRAIN_TIMEOUT": "put --drain-timeout in deploy.serve_args",
	}[name]
	for _, reserved := range reservedFlags {
		if slices.ContainsFunc(reserved.flags, func(flag string) bool { return variableOf(flag) == name }) {
			remedy = reserved.remedy
		}
	}
	if remedy != "" {
		return fmt.Errorf("deploy.env may not set %s: %s", name, remedy)
	}
	return nil
}
