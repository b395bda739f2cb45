package server

import (
	"bufio"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"syscall"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// A server whose costs are measured has a process of its own, so that they exclude its clients'.
// It is this test binary, which answers each line of its input with its usage.

const processVariable = "PENSTOCK_LOAD_SERVER"

type processSettings struct {
	Dir         string
	Step        time.Duration
	DecodeBatch int
	Profile     string // a file for a CPU profile
	Record      string
}

type usage struct {
	CPU time.Duration
	// If they were asked for: the bytes of objects and stacks, and those that Go holds of the system's.
	Live, Held int64
	engine.Stats
}

func serveParent(encoded string) {
	var settings processSettings
	check(json.Unmarshal([]byte(encoded), &settings))
	r := setup{
		dir: settings.Dir, engine: engine.Options{DecodeBatch: settings.DecodeBatch},
		server: Options{Logger: slog.New(slog.NewJSONHandler(io.Discard, nil)), Record: settings.Record},
	}.serve(paced{settings.Step, testutil.Must(model.ReadConfig(settings.Dir)).Vocabulary})
	runtime.GC()
	if settings.Profile != "" {
		check(pprof.StartCPUProfile(testutil.Must(os.Create(settings.Profile))))
		defer pprof.StopCPUProfile()
	}
	out := json.NewEncoder(os.Stdout)
	check(out.Encode(r.addresses))
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		var system syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &system))
		u := usage{CPU: time.Duration(system.Utime.Nano() + system.Stime.Nano()), Stats: r.engine.Stats()}
		if in.Text() == "memory" {
			debug.FreeOSMemory()
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			u.Live, u.Held = int64(m.HeapAlloc+m.StackInuse), int64(m.Sys-m.HeapReleased)
		}
		check(out.Encode(u))
	}
	check(r.stop())
}

type process struct {
	addresses
	in  io.Writer
	out *json.Decoder
}

func startProcess(t testing.TB, settings processSettings) *process {
	command := exec.Command(testutil.Must(os.Executable()))
	command.Env, command.Stderr = append(os.Environ(), processVariable+"="+string(testutil.Must(json.Marshal(settings)))), os.Stderr
	in := testutil.Must(command.StdinPipe())
	p := &process{in: in, out: json.NewDecoder(testutil.Must(command.StdoutPipe()))}
	check(command.Start())
	t.Cleanup(func() {
		check(in.Close())
		if err := command.Wait(); err != nil {
			t.Errorf("the server's process: %v", err)
		}
	})
	check(p.out.Decode(&p.addresses))
	return p
}

func (p *process) ask(line string) (u usage) {
	testutil.Must(io.WriteString(p.in, line+"\n"))
	check(p.out.Decode(&u))
	return u
}

func (p *process) usage() usage  { return p.ask("") }
func (p *process) memory() usage { return p.ask("memory") }
