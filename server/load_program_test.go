package server

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var otherBuild = flag.String("penstock", "", "the program for BenchmarkNeighbours and BenchmarkWeights, in place of this tree's")

// Each key is its caller's name after "key-".
const programKeys = `
- {name: hostile, key: key-hostile}
- {name: other, key: key-other}
- {name: light, key: key-light, weight: 1}
- {name: heavy, key: key-heavy, weight: 3}
`

// residentCap is where a program is killed, before it takes the machine's memory.
const residentCap = 3 << 30

// deployment is how to run penstock serve.
type deployment struct {
	model       modelShape
	flags       []string
	descriptors int
	// log takes the program's stderr once it is ready. By default the log is read and dropped.
	log func(*os.File)
}

// program is a running penstock serve, with its own memory limit, log and signals.
type program struct {
	addresses
	pid    int
	pool   int64 // bytes of KV pages
	exited chan error
}

func buildProgram(b *testing.B) string {
	if runtime.GOOS != "linux" {
		b.Skip("it reads the server's memory from /proc")
	}
	if *otherBuild != "" {
		return *otherBuild
	}
	return testutil.Build(b, b.TempDir(), "penstock")
}

func (d deployment) start(b *testing.B, path string) *program {
	args := append([]string{path, "serve", d.model.write(b), "--name", testModel, "--http-port=0", "--grpc-port=0", "--log-format=json"}, d.flags...)
	if d.descriptors > 0 {
		args = append([]string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, d.descriptors), "sh"}, args...)
	}
	log, stderr, err := os.Pipe()
	testutil.NoError(b, err)
	b.Cleanup(func() { log.Close() })
	command := exec.CommandContext(b.Context(), args[0], args[1:]...)
	command.Env, command.Stderr = []string{"PENSTOCK_API_KEYS=" + testutil.TempFile(b, "keys.yaml", programKeys)}, stderr
	testutil.NoError(b, command.Start(), stderr.Close())

	p := &program{pid: command.Process.Pid, exited: make(chan error, 1)}
	go func() { p.exited <- command.Wait() }()
	go func() {
		for b.Context().Err() == nil && p.memory("VmRSS") < residentCap {
			time.Sleep(50 * time.Millisecond)
		}
		_ = command.Process.Kill() // it may have exited
	}()
	p.readUntilReady(b, log)
	if d.log == nil {
		d.log = func(log *os.File) { _, _ = io.Copy(io.Discard, log) }
	}
	go d.log(log)
	return p
}

func (p *program) readUntilReady(b *testing.B, log io.Reader) {
	var line string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var record struct {
			Message   string `json:"msg"`
			HTTP      string `json:"http"`
			GRPC      string `json:"grpc"`
			Pages     int64  `json:"kv_pages"`
			PageBytes int64  `json:"page_bytes"`
		}
		line = lines.Text()
		testutil.NoError(b, json.Unmarshal([]byte(line), &record))
		switch record.Message {
		case "listening":
			p.addresses = addresses{record.HTTP, record.GRPC}
		case "ready":
			p.pool = record.Pages * record.PageBytes
			return
		}
	}
	b.Fatalf("the server never became ready: %s", line)
}

// stop fails unless SIGTERM ends the program well.
func (p *program) stop(b *testing.B) {
	if len(p.exited) == 0 {
		testutil.NoError(b, syscall.Kill(p.pid, syscall.SIGTERM))
	}
	select {
	case err := <-p.exited:
		if err != nil {
			b.Errorf("the server died, or was killed at %d MiB: %v", residentCap>>20, err)
		}
	case <-time.After(5 * time.Second):
		b.Error("SIGTERM did not end the server")
	}
}

// proc gives the fields that follow a word in one of the process's files, or none once it has exited.
func (p *program) proc(file, word string) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.pid, file))
	_, rest, _ := strings.Cut(string(text), word)
	return strings.Fields(rest)
}

// memory is in bytes: VmRSS now, or VmHWM at its peak.
func (p *program) memory(name string) int64 {
	fields := p.proc("status", name+":")
	if len(fields) == 0 {
		return 0
	}
	return testutil.Must(strconv.ParseInt(fields[0], 10, 64)) << 10
}

// busy says whether the process uses more than a fifth of a core over the next 100 ms.
func (p *program) busy() bool {
	ticks := func() int {
		fields := p.proc("stat", ")")
		if len(fields) == 0 {
			return 0
		}
		return testutil.Must(strconv.Atoi(fields[11])) + testutil.Must(strconv.Atoi(fields[12])) // user and system, in 10 ms
	}
	before := ticks()
	time.Sleep(100 * time.Millisecond)
	return ticks()-before > 2
}

// call gives the body of a successful reply. A request with no body is a GET.
func (p *program) call(client *http.Client, caller, path, body string) (string, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	c := apiClient{URL: "http://" + p.HTTP, HTTP: client}
	reply, err := c.Do(context.Background(), method, path, body, http.Header{"Authorization": {"Bearer key-" + caller}})
	if err == nil && reply.Status != http.StatusOK {
		err = fmt.Errorf("%s gave %d: %s", path, reply.Status, reply.Body)
	}
	return string(reply.Body), err
}

// total adds up a metric's series.
func total(metrics, name string) (sum float64) {
	for line := range strings.Lines(metrics) {
		if rest, ok := strings.CutPrefix(line, "penstock_"+name); ok && strings.ContainsAny(rest[:1], "{ ") {
			_, value, _ := strings.CutLast(strings.TrimSuffix(rest, "\n"), " ")
			sum += testutil.Must(strconv.ParseFloat(value, 64))
		}
	}
	return sum
}
