package main

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const logName = "log.txt"

// logPart is the run's log from an offset to its end.
type logPart struct {
	*os.File
	start int64
}

func createLog(folder string) (logPart, error) {
	file, err := os.OpenFile(filepath.Join(folder, logName), os.O_RDWR|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o666)
	return logPart{File: file}, err
}

// rest is the part that has yet to be written.
func (l logPart) rest() logPart {
	end, _ := l.Seek(0, io.SeekEnd) // at worst, the part is the whole log
	return logPart{l.File, end}
}

func (l logPart) text() string {
	content, _ := io.ReadAll(io.NewSectionReader(l, l.start, math.MaxInt64-l.start)) // a failure matters more than its details
	return string(content)
}

// lastLines leaves out a stack trace, which would hide the message before it.
func (l logPart) lastLines() string {
	const limit = 6
	text, _, _ := strings.Cut(l.text(), "\ngoroutine ")
	lines := slices.Collect(strings.Lines(text))
	if len(lines) <= limit {
		return text
	}
	return strings.Join(lines[len(lines)-limit:], "") + "(the rest is in " + logName + ")"
}

// execute runs a program. Its stdout and stderr go to the log, unless they are already set.
func execute(command *exec.Cmd, log logPart) error {
	log = log.rest()
	if command.Stdout == nil {
		command.Stdout = log.File
	}
	if command.Stderr == nil {
		command.Stderr = log.File
	}
	// A process group lets a time limit end the program's children too.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(command.Path), err, log.lastLines())
	}
	return nil
}

// collect runs a program that prints a JSON value on each line. It prints each as soon as it can, so a crash loses only
// the rest.
func collect[T any](command *exec.Cmd, log logPart) (values []T, _ error) {
	var output bytes.Buffer
	command.Stdout = &output
	runErr := execute(command, log)
	for line := range bytes.Lines(output.Bytes()) {
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			return values, cmp.Or(runErr, err)
		}
		values = append(values, value)
	}
	return values, runErr
}
