package main

import (
	"crypto/tls"
	"fmt"

	"github.com/penstock-llm/penstock/internal/cli"
)

// accessFlags say who may call a server.
type accessFlags struct {
	APIKey  cli.APIKey `name:"api-key" placeholder:"KEY" help:"A bearer token that every route and RPC then needs, except the probes and /metrics."`
	TLSCert string     `name:"tls-cert" and:"tls" placeholder:"FILE" help:"A PEM certificate chain: both ports then speak only TLS."`
	TLSKey  string     `name:"tls-key" and:"tls" placeholder:"FILE" help:"The certificate's PEM private key."`
}

// tlsConfig is nil without a certificate.
func (f accessFlags) tlsConfig() (*tls.Config, error) {
	if f.TLSCert == "" && f.TLSKey == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(f.TLSCert, f.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key must name a certificate and its key, as PEM files: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}, nil
}
