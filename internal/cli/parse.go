package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/internal/base/spelling"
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

// vLLMFlags say what to write in place of vLLM's usual flags. A hint that names one of our flags
// is given only by the commands that have that one.
var vLLMFlags = map[string]string{
	"--port":                     "use --http-port",
	"--served-model-name":        "use --name",
	"--model":                    "give the model without a flag, after the command, or name it in a --submission",
	"--revision":                 "write the model as org/name@revision, here or in a --submission",
	"--max-model-len":            "use --max-context",
	"--max-num-seqs":             "use --decode-batch",
	"--max-num-batched-tokens":   "use --max-batch-tokens",
	"--block-size":               "use --page-size",
	"--num-gpu-blocks-override":  "use --kv-pages",
	"--gpu-memory-utilization":   "the KV cache takes the memory that is free; to leave some, use --kv-pages",
	"--kv-cache-memory-bytes":    "use --kv-pages",
	"--kv-cache-dtype":           "use --kv-dtype",
	"--quantization":             "use --quantize, or nothing for a model that is stored quantized",
	"-q":                         "use --quantize, or nothing for a model that is stored quantized",
	"--dtype":                    "leave it out: weights keep their stored type, unless you use --quantize",
	"--load-format":              "leave it out: safetensors are read; for dummy, use --random-weights",
	"--data-parallel-size":       "for a replica on each GPU, use --device cuda:0,1 or cuda:all",
	"--tensor-parallel-size":     "a model must fit one GPU; for a replica on each, use --device cuda:0,1 or cuda:all",
	"--pipeline-parallel-size":   "a model must fit one GPU; for a replica on each, use --device cuda:0,1 or cuda:all",
	"--enable-prefix-caching":    "leave it out: the cache is on, unless you use --no-prefix-cache",
	"--no-enable-prefix-caching": "use --no-prefix-cache",
	"--enable-chunked-prefill":   "leave it out: prompts always go in chunks, of --max-batch-tokens",
	"--allowed-origins":          "use --cors-origin, once for each origin",
	"--ssl-certfile":             "use --tls-cert",
	"--ssl-keyfile":              "use --tls-key",

	"--override-generation-config": "put the values under generation_params in a --submission",
	"--seed":                       "put it under generation_params in a --submission",

	"--chat-template": "save it in the model's folder, as chat_template.jinja",
	"--download-dir":  "set HF_HUB_CACHE",
	"--hf-token":      "set HF_TOKEN",

	"--trust-remote-code": notNeeded, "--enforce-eager": notNeeded, "--swap-space": notNeeded, "--reasoning-parser": notNeeded,
	"--disable-log-requests": notNeeded, "--disable-log-stats": notNeeded,
}

const notNeeded = "leave it out, since there is nothing here for it to set"

var (
	unknownWord = regexp.MustCompile(`^(unknown flag|unexpected argument) (\S+?)(, did you mean .*)?$`)
	flagName    = regexp.MustCompile(`--[a-z-]+`)
)

// withHint replaces kong's suggestion for an unknown flag or command with a better one. For --port, kong would suggest
// --host.
func withHint(err error) error {
	parseErr, ok := errors.AsType[*kong.ParseError](err)
	match := unknownWord.FindStringSubmatch(err.Error())
	if !ok || match == nil {
		return err
	}
	var known []string
	for _, flag := range parseErr.Context.Flags() {
		if !flag.Hidden {
			known = append(known, "--"+flag.Name)
		}
	}
	if parseErr.Context.Selected() == nil {
		for _, command := range parseErr.Context.Model.Children {
			known = append(known, command.Name)
		}
	}
	return fmt.Errorf("%s %s%s", match[1], match[2], hint(match[2], known))
}

func hint(word string, known []string) string {
	word = strings.ReplaceAll(word, "_", "-")
	remedy, isVLLMs := vLLMFlags[word]
	if ours := flagName.FindString(remedy); isVLLMs && (ours == "" || slices.Contains(known, ours)) {
		return ": " + remedy
	}
	near := spelling.Nearest(word, known)
	if i := slices.IndexFunc(known, func(name string) bool { return strings.HasPrefix(name, word) }); near == "" && i >= 0 && len(word) > 4 {
		near = known[i]
	}
	if near == "" {
		return ""
	}
	return ": did you mean " + near + "?"
}
