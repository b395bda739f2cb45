package server

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const testKey = "open-sesame"

// authorizations says which headers open a locked server.
var authorizations = map[string]bool{
	"": false, testKey: false, "Bearer": false, "Basic " + testKey: false, "Bearer open": false, "Bearer " + testKey + "!": false,
	"Bearer " + testKey: true, "bearer  " + testKey: true,
}

func locked(t *testing.T, dir string) *harness {
	t.Helper()
	h := listenWith(t, Options{APIKey: testKey}).load(t, dir, engine.Options{})
	t.Cleanup(func() {
		if strings.Contains(h.log.String(), "sesame") {
			t.Error("the key is in the log")
		}
	})
	return h
}

func TestEveryRouteNeedsTheKey(t *testing.T) {
	h := locked(t, fixture.Tiny(t, "llama"))
	public := []string{"/", "/openapi.json", "/health", "/v2/health/live", "/v2/health/ready", "/metrics", "/v2/models/alias/ready"}
	paths := append(allPaths(), "/nowhere", "//health", "/health/", "/debug/pprof/")
	for _, path := range paths {
		for _, method := range []string{"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"} {
			for header, opens := range authorizations {
				got := testutil.Must(h.Do(t.Context(), method, path, "{}", http.Header{"Authorization": {header}}))
				refused := got.Status == http.StatusUnauthorized
				if refused == (opens || slices.Contains(public, path) || strings.HasPrefix(path, "/playground")) {
					t.Errorf("%s %s with %q gave %d", method, path, header, got.Status)
				}
				if refused && method != "HEAD" {
					testutil.Equal(t, []any{got.Header.Get("WWW-Authenticate"), strings.Contains(string(got.Body), `"UNAUTHENTICATED"`)}, []any{"Bearer", true}, path)
				}
			}
		}
	}
}

// services are those that a locked server's reflection lists.
func (h *harness) services(t *testing.T) (services []protoreflect.ServiceDescriptor) {
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+testKey)
	stream := testutil.Must(grpc_reflection_v1.NewServerReflectionClient(h.Conn).ServerReflectionInfo(ctx))
	testutil.NoError(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
	for _, service := range testutil.Must(stream.Recv()).GetListServicesResponse().GetService() {
		found := testutil.Must(protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName())))
		services = append(services, found.(protoreflect.ServiceDescriptor))
	}
	return services
}

func TestEveryRPCNeedsTheKey(t *testing.T) {
	h := locked(t, fixture.Tiny(t, "llama"))
	public := []string{"Check", "Watch", "List", "ServerLive", "ServerReady", "ModelReady"}
	walked := 0
	for _, service := range h.services(t) {
		for i := range service.Methods().Len() {
			method := string(service.Methods().Get(i).Name())
			walked++
			for header, opens := range authorizations {
				ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", header)
				stream := testutil.Must(h.Conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/"+string(service.FullName())+"/"+method))
				_ = stream.SendMsg(&emptypb.Empty{}) // a refusal may come first
				_ = stream.CloseSend()
				err := stream.RecvMsg(&emptypb.Empty{})
				if (status.Code(err) == codes.Unauthenticated) == (opens || slices.Contains(public, method)) {
					t.Errorf("%s/%s with %q gave %v", service.FullName(), method, header, err)
				}
			}
		}
	}
	if walked < 7 {
		t.Errorf("only %d methods were walked", walked)
	}
}

func TestARewardServerMayHaveAKey(t *testing.T) {
	scorer := locked(t, fixture.Classifier(t, "llama2-2").Dir)
	if got := scoringAt(t, reward.Options{URL: scorer.URL, APIKey: testKey}).predictOne(t, obj{"text": "a"}, bestOfFive); got["reward"] == nil {
		t.Errorf("nothing was scored: %v", got)
	}
	scoringAt(t, reward.Options{URL: scorer.URL}).Ask(t, predictRoute, "a", obj{"best_of": 2, "max_tokens": 2}).
		Fails(t, "INTERNAL", http.StatusInternalServerError, codes.Internal, "--reward-api-key")
}

// Many clients send their whole body before they read.
func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	h := locked(t, fixture.Tiny(t, "llama"))
	for header, want := range map[string]int{"": http.StatusUnauthorized, "Authorization: Bearer " + testKey + "\r\n": http.StatusRequestEntityTooLarge} {
		c := h.dial(t)
		c.post(t, "/v1/completions", header, 2*wire.MaxRequestBytes, "")
		if _, err := io.WriteString(c, strings.Repeat(" ", 2*wire.MaxRequestBytes)); err != nil {
			t.Fatal(err)
		}
		testutil.Equal(t, c.reply(t).Status, want, "status")
	}
}
