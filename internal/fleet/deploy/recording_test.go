package deploy

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestOnlyTheCandidateRecordsNothing(t *testing.T) {
	s, err := NewService(readSubmission(t, shippable+"  serve_args: [--record=s3://b/r, --record-share=0.5]\n  env: {AWS_REGION: a}"), "models")
	testutil.NoError(t, err)
	models, err := s.artifacts()
	testutil.NoError(t, err)
	for role, want := range map[string]float64{live: 0.5, candidate: 0} {
		r, err := s.release(role, models)
		testutil.NoError(t, err)
		pod, podErr := containerOf(r.service)
		flags, _, err := cli.ParseServe(pod.Args[1:])
		testutil.NoError(t, podErr, err)
		testutil.Equal(t, *flags.RecordShare, want)
	}
}
