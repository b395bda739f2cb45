package cli

import (
	"fmt"
	"os"
	"sync"
)

// Stdout takes every command's results. Once a write has failed, [Main] exits with 1 and gives the
// cause, so a command need not check each one.
var Stdout = &output{}

type output struct {
	mu  sync.Mutex
	err error
}

// Write drops all that follows a failure, which would otherwise leave a hole in the results.
func (o *output) Write(p []byte) (n int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err == nil {
		if n, err = os.Stdout.Write(p); err != nil {
			o.err = fmt.Errorf("the output is incomplete: %w", err)
		}
	}
	return n, o.err
}

// Err is the error of the first write that failed.
func (o *output) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}
