package server

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func TestGRPCRepliesHaveTheVersion(t *testing.T) {
	for _, h := range []*harness{scripted(t, "hi"), classifier(t, "llama-1")} {
		want, message := h.version(t), asking("a", nil).message(true)
		request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("a")}}}
		testutil.Equal(t, testutil.Must(testutil.Must(penstockv1.NewInferenceClient(h.Conn).Generate(t.Context(), request)).Recv()).GetVersion(), want, "Generate")
		testutil.Equal(t, testutil.Must(h.v2RPC().ModelInfer(t.Context(), message)).GetParameters()["version"].GetStringParam(), want, "ModelInfer")
		stream := testutil.Must(h.v2RPC().ModelStreamInfer(t.Context()))
		_, _ = stream.Send(message), stream.CloseSend() // Recv has the cause of any failure
		testutil.Equal(t, testutil.Must(stream.Recv()).GetInferResponse().GetParameters()["version"].GetStringParam(), want, "ModelStreamInfer")
	}
}
