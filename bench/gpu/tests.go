package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// restartsVariable tells the backend's tests to crash after a check that kills the CUDA context,
// which only a new process can replace.
const restartsVariable = "PENSTOCK_TEST_RESTARTS"

// tests runs a test binary's tests that match pattern but none of except. After a
// crash it starts the program again, for the tests that are left.
func (b *bundle) tests(program, pattern string, except ...string) work {
	return func(ctx context.Context, log logPart) error {
		progress := newTestProgress()
		result := testResult{Program: program, Pattern: pattern}
		var err error
		for ; ; result.Restarts++ {
			// With plain -test.v, a subtest's verdict waits for its parent's, and a crash or a time limit loses it.
			command := exec.CommandContext(ctx, b.program(program), "-test.v=test2json", "-test.run="+pattern,
				"-test.skip="+strings.Join(append(progress.donePatterns(), except...), "|"))
			part := log.rest()
			command.Dir, command.Env = b.Root, append(os.Environ(), restartsVariable+"=1")
			command.Stdout = unframed{log}
			command.Stderr = command.Stdout
			err = execute(command, log)
			running := progress.read(part.text())
			if ctx.Err() != nil || !progress.blame(running) {
				break
			}
			fmt.Fprintf(log, "\n%s ended in %s, and starts again after it\n", program, running)
		}
		progress.count(&result)
		b.report.Tests = append(b.report.Tests, result)
		switch {
		case result.Failed > 0:
			return fmt.Errorf("these failed, as %s shows: %s", logName, nameSome(result.Failures))
		case err == nil && result.Passed == 0:
			return fmt.Errorf("no test that matches %q ran in %s", pattern, program)
		}
		return err
	}
}

func nameSome(names []string) string {
	const limit = 3
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}

// unframed drops the control characters with which a test marks its output for test2json.
type unframed struct{ io.Writer }

func (u unframed) Write(p []byte) (int, error) {
	_, err := u.Writer.Write(slices.DeleteFunc(slices.Clone(p), func(c byte) bool { return c < ' ' && c != '\n' && c != '\t' }))
	return len(p), err
}

// testProgress follows one program's tests through its restarts.
type testProgress struct {
	verdicts map[string]string // RUN, PASS, FAIL or SKIP, by name
	done     map[string]bool   // those that a restart leaves out
	crashed  map[string]bool
}

func newTestProgress() testProgress {
	return testProgress{map[string]string{}, map[string]bool{}, map[string]bool{}}
}

var testEvent = regexp.MustCompile(`(?m)^\s*(?:=== (?:RUN|CONT) +|--- (PASS|FAIL|SKIP): )(\S+)`)

// read takes the output of one start. If that ended abruptly, it gives the test that was running.
func (p testProgress) read(output string) (running string) {
	var started []string
	ended := map[string]bool{}
	for _, event := range testEvent.FindAllStringSubmatch(output, -1) {
		verdict, name := event[1], event[2]
		if verdict == "" {
			started, p.verdicts[name] = append(started, name), cmp.Or(p.verdicts[name], "RUN")
			continue
		}
		p.done[name], ended[name] = true, verdict != "FAIL" // a panic prints FAIL too
		// A parent that failed may pass after a restart, without the subtests that are done.
		if p.verdicts[name] != "FAIL" {
			p.verdicts[name] = verdict
		}
	}
	if strings.Contains(output, "\nPASS\n") || strings.Contains(output, "\nFAIL\n") {
		return ""
	}
	for _, name := range slices.Backward(started) {
		if !ended[name] {
			return name
		}
	}
	return ""
}

// blame fails the test that was running at a crash. It returns whether a restart would get further.
func (p testProgress) blame(name string) bool {
	if name == "" || p.crashed[name] {
		return false
	}
	for parent := range p.verdicts {
		if strings.HasPrefix(name, parent+"/") {
			p.verdicts[parent] = "FAIL"
			delete(p.done, parent) // it has more to run
		}
	}
	p.verdicts[name], p.done[name], p.crashed[name] = "FAIL", true, true
	return true
}

// donePatterns are for -test.skip, which takes the first that fits: so a parent precedes its subtests.
func (p testProgress) donePatterns() (patterns []string) {
	for _, name := range slices.Sorted(maps.Keys(p.done)) {
		patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^")+"$")
	}
	return patterns
}

func (p testProgress) count(result *testResult) {
	var failures []string
	for _, name := range slices.Sorted(maps.Keys(p.verdicts)) {
		switch p.verdicts[name] {
		case "PASS":
			result.Passed++
		case "SKIP":
			result.Skipped++
		case "FAIL":
			failures = append(failures, name)
		}
	}
	result.Failed = len(failures)
	for _, name := range failures {
		if !slices.ContainsFunc(failures, func(other string) bool { return strings.HasPrefix(other, name+"/") }) {
			result.Failures = append(result.Failures, name)
		}
	}
}
