package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// parse reads the arguments and the flags' variables. An empty variable, which is how deployment
// files often spell "unset", leaves its flag at the default, unless the flag has the tag "guard".
func parse(parser *kong.Kong, args []string) (*kong.Context, error) {
	var empty, keys []string
	for _, setting := range os.Environ() {
		switch name, value, _ := strings.Cut(setting, "="); {
		case !strings.HasPrefix(name, "PENSTOCK_"):
		case value == "":
			empty = append(empty, name)
			_ = os.Unsetenv(name) // it never fails on Unix
		case strings.HasSuffix(name, "_KEY"):
			keys = append(keys, name+"="+strconv.Quote(value), name)
		}
	}
	// Kong lets a flag override an invalid variable only if it has a resolver, so it gets an empty one. Kubernetes
	// sets such a variable, PENSTOCK_HTTP_PORT, for a Service named penstock-http.
	_ = kong.Resolvers(kong.ResolverFunc(func(*kong.Context, *kong.Path, *kong.Flag) (any, error) { return nil, nil })).Apply(parser)
	command, err := parser.Parse(args)
	if err != nil { // kong quotes an invalid variable's value, which must not show a key
		return nil, errors.New(strings.NewReplacer(keys...).Replace(withHint(err).Error()))
	}
	for _, flag := range command.Flags() {
		if flag.Tag.Has("guard") && !flag.Set && slices.Contains(empty, flag.Envs[0]) {
			return nil, fmt.Errorf("%s is empty, which would let everyone in: give it a value, or unset it", flag.Envs[0])
		}
	}
	return command, nil
}
