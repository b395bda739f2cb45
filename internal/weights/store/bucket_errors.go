package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// permanentError is an S3 error that a retry would not change.
type permanentError struct {
	error
	code   string
	region string // the bucket's own, if the store named it
	gone   bool   // the object was deleted or replaced after it was listed
}

// retryableCodes are transient, although they come with a 4xx status.
var retryableCodes = []string{"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "OperationAborted"}

// explain turns the SDK's error into a [transientError] or a [permanentError] that says what to do.
func (b *bucket) explain(err error) error {
	if err == nil {
		return nil
	}
	answer, answered := errors.AsType[*smithyhttp.ResponseError](err)
	if _, unsent := errors.AsType[*url.Error](err); unsent || !answered || answer.HTTPStatusCode() < http.StatusMultipleChoices {
		return unreachable(b.server, "AWS_ENDPOINT_URL, and for a private certificate AWS_CA_BUNDLE", err)
	}
	status, code := answer.HTTPStatusCode(), ""
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	said := fmt.Sprintf("%s answered %d %s", b.server, status, cmp.Or(code, http.StatusText(status)))
	r := permanentError{code: code, region: answer.Response.Header.Get("X-Amz-Bucket-Region")}
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case status == http.StatusInsufficientStorage:
		r.error = fmt.Errorf("%s; make room in the bucket", said)
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || slices.Contains(retryableCodes, code):
		return transientError{fmt.Errorf("%s; try again later", said)}
	case code == "NoSuchBucket":
		r.error = fmt.Errorf("%s has no bucket %q; check its name and AWS_ENDPOINT_URL, or create it", b.server, b.name)
	case code == "ExpiredToken":
		r.error = fmt.Errorf("%s; renew the temporary keys and AWS_SESSION_TOKEN", said)
	case denied && b.noKeys != nil:
		r.error = fmt.Errorf("%s to a request without keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
			"or AWS_PROFILE (the search for keys ended with: %w)", said, b.noKeys)
	case denied:
		r.error = fmt.Errorf("%s; check that the keys (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) "+
			"are valid, and what the bucket's policy allows them", said)
	case code == "NoSuchKey" || code == "NotFound" || status == http.StatusPreconditionFailed:
		r.error, r.gone = fmt.Errorf("%s; check AWS_ENDPOINT_URL, and that nothing else is changing the prefix", said), true
	default:
		r.error = fmt.Errorf("%s; check AWS_ENDPOINT_URL, AWS_REGION and the keys", said)
	}
	return r
}
