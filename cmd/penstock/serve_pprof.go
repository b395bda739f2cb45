package main

import (
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/penstock-llm/penstock/server"
)

// servePprof listens on loopback whatever --host says, since profiles need no key. The command
// line, which may hold one, is left out. It serves until the process ends.
func servePprof(port uint16, srv *server.Server, logger *slog.Logger) error {
	listener, err := openPort("127.0.0.1", port, "--pprof-port")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	logger.Info("profiling", "url", "http://"+listener.Addr().String()+"/debug/pprof/")
	go func() {
		logger.Warn("profiling has stopped", "error", (&http.Server{Handler: srv.RefuseForeignPages(mux), ReadHeaderTimeout: time.Minute}).Serve(listener))
	}()
	return nil
}
