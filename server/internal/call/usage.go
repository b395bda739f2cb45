package call

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/keys"
)

var (
	callerRequests     = prometheus.NewDesc("caller_requests_total", "A key's requests, by error code or OK.", []string{"caller", "code"}, nil)
	callerInputTokens  = prometheus.NewDesc("caller_input_tokens_total", "Tokens in a key's prompts, cached or not.", []string{"caller"}, nil)
	callerOutputTokens = prometheus.NewDesc("caller_output_tokens_total", "Tokens generated for a key.", []string{"caller"}, nil)
)

// UsageCollector has series for the keys in force and nobody else, so that strangers can add none.
func UsageCollector(ring *keys.Ring) prometheus.Collector {
	return prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		counter := func(series *prometheus.Desc, value int64, labels ...string) {
			metrics <- prometheus.MustNewConstMetric(series, prometheus.CounterValue, float64(value), labels...)
		}
		for key := range ring.All() {
			calls, input, output := key.Usage.Totals()
			calls[string(codeOK)] += 0 // a series that starts at zero shows its first increase
			for code, count := range calls {
				counter(callerRequests, count, key.Name, code)
			}
			counter(callerInputTokens, input, key.Name)
			counter(callerOutputTokens, output, key.Name)
		}
	})
}
