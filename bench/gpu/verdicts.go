package main

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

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
