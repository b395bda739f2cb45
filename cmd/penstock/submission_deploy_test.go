package main

import (
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestServeAndGenerateCheckDeployAndGates(t *testing.T) {
	t.Parallel()
	for keys, want := range map[string]string{
		"deploy: {storage: nonsense}":                  "deploy.storage",
		"deploy: {min_replicas: 3, max_replicas: 2}":   "max_replicas",
		"deploy: {serve_args: [--kv-dtyp, fp8]}":       "--kv-dtype",
		"gates: {min_pass_rate: 7}":                    "gates.min_pass_rate",
		"gates: {judge: 'http://j', conversations: c}": "needs gates.min_pass_rate",
	} {
		file := testutil.TempFile(t, "file", "model: ./absent\n"+keys)
		for _, command := range []string{"serve", "generate"} {
			if r := run(t, penstock(t, command, "--submission", file)); r.status != 1 || !strings.Contains(r.stderr, want) {
				t.Errorf("%s with %s: want a failure with %q, got %+v", command, keys, want, r)
			}
		}
	}
}
