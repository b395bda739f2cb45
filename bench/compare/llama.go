package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/kernels"
)

// batchedBench is the peers' bare engine, which neither samples nor speaks HTTP.
const batchedBench = "llama-batched-bench"

// peerEngines times llama-batched-bench for each peer whose folder was given. No peer has FP8.
func (b *benchmark) peerEngines(s shape, format kernels.Format, w bench.Workload) (peers []*contender) {
	for _, p := range []struct {
		name, dir string
		flagSets  []string
	}{{"ik_llama.cpp", b.IKLlamaCpp, b.IKFlags}, {"llama.cpp", b.LlamaCpp, b.LlamaFlags}} {
		if p.dir == "" || format == kernels.FP8 {
			continue
		}
		peers = append(peers, peer(p.name, p.flagSets, func(ctx context.Context, flags string) (timing, error) {
			flags = fmt.Sprintf("-npp %d -ntg %d -npl %d -pps %s", w.InputTokens, w.OutputTokens, w.BestOf, flags)
			output, err := b.peerCommand(ctx, filepath.Join(p.dir, batchedBench), s, format, flags).CombinedOutput()
			var took timing
			if err == nil {
				took, err = parseBatchedBench(string(output))
			}
			return took, withOutput(err, output)
		}))
	}
	return peers
}

func (b *benchmark) peerCommand(ctx context.Context, program string, s shape, format kernels.Format, flags string) *exec.Cmd {
	// If Abs fails, so will the command, with a better message.
	program, _ = filepath.Abs(program)
	gguf, _ := filepath.Abs(filepath.Join(b.GGUFDir, fmt.Sprintf("%s.%s.gguf", s.name, format)))
	args := strings.Fields(fmt.Sprintf("-t %d -tb %[1]d %s", b.Threads, flags))
	command := exec.CommandContext(ctx, program, append(args, "-m", gguf)...)
	command.Dir = os.TempDir() // ik_llama.cpp leaves a log where it runs
	return command
}

// parseBatchedBench reads the first row of the table that both peers print. Its times leave out loading.
func parseBatchedBench(output string) (t timing, err error) {
	for line := range strings.Lines(output) {
		var other float64
		if _, err := fmt.Sscan(strings.ReplaceAll(line, "|", " "),
			&other, &other, &other, &other, &t.prefill, &other, &other, &other, &t.total); err == nil && line[0] == '|' {
			return t, nil
		}
	}
	return timing{}, errors.New("it printed no result; its context (-c) may be too small")
}

// withOutput adds the end of a program's output to its error, if there is one.
func withOutput(err error, output []byte) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\n%s", err, output[max(len(output)-1000, 0):])
}

func (b *benchmark) llamaServer() string { return filepath.Join(b.LlamaCpp, "llama-server") }

// hasLlamaServer says so if llama.cpp's folder was given, but lacks it.
func (b *benchmark) hasLlamaServer() bool {
	if b.LlamaCpp == "" {
		return false
	}
	_, err := os.Stat(b.llamaServer())
	if err != nil {
		fmt.Printf("  llama-server is left out: %v\n", err)
	}
	return err == nil
}

// withLlamaServer starts one afresh, so that no earlier run's prompts crowd its cache, and stops it after use.
func (b *benchmark) withLlamaServer(ctx context.Context, s shape, flags string, use func(url string) error) error {
	free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	url, port := "http://"+free.Addr().String(), free.Addr().(*net.TCPAddr).Port
	if err := free.Close(); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var log bytes.Buffer
	command := b.peerCommand(running, b.llamaServer(), s, kernels.Int8, fmt.Sprintf("--host 127.0.0.1 --port %d %s", port, flags))
	command.Stdout, command.Stderr = &log, &log
	if err := command.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() {
		_ = command.Wait() // its log says more
		close(ended)
	}()

	if err = awaitHealth(url, ended); err == nil {
		err = use(url)
	}
	stop()
	<-ended
	return withOutput(err, log.Bytes())
}

func awaitHealth(url string, ended <-chan struct{}) error {
	for {
		if _, err := get(url + "/health"); err == nil {
			return nil
		}
		select {
		case <-ended:
			return errors.New("it ended before it was ready")
		case <-time.After(100 * time.Millisecond):
		}
	}
}
