package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/server"
)

const standardInput = "standard input"

// requestFile holds the body of a predict call.
type requestFile struct {
	name string
	body []byte
}

// readRequest reads a file, or standard input for "-". It checks the JSON's syntax, so that a typo fails before the
// model is loaded.
func readRequest(path string) (r requestFile, err error) {
	if r.name = path; path == "-" {
		r.name = standardInput
		r.body, err = io.ReadAll(os.Stdin)
	} else {
		r.body, err = os.ReadFile(path)
	}
	if err != nil {
		return r, fmt.Errorf("cannot read the request: %w", err)
	}
	if r.body, err = textfile.Decode(r.body); err == nil {
		err = textfile.JSONError(r.body, json.Unmarshal(r.body, new(jsontext.Value), jsontext.AllowInvalidUTF8(true)))
	}
	return r, textfile.InFile(r.name, err)
}

// replay prints what the predict route would answer.
func (r requestFile) replay(srv *server.Server, model *loader.Model) error {
	if err := srv.SetModel(model); err != nil {
		return err
	}
	reply, err := srv.Predict(context.Background(), r.body)
	if err != nil {
		return textfile.InFile(r.name, err)
	}
	return show(string(reply) + "\n")
}
