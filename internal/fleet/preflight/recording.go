package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

// A server that can't write its record, or send its traces, logs that and goes on. The gates would pass it, so what
// can't work is refused here.

const recordVariable, shareVariable = "PENSTOCK_RECORD", "PENSTOCK_RECORD_SHARE"

// ErrNoBucketKeys is the fault of a submission that [NeedsBucketKeys], and whose env_from doesn't give them.
var ErrNoBucketKeys = errors.New("the pods would record to a bucket without keys, since KServe gives those of deploy.service_account only to the container " +
	"that fetches the weights: add `env_from: [{secretRef: {name: NAME}}]` to deploy, for a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. " +
	"If the pods have an IAM role, set AWS_REGION in deploy.env")

// IsBucketSetting is true of a variable which shows that the serving container was set up for a bucket.
func IsBucketSetting(name string) bool { return strings.HasPrefix(name, "AWS_") }

// variable gives an entry of env, which has no name if there is none.
func variable(d submission.Deploy, name string) submission.EnvVar {
	if i := slices.IndexFunc(d.Env, func(v submission.EnvVar) bool { return v.Name == name }); i >= 0 {
		return d.Env[i]
	}
	return submission.EnvVar{}
}

// isPlain is false of a value that only the kubelet will know.
func isPlain(v submission.EnvVar) bool {
	return v.ValueFrom == nil && !strings.Contains(string(v.Value), "$(")
}

// Records is true if serve_args or env turn recording on.
func Records(d submission.Deploy) bool {
	return recordLocation(d) != "" || !isPlain(variable(d, recordVariable))
}

// recordLocation is empty if it is not set, or can't be seen from here.
func recordLocation(d submission.Deploy) string {
	if flags, _, err := ServeFlags(d); err == nil && flags.Record != "" {
		return flags.Record
	}
	if v := variable(d, recordVariable); isPlain(v) {
		return string(v.Value)
	}
	return ""
}

// NeedsBucketKeys is true if the pods record, and env says nothing of the bucket's keys.
func NeedsBucketKeys(d submission.Deploy) bool {
	return Records(d) && !slices.ContainsFunc(d.Env, func(v submission.EnvVar) bool { return IsBucketSetting(v.Name) })
}

func checkRecord(d submission.Deploy) error {
	const key = "deploy's --record or " + recordVariable
	if location := recordLocation(d); location != "" {
		if !store.IsBucket(location) {
			return fmt.Errorf("%s is %q: give s3://bucket/prefix, since a pod's disk is read-only but for /tmp, which vanishes with the pod", key, location)
		}
		if err := record.CheckLocation(location); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	if NeedsBucketKeys(d) && len(d.EnvFrom) == 0 {
		return ErrNoBucketKeys
	}
	return checkRecordShare(d)
}

func checkRecordShare(d submission.Deploy) error {
	const key = "deploy's --record-share or " + shareVariable
	flags, _, err := ServeFlags(d)
	if err != nil {
		return err
	}
	share := flags.RecordShare
	if v := variable(d, shareVariable); share == nil && v.Value != "" && isPlain(v) {
		number, err := strconv.ParseFloat(string(v.Value), 64)
		if err != nil {
			return fmt.Errorf("%s is %q: give a share from 0 to 1", key, v.Value)
		}
		share = &number
	}
	switch {
	case share == nil:
	case !(*share >= 0 && *share <= 1):
		return fmt.Errorf("%s is %v: give a share from 0 to 1", key, *share)
	case !Records(d) && len(d.EnvFrom) == 0:
		return fmt.Errorf("%s needs --record s3://bucket/prefix, which says where to keep the calls", key)
	}
	return nil
}

// checkCollector leaves an address for gRPC alone, since that has other forms too.
func checkCollector(d submission.Deploy) error {
	either := func(name string) submission.EnvVar {
		return variable(d, cmp.Or(variable(d, "OTEL_EXPORTER_OTLP_TRACES_"+name).Name, "OTEL_EXPORTER_OTLP_"+name))
	}
	if endpoint := either("ENDPOINT"); isPlain(endpoint) && !strings.EqualFold(string(either("PROTOCOL").Value), "grpc") {
		return checkURL(endpoint.Name+" in deploy.env", string(endpoint.Value))
	}
	return nil
}
