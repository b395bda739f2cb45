package grpcserve

import (
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/penstock-llm/penstock/server/internal/call"
)

func grpcError(f *call.Failure) error {
	info := &errdetails.ErrorInfo{Reason: string(f.Code), Domain: "penstock"}
	if f.Field != "" {
		info.Metadata = map[string]string{"field": f.Field}
	}
	details := []protoadapt.MessageV1{info}
	if f.Retryable {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(call.RetryAfterSeconds * time.Second)})
	}
	_, code := f.Statuses()
	plain := status.New(code, f.Message)
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}
