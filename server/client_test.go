package server

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// apiClient has connections of its own to one server. It sends a request over any of the OpenAI and predict
// routes and RPCs, reads the reply strictly, and gives one kind of result for all of them.
type apiClient struct {
	URL  string
	HTTP *http.Client
	Conn *grpc.ClientConn
	// BeforeReading, unless nil, runs between a request and the reading of its stream or body.
	BeforeReading func(ctx context.Context, requestID string)
}

// newClient reaches a server's two addresses through dial.
func newClient(httpAddress, grpcAddress string, dial func(ctx context.Context, address string) (net.Conn, error)) *apiClient {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }}
	return &apiClient{
		URL: "http://" + httpAddress, HTTP: &http.Client{Transport: transport},
		Conn: testutil.Must(grpc.NewClient(grpcAddress, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial))),
	}
}

// dialTCP is the usual dialer for [newClient].
func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Close drops the connections.
func (c *apiClient) Close() {
	c.HTTP.CloseIdleConnections()
	_ = c.Conn.Close() // it fails only if it is closed already
}

// response is a whole HTTP reply.
type response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do sends a request. A body that is a string or a reader goes as it is, and any other as JSON.
func (c *apiClient) Do(ctx context.Context, method, path string, body any, header http.Header) (response, error) {
	reader, isReader := body.(io.Reader)
	if text, ok := body.(string); ok {
		reader = strings.NewReader(text)
	} else if !isReader && body != nil {
		reader = bytes.NewReader(testutil.Must(json.Marshal(body)))
	}
	request := testutil.Must(http.NewRequestWithContext(ctx, method, c.URL+path, reader))
	if header != nil {
		request.Header = header
	}
	reply, err := c.HTTP.Do(request)
	if err != nil {
		return response{}, err
	}
	defer reply.Body.Close()
	if c.BeforeReading != nil {
		c.BeforeReading(ctx, header.Get("X-Request-Id"))
	}
	data, err := io.ReadAll(reply.Body)
	return response{reply.StatusCode, reply.Header, data}, err
}

// Get panics if no reply comes.
func (c *apiClient) Get(path string) response {
	return testutil.Must(c.Do(context.Background(), http.MethodGet, path, nil, nil))
}

// Post panics if no reply comes.
func (c *apiClient) Post(path string, body any) response {
	return testutil.Must(c.Do(context.Background(), http.MethodPost, path, body, nil))
}

// Ask ends the test if the reply is not well formed.
func (c *apiClient) Ask(t *testing.T, p protocol, prompt any, parameters obj) result {
	t.Helper()
	r := c.Send(context.Background(), p, "", prompt, parameters)
	if r.Err != nil {
		t.Fatal(r.Err)
	}
	return r
}

// Start asks in the background.
func (c *apiClient) Start(ctx context.Context, p protocol, id string, prompt any, parameters obj) <-chan result {
	done := make(chan result, 1)
	go func() { done <- c.Send(ctx, p, id, prompt, parameters) }()
	return done
}

// Send asks with a request id, which may be empty. The prompt is a string or ids.
func (c *apiClient) Send(ctx context.Context, p protocol, id string, prompt any, parameters obj) result {
	path, body := p.Request(prompt, parameters)
	return c.SendBody(ctx, p, id, path, body)
}

// SendBody sends what [protocol.Request] has built.
func (c *apiClient) SendBody(ctx context.Context, p protocol, id, path string, body obj) result {
	if p.GRPC {
		request := &penstockv1.PredictRequest{Name: testModel}
		if err := protojson.Unmarshal(testutil.Must(json.Marshal(body)), request); err != nil {
			return result{Err: err}
		}
		return c.CallRPC(metadata.AppendToOutgoingContext(ctx, "x-request-id", id), p, request)
	}
	reply, err := c.Do(ctx, http.MethodPost, path, body, http.Header{"X-Request-Id": {id}})
	if err != nil {
		return p.readBroken(reply, err)
	}
	return p.Read(reply)
}

// CallRPC sends a message as it is.
func (c *apiClient) CallRPC(ctx context.Context, p protocol, request *penstockv1.PredictRequest) result {
	r := result{Protocol: p}
	client, header := penstockv1.NewInferenceClient(c.Conn), metadata.MD{}
	var err error
	if p.Stream {
		var stream grpc.ServerStreamingClient[penstockv1.GenerateResponse]
		stream, err = client.Generate(ctx, request, grpc.Header(&header))
		if sent, _ := metadata.FromOutgoingContext(ctx); err == nil && c.BeforeReading != nil {
			c.BeforeReading(ctx, strings.Join(sent.Get("x-request-id"), ","))
		}
		for err == nil {
			var message *penstockv1.GenerateResponse
			if message, err = stream.Recv(); err == nil {
				r.addPrediction(int(message.GetIndex()), message.GetText(), message.GetPrediction())
			}
		}
	} else {
		var reply *penstockv1.PredictResponse
		reply, err = client.Predict(ctx, request, grpc.Header(&header))
		r.addPredictions(reply)
	}
	r.RequestID = strings.Join(header.Get("x-request-id"), ",")
	if err == nil || errors.Is(err, io.EOF) {
		return r
	}
	st := status.Convert(err)
	r.RPCCode, r.Message, r.Code = st.Code(), st.Message(), noErrorInfo
	for _, detail := range st.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			r.Code, r.Field = detail.GetReason(), detail.GetMetadata()["field"]
		case *errdetails.RetryInfo:
			r.Retry = true
		}
	}
	return r
}
