package main

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"strconv"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/server"
)

// listen starts a server that has no model yet, and gives its HTTP address. failed is told if it stops by itself.
func (c *serveCommand) listen(names []string, logger *slog.Logger, failed func(error)) (*server.Server, net.Addr, error) {
	host, err := c.listenAddress()
	if err != nil {
		return nil, nil, err
	}
	security, err := c.tlsConfig()
	if err != nil {
		return nil, nil, err
	}
	srv := server.New(server.Options{
		Names: names, Version: version, Logger: logger, Traces: true,
		APIKey: string(c.APIKey), APIKeys: string(c.APIKeys), CORSOrigins: c.corsOrigins(), TLS: security,
		ClientTimeout: c.ClientTimeout, RequestMemory: c.requestMemory(), Record: c.Record, RecordShare: c.RecordShare,
	})
	if err := srv.Err(); err != nil {
		return nil, nil, err
	}
	httpListener, err := openPort(host, c.HTTPPort, "--http-port")
	if err != nil {
		return nil, nil, err
	}
	grpcListener, err := openPort(host, c.GRPCPort, "--grpc-port")
	if err != nil {
		return nil, nil, err
	}
	go func() {
		if err := srv.Serve(httpListener, grpcListener); err != nil {
			failed(err)
		}
	}()
	logger.Info("listening", "http", httpListener.Addr().String(), "grpc", grpcListener.Addr().String(), "version", version)
	if c.PprofPort != nil {
		err = servePprof(*c.PprofPort, srv, logger)
	}
	return srv, httpListener.Addr(), err
}

func openPort(host string, port uint16, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another %s or --host", err, flag)
	}
	return listener, nil
}

// listenAddress is what --host resolves to. Beyond loopback it needs a key, or --no-auth.
func (c *serveCommand) listenAddress() (string, error) {
	address, err := net.ResolveIPAddr("ip", strings.Trim(c.Host, "[]"))
	if err != nil {
		return "", fmt.Errorf("--host: %w", err)
	}
	if !address.IP.IsLoopback() && !c.HasKeys() && !c.NoAuth {
		return "", fmt.Errorf("--host %s accepts other machines, and there is no key: set PENSTOCK_API_KEY, --api-key or --api-keys, "+
			"or add --no-auth to let in anyone who can reach the ports", c.Host)
	}
	return address.String(), nil
}

func (c *serveCommand) corsOrigins() (origins []string) {
	for _, origin := range c.CORSOrigin {
		origins = append(origins, string(origin))
	}
	return origins
}

// tlsConfig is nil without a certificate.
func (c *serveCommand) tlsConfig() (*tls.Config, error) {
	if c.TLSCert == "" && c.TLSKey == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(string(c.TLSCert), string(c.TLSKey))
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must name a certificate and its key, as PEM files: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}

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
