package call

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Inflate holds a compressed body to the same bounds as any other, once it is decompressed.
func (r *Reservation) Inflate(body []byte, encoding string, limit int) (_ []byte, err error) {
	var plain io.Reader
	switch strings.ToLower(encoding) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		plain, err = zlib.NewReader(bytes.NewReader(body))
	default:
		if utf8.Valid(body) { // some clients name their character set here
			return body, nil
		}
		return nil, wire.Invalid("Content-Encoding", "must be gzip or deflate, not %.40q", encoding)
	}
	if err == nil {
		body, err = r.Read(plain, limit, func() {})
	}
	if _, known := errors.AsType[*frontend.Error](err); err != nil && !known {
		return nil, wire.Invalid("body", "is not the %s data that Content-Encoding says: %v", encoding, err)
	}
	return body, err
}
