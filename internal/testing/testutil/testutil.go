// Package testutil holds the assertions, files and subprocesses that tests of any package need.
// It imports nothing of penstock.
package testutil

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

// Must returns value, or panics with err. It takes no test, so it can wrap a call in any goroutine.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NoError ends the test if any of errs is not nil.
func NoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// ErrorContains fails the test unless err is an error whose text has every part.
func ErrorContains(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("got no error, want one with %q", parts)
		return
	}
	Contains(t, err.Error(), parts...)
}

// Contains fails the test unless text has every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Equal ends the test unless got and want are deeply equal. A label may say what they are.
func Equal[T any](t testing.TB, got, want T, label ...string) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s\n got %#v\nwant %#v", strings.Join(label, " "), got, want)
	}
}

// Eventually calls try until it succeeds, and ends the test with its error after 90 seconds.
// The pauses grow from 1 to 50 milliseconds.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	start := time.Now()
	for err := try(); err != nil; err = try() {
		waited := time.Since(start)
		if waited > 90*time.Second {
			t.Fatal(err)
		}
		time.Sleep(min(time.Millisecond+waited/50, 50*time.Millisecond))
	}
}

// WaitFor is [Eventually] for a condition.
func WaitFor(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if holds() {
			return nil
		}
		return fmt.Errorf("gave up waiting for %s", what)
	})
}

// ReadFile returns the contents of a file.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	NoError(t, err)
	return string(data)
}

// WriteFile writes a file and returns its path.
func WriteFile(t testing.TB, path, content string) string {
	t.Helper()
	NoError(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

// TempFile writes a file in a new temporary folder and returns its path.
func TempFile(t testing.TB, name, content string) string {
	t.Helper()
	return WriteFile(t, filepath.Join(t.TempDir(), name), content)
}

// Output runs a program, which must succeed, and returns its standard output.
func Output(t testing.TB, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, stdout, &stderr)
	}
	return string(stdout)
}

// Build compiles the program cmd/NAME into dir and returns its path. The flags go to go build.
func Build(t testing.TB, dir, name string, flags ...string) string {
	t.Helper()
	program := filepath.Join(dir, name)
	args := append([]string{"build", "-ldflags=-w", "-o", program}, flags...)
	Output(t, "go", append(args, "github.com/penstock-llm/penstock/cmd/"+name)...)
	return program
}

// AllocatedBy is the bytes that the whole process allocates while work runs.
func AllocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}
