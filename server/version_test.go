package server

import (
	"testing"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func TestGRPCRepliesHaveTheVersion(t *testing.T) {
	for _, h := range []*harness{scripted(t, "hi"), classifier(t, "llama-1")} {
		want, message := h.version(t), asking("a", nil).message(true)
		request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: new("a")}}}
		equal(t, "Generate", must(must(penstockv1.NewInferenceClient(h.conn).Generate(t.Context(), request)).Recv()).GetVersion(), want)
		equal(t, "ModelInfer", must(h.v2RPC().ModelInfer(t.Context(), message)).GetParameters()["version"].GetStringParam(), want)
		stream := must(h.v2RPC().ModelStreamInfer(t.Context()))
		_, _ = stream.Send(message), stream.CloseSend() // Recv has the cause of any failure
		equal(t, "ModelStreamInfer", must(stream.Recv()).GetInferResponse().GetParameters()["version"].GetStringParam(), want)
	}
}
