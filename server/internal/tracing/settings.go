package tracing

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

const grpcProtocol = "grpc"

// setting is an environment variable. An empty one counts as unset.
type setting struct{ name, value string }

// firstSet gives the first of the variables that has a value.
func firstSet(names ...string) setting {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return setting{name, value}
		}
	}
	return setting{}
}

func (s setting) is(word string) bool { return strings.EqualFold(s.value, word) }

func (s setting) mustBe(words ...string) error {
	if s.value == "" || slices.ContainsFunc(words, s.is) {
		return nil
	}
	return fmt.Errorf("%s is %.100q, and must be one of %s", s.name, s.value, strings.Join(words, ", "))
}

// settings are the variables that the SDK leaves to us, or whose faults it would pass over. It reads the others itself.
type settings struct{ disabled, exporter, endpoint, protocol, sampler, ratio setting }

func readSettings() settings {
	return settings{
		disabled: firstSet("OTEL_SDK_DISABLED"),
		exporter: firstSet("OTEL_TRACES_EXPORTER"),
		endpoint: firstSet("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"),
		protocol: firstSet("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"),
		sampler:  firstSet("OTEL_TRACES_SAMPLER"),
		ratio:    firstSet("OTEL_TRACES_SAMPLER_ARG"),
	}
}

func (s settings) wanted() bool {
	return !s.disabled.is("true") && !s.exporter.is("none") && (s.endpoint.value != "" || s.exporter.value != "")
}

func (s settings) check() error {
	return cmp.Or(
		s.disabled.mustBe("true", "false"),
		s.exporter.mustBe("otlp", "none"),
		s.protocol.mustBe("http/protobuf", grpcProtocol),
		s.sampler.mustBe("always_on", "always_off", "traceidratio", "parentbased_always_on", "parentbased_always_off", "parentbased_traceidratio"),
		s.checkRatio(), s.checkEndpoint(),
	)
}

func (s settings) checkRatio() error {
	if s.ratio.value == "" || !strings.HasSuffix(strings.ToLower(s.sampler.value), "ratio") {
		return nil
	}
	if ratio, err := strconv.ParseFloat(s.ratio.value, 64); err == nil && ratio >= 0 && ratio <= 1 {
		return nil
	}
	return fmt.Errorf("%s is %.100q, and must be a number from 0 to 1", s.ratio.name, s.ratio.value)
}

// checkEndpoint does not quote the URL, which may hold a secret. gRPC has other forms of address too.
func (s settings) checkEndpoint() error {
	u, err := url.Parse(s.endpoint.value)
	if s.endpoint.value == "" || err == nil && (s.protocol.is(grpcProtocol) || u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")) {
		return nil
	}
	return fmt.Errorf("%s must be a URL that starts with http:// or https://", s.endpoint.name)
}
