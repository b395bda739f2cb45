package server

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	"github.com/penstock-llm/penstock/internal/engine"
)

// jsonType has no charset suffix, because KServe's client compares it exactly.
const jsonType = "application/json"

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request) {
	tidied := s.tidy(r.URL)
	route, model, found := s.routes.find(r.Method, r.URL.Path)
	c := &call{
		id: requestid.New(r.Header.Get(requestid.Header)), route: route.name,
		routine: route.routine, public: route.public && !tidied, bodyRead: r.ContentLength == 0,
	}
	w.Header().Set(requestid.Header, c.id)
	preflight := s.origins.share(w.Header(), r)
	c.routine = c.routine || preflight
	exchange := &exchange{ResponseWriter: w, server: s, call: c}
	failed := s.observe(r.Context(), c, func(ctx context.Context) error {
		if preflight { // which never has the key
			exchange.WriteHeader(http.StatusNoContent)
			return nil
		}
		if s.key == nil {
			if err := s.origins.check(r, s.exposed.Load()); err != nil {
				return err
			}
		}
		if err := s.key.check(c, r.Header.Get("Authorization")); err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			return err
		}
		switch {
		case !found:
			return errNoRoute(r)
		case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
			w.Header().Set("Allow", route.method)
			return newError(codeMethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, route.method, r.Method)
		}
		r = r.WithContext(ctx)
		if model != "" {
			r.SetPathValue(modelParameter, model)
		}
		return route.handle(exchange, r)
	})
	if failed != nil {
		_ = writeFailure(exchange, r, c, failed) // there is nobody left to tell if this fails
	}
	if !c.bodyRead {
		exchange.discard(r.Body)
	}
}

func errNoRoute(r *http.Request) error {
	return newError(codeRouteNotFound, "there is no route %.200q; generate with POST /v1/models/{name}:predict, "+
		"/v1/completions or /v1/chat/completions", r.URL.Path)
}

// expectsOpenAI goes by the path, unless it is one that KServe and OpenAI share.
func expectsOpenAI(r *http.Request) bool {
	if strings.HasPrefix(r.URL.Path, "/v1/models") {
		isSDK := strings.Contains(strings.ToLower(r.UserAgent()), "openai") || r.Header.Get("X-Stainless-Lang") != ""
		return isSDK && r.Method != http.MethodPost
	}
	return strings.HasPrefix(r.URL.Path, "/openai/") || strings.HasPrefix(r.URL.Path, "/v1/")
}

// writeFailure answers in the caller's dialect, or ends a stream that has begun.
func writeFailure(w http.ResponseWriter, r *http.Request, c *call, f *failure) error {
	body := f.kserveBody()
	if expectsOpenAI(r) {
		body = f.openAIBody()
	}
	if c.streaming {
		event, err := appendJSON([]byte(eventStart), body)
		if err != nil {
			return err
		}
		return writeEvents(w, c, append(event, eventEnd...))
	}
	if f.retryable {
		w.Header().Set("Retry-After", strconv.Itoa(retryAfterSeconds))
	}
	status, _ := f.statuses()
	return writeJSON(w, status, body)
}

// readBody returns a request's whole body, once it is the call's turn.
func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > maxRequestBytes {
		return nil, errTooLarge()
	}
	c, limit := callFrom(r.Context()), maxRequestBytes
	if r.ContentLength >= 0 {
		limit = int(r.ContentLength)
	}
	body, err := c.lease.read(r.Body, limit, w.(*exchange).expectBody)
	if _, known := errors.AsType[*engine.Error](err); known {
		return nil, err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errSlowBody()
	} else if err != nil {
		return nil, invalid("body", "could not be read: %v", err)
	}
	c.bodyRead = true
	// net/http reads on to notice a disconnect, and would take a timeout for one.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	if body, err = inflate(body, r.Header.Get("Content-Encoding"), maxRequestBytes, &c.lease); err != nil {
		return nil, err
	}
	return body, c.lease.awaitTurn(r.Context())
}

// inflate holds a compressed body to the same bounds as any other, once it is decompressed.
func inflate(body []byte, encoding string, limit int, lease *lease) (_ []byte, err error) {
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
		return nil, invalid("Content-Encoding", "must be gzip or deflate, not %.40q", encoding)
	}
	if err == nil {
		body, err = lease.read(plain, limit, func() {})
	}
	if _, known := errors.AsType[*engine.Error](err); err != nil && !known {
		return nil, invalid("body", "is not the %s data that Content-Encoding says: %v", encoding, err)
	}
	return body, err
}

func writeJSON(w http.ResponseWriter, status int, v any) error {
	body, err := appendJSON(nil, v)
	if err != nil {
		return err
	}
	return writeBody(w, status, jsonType, body)
}

func writeBody(w http.ResponseWriter, status int, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, err := w.Write(body)
	return cancelled(err)
}
