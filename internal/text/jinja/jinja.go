// Package jinja renders templates as transformers' Jinja environment does: sandboxed, with trim_blocks, lstrip_blocks
// and loop controls, over values that behave as Python's. An unsupported feature is an error that names it.
//
// lexer.go, parser.go and expressions.go compile a template into the closures of evaluate.go, loop.go and macro.go,
// whose variables scope.go resolves. values.go, dict.go, access.go and operators.go define Python's values. The filters,
// tests, methods and globals are tables of builtin.go's type. limits.go bounds a rendering's time and memory.
//
// Inside the package an error is a panic, raised by fail and recovered by [Compile] and [Template.Render].
package jinja

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// Object is a dict given as a list, since a template's output shows the order of its keys.
type Object []Member

// Member is an entry of an [Object].
type Member struct {
	Name  string
	Value any
}

// ErrTooLong reports a text above the limit that [Template.Render] was given.
var ErrTooLong = errors.New("the text is too long")

// Template is a compiled template, safe for concurrent use.
type Template struct{ root block }

// Compile parses a template. An error names its line.
func Compile(source string) (_ *Template, err error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("the template is longer than %d MiB", maxSource>>20)
	}
	l := &lexer{line: 1}
	p := &parser{line: &l.line}
	defer catch(&err, &l.line)
	p.tokens = l.scan(source)
	return &Template{p.template()}, nil
}

// Render returns the template's text, or [ErrTooLong] past maxBytes, unless that is 0. A variable is nil, a bool, an
// int, an int64, a float64, a string, a []any, an [Object] or a jsontext.Value. now is the time that strftime_now reports.
// The work is charged to the [meter.Meter] of ctx.
func (t *Template) Render(ctx context.Context, maxBytes int, variables map[string]any, now time.Time) (_ string, err error) {
	_, m := meter.Of(ctx, 0)
	r := &renderer{budget: budget{meter: m, memoryLimit: maxMemory}, now: now, variables: make(map[string]any, len(variables))}
	for name, value := range variables {
		if r.variables[name], err = r.variable(value); err != nil {
			return "", fmt.Errorf("the variable %.100s: %w", name, err)
		}
	}
	r.memoryLimit = min(leastMemory+memoryPerByte*(r.memory+r.variableBytes), maxMemory)
	defer catch(&err, &r.line)
	r.out = &builder{r: r, limit: maxBytes}
	t.root.run(t.root.open(&scope{renderer: r}))
	return r.out.String(), nil
}

// fail ends the compilation or the rendering, as an exception does in Python.
func fail(format string, args ...any) any { panic(fmt.Errorf(format, args...)) }

// unsupported fails on something that Python supports and this package does not.
func unsupported(format string, args ...any) any { return fail(format+" is not supported", args...) }

func catch(err *error, line *int) {
	cause := recover()
	if cause == nil {
		return
	}
	var ok bool
	if *err, ok = cause.(error); !ok {
		*err = fmt.Errorf("%v", cause)
	}
	if *line > 0 {
		*err = fmt.Errorf("line %d: %w", *line, *err)
	}
}
