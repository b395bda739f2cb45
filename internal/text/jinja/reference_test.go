package jinja

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
)

var now = time.Date(2026, 1, 2, 15, 4, 5, 6e6, time.FixedZone("CET", 3600))

func asVariables(object map[string]jsontext.Value) map[string]any {
	variables := map[string]any{}
	for name, value := range object {
		variables[name] = value
	}
	return variables
}

// answers returns what testdata/make_jinja.py had Python make of each template, or nil if it raised.
func answers(t testing.TB) (all map[string]*string, variables map[string]any) {
	var object map[string]jsontext.Value
	fixture.ReadJSON(t, fixture.Testdata(t, "jinja", "answers.json"), &all)
	fixture.ReadJSON(t, fixture.Testdata(t, "jinja", "variables.json"), &object)
	return all, asVariables(object)
}

func render(source string, variables map[string]any) (string, error) {
	template, err := Compile(source)
	if err != nil {
		return "", err
	}
	return template.Render(context.Background(), 0, variables, now)
}

func crashed(err error) bool {
	_, ok := errors.AsType[runtime.Error](err)
	return ok
}

func TestMatchesPython(t *testing.T) {
	all, variables := answers(t)
	for source, want := range all {
		got, err := render(source, variables)
		if want == nil && (err == nil || crashed(err)) {
			t.Errorf("%s\ngives %q, %v; Python raises", source, got, err)
		} else if want != nil && (err != nil || got != *want) {
			t.Errorf("%s\ngives %q, %v\n want %q", source, got, err, *want)
		}
	}
}

func TestModelsTemplatesMatchPython(t *testing.T) {
	dir := os.Getenv("PENSTOCK_TEST_DATA")
	if dir == "" {
		t.Skip("needs real models' templates: set PENSTOCK_TEST_DATA to the folder that holds templates/")
	}
	var cases []struct {
		T, Case, Err string
		Ctx          map[string]jsontext.Value
		Want         *string
	}
	fixture.ReadJSON(t, filepath.Join(dir, "templates", "cases.json"), &cases)
	for _, c := range cases {
		source, err := os.ReadFile(filepath.Join(dir, "templates", c.T))
		if err != nil {
			t.Fatal(err)
		}
		got, err := render(string(source), asVariables(c.Ctx))
		words, raised := strings.CutPrefix(c.Err, "TemplateError: ")
		if c.Want == nil && (err == nil || crashed(err) || raised && !strings.HasSuffix(err.Error(), words)) {
			t.Errorf("%s, %s: got %q, %v; want %s", c.T, c.Case, got, err, c.Err)
		} else if c.Want != nil && (err != nil || got != *c.Want) {
			t.Errorf("%s, %s: got %q, %v; want %q", c.T, c.Case, got, err, *c.Want)
		}
	}
}

func FuzzRender(f *testing.F) {
	all, variables := answers(f)
	for source := range all {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if _, err := render(source, variables); err != nil && (crashed(err) || !strings.HasPrefix(err.Error(), "line ")) {
			t.Fatal(err)
		}
	})
}
