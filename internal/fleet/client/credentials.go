package client

import (
	"encoding/base64"
	"errors"
	"net/url"
	"strings"
)

// parseURL gives an empty URL for text that is none. Its error never quotes the text, which may hold a password.
func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" {
		return &url.URL{}, nil //nolint:nilerr // the caller says which URLs it takes
	}
	// An unescaped "/", "?" or "#" in a password ends the host: the part before it would be dialled, and the rest printed.
	path, _, _ := strings.Cut(address.Path, "/models/")
	if strings.Contains(path+address.Fragment, "@") || path == "" && strings.Contains(address.RawQuery, "@") {
		return nil, errors.New(`the URL has an "@" after its host; in a password, write "/" as %2F, "?" as %3F and "#" as %23`)
	}
	address.Path = strings.TrimRight(address.Path, "/")
	return address, nil
}

// Public is a URL without its user, password or query, or empty if it can't be read.
func Public(text string) string {
	address, err := parseURL(text)
	if err != nil {
		return ""
	}
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

// NewRedactor hides credentials in an error that quotes the request, as many proxies' do.
func NewRedactor(address *url.URL, apiKey string) *strings.Replacer {
	const shortestSecret = 6 // hiding the "1" of "?v=1" would garble every message
	password, _ := address.User.Password()
	var secrets []string
	if user := address.User; user != nil {
		both := user.Username() + ":" + password
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(both)), both, user.String())
	}
	parts := []string{apiKey, password, address.User.Username()}
	for _, values := range address.Query() {
		parts = append(parts, values...)
	}
	for _, part := range parts {
		if len(part) >= shortestSecret {
			secrets = append(secrets, part, url.QueryEscape(part))
		}
	}
	var pairs []string
	for _, secret := range append(secrets, address.RawQuery) {
		if secret != "" {
			pairs = append(pairs, secret, "***")
		}
	}
	return strings.NewReplacer(pairs...)
}
