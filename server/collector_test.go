package server

import (
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// collector receives OTLP on loopback.
type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	// answer, unless nil, may delay or refuse each export.
	answer func(context.Context) error

	mu      sync.Mutex
	raw     []byte
	spans   []span
	tenant  string // the last export's header
	exports int
}

// span has its resource's attributes too.
type span struct {
	*tracepb.Span
	attrs obj
}

func (s span) parent() string {
	return hex.EncodeToString(s.GetTraceId()) + "-" + hex.EncodeToString(s.GetParentSpanId())
}
func (s span) id() string {
	return hex.EncodeToString(s.GetTraceId()) + "-" + hex.EncodeToString(s.GetSpanId())
}
func (s span) failed() bool { return s.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR }

func eachOTLP(t *testing.T, test func(t *testing.T, protocol string)) {
	t.Run("http", func(t *testing.T) { test(t, "http/protobuf") })
	t.Run("grpc", func(t *testing.T) { test(t, "grpc") })
}

// start leaves no OTEL_* variable set but those that lead to the collector. It gives a function that stops it.
func (c *collector) start(t *testing.T, protocol string) (stop func()) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	var address net.Addr
	if protocol == "grpc" {
		listener, s := loopback{}.listen(), grpc.NewServer()
		collectorpb.RegisterTraceServiceServer(s, c)
		go func() { _ = s.Serve(listener) }()
		address, stop = listener.Addr(), s.Stop
	} else {
		s := httptest.NewServer(c)
		address, stop = s.Listener.Addr(), s.Close
	}
	t.Cleanup(stop)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+address.String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	return stop
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if r.URL.Path != "/v1/traces" {
		http.NotFound(w, r)
	} else if err = cmp.Or(err, c.take(r.Context(), body, r.Header.Get("Tenant"))); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (c *collector) Export(ctx context.Context, r *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	tenant := strings.Join(metadata.ValueFromIncomingContext(ctx, "tenant"), ",")
	return &collectorpb.ExportTraceServiceResponse{}, c.take(ctx, testutil.Must(proto.Marshal(r)), tenant)
}

func (c *collector) take(ctx context.Context, body []byte, tenant string) error {
	var request collectorpb.ExportTraceServiceRequest
	if err := proto.Unmarshal(body, &request); err != nil {
		return err
	}
	c.mu.Lock()
	c.raw, c.tenant, c.exports = append(c.raw, body...), tenant, c.exports+1
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, s := range scope.GetSpans() {
				c.spans = append(c.spans, span{s, with(attributes(resource.GetResource().GetAttributes()), attributes(s.GetAttributes()))})
			}
		}
	}
	c.mu.Unlock()
	if c.answer != nil {
		return c.answer(ctx)
	}
	return nil
}

func attributes(list []*commonpb.KeyValue) obj {
	all := obj{}
	for _, pair := range list {
		switch v := pair.GetValue().GetValue().(type) {
		case *commonpb.AnyValue_IntValue:
			all[pair.GetKey()] = int(v.IntValue)
		case *commonpb.AnyValue_DoubleValue:
			all[pair.GetKey()] = v.DoubleValue
		case *commonpb.AnyValue_BoolValue:
			all[pair.GetKey()] = v.BoolValue
		case *commonpb.AnyValue_ArrayValue:
			var words []string
			for _, word := range v.ArrayValue.GetValues() {
				words = append(words, word.GetStringValue())
			}
			all[pair.GetKey()] = words
		default:
			all[pair.GetKey()] = pair.GetValue().GetStringValue()
		}
	}
	return all
}

func (c *collector) exported() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.exports
}

// calls shuts the servers down, which sends their spans, and gives those of whole calls.
func (c *collector) calls(t *testing.T, servers ...*harness) (calls []span) {
	t.Helper()
	for _, h := range servers {
		testutil.NoError(t, h.server.Shutdown(context.Background()))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.spans {
		if s.GetKind() == tracepb.Span_SPAN_KIND_SERVER {
			calls = append(calls, s)
		}
	}
	return calls
}

// phases checks that each input's follow one another within the call, and gives their names. A failed one's ends in "!".
func (c *collector) phases(t *testing.T, call span) string {
	t.Helper()
	var names []string
	ends := map[any]uint64{}
	for _, s := range c.spans {
		if s.parent() != call.id() || s.GetKind() != tracepb.Span_SPAN_KIND_INTERNAL {
			continue
		}
		start, end, input := s.GetStartTimeUnixNano(), s.GetEndTimeUnixNano(), s.attrs["penstock.input"]
		if start != cmp.Or(ends[input], start) || start < call.GetStartTimeUnixNano() || end < start || end > call.GetEndTimeUnixNano() {
			t.Errorf("%v is out of place in %v", s, call)
		}
		ends[input] = end
		if names = append(names, s.GetName()); s.failed() {
			names[len(names)-1] += "!"
		}
	}
	return strings.Join(names, " ")
}
