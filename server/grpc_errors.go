package server

import (
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"
)

func grpcError(f *failure) error {
	info := &errdetails.ErrorInfo{Reason: string(f.code), Domain: "penstock"}
	if f.field != "" {
		info.Metadata = map[string]string{"field": f.field}
	}
	details := []protoadapt.MessageV1{info}
	if f.retryable {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfterSeconds * time.Second)})
	}
	_, code := f.statuses()
	plain := status.New(code, f.message)
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}
