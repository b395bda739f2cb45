package preflight

import (
	"strings"
	"testing"
)

func TestARecordOrTracesThatCannotWorkAreRefused(t *testing.T) {
	const keys = ", env_from: [{secretRef: {name: bucket}}]"
	for deploy, want := range map[string]string{
		"serve_args: [--record, /var/record]" + keys:                     "read-only",
		"env: {PENSTOCK_RECORD: /tmp/record}" + keys:                     "vanishes",
		"serve_args: [--record=gs://b/r]" + keys:                         "give s3://bucket/prefix",
		"serve_args: ['--record=s3://']" + keys:                          "deploy's --record",
		"serve_args: [--record=s3://b/r], service_account: models":       "without keys",
		"env: {PENSTOCK_RECORD: 's3://b/r'}":                             "without keys",
		"serve_args: [--record=s3://b/r, --record-share=10]" + keys:      "is 10: give a share",
		"serve_args: [--record=s3://b/r, --record-share=NaN]" + keys:     "give a share",
		"env: {PENSTOCK_RECORD_SHARE: 10%}" + keys:                       `is "10%"`,
		"serve_args: [--record-share=0.5]":                               "needs --record",
		"env: {OTEL_EXPORTER_OTLP_ENDPOINT: 'collector:4318'}":           "OTEL_EXPORTER_OTLP_ENDPOINT in deploy.env is not a URL",
		"env: {OTEL_EXPORTER_OTLP_HEADERS: 'a=b,Authorization=sesame'}":  "--from-literal=OTEL_EXPORTER_OTLP_HEADERS=",
		"env: {OTEL_EXPORTER_OTLP_TRACES_HEADERS: 'x-api-key = sesame'}": "has a secret",

		"serve_args: [--record=s3://b/r, --record-share=0.1]" + keys:                               "",
		"serve_args: [--record=s3://b/r], env: {AWS_REGION: eu-west-1}":                            "",
		"env: {PENSTOCK_RECORD: '$(BUCKET)/chat', PENSTOCK_RECORD_SHARE: 0}" + keys:                "",
		"serve_args: [--record-share=0.5]" + keys:                                                  "",
		"env: {OTEL_EXPORTER_OTLP_ENDPOINT: 'http://c:4318', OTEL_EXPORTER_OTLP_HEADERS: org=key}": "",
		"env: {OTEL_EXPORTER_OTLP_ENDPOINT: 'c:4317', OTEL_EXPORTER_OTLP_PROTOCOL: grpc}":          "",
		"env: {OTEL_EXPORTER_OTLP_HEADERS: 'api-key=$(KEY)'}" + keys:                               "",
	} {
		err := check(t, "deploy: {"+deploy+"}")
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame")) {
			t.Errorf("%q gave %v, want %q", deploy, err, want)
		}
	}
}
