//go:build linux

// Package deploy_test checks the container image, the dashboard and the alerts.
package deploy_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// enter does what a container runtime would: a read-only root, and no writable place but /tmp.
const enter = `root=$1 model=$2 user=$3; shift 3
mount --bind -o ro "$root" "$root"
mount --bind -o ro "$model" "$root/mnt/models"
mount -t tmpfs tmpfs "$root/tmp"
mount -t proc proc "$root/proc"
exec "$(PATH=$PATH:/usr/sbin command -v chroot)" --userspec="$user" --groups= "$root" "$@"`

type image struct {
	root   string
	config struct {
		User                 string
		Env, Entrypoint, Cmd []string
	}
}

func TestImage(t *testing.T) {
	name := os.Getenv("PENSTOCK_TEST_IMAGE")
	if name == "" {
		t.Skip("it needs root and the built images: run make image-test")
	}
	model := fixture.Scripted(t, fixture.Script{Pieces: []string{" from", " the", " image"}})
	output(t, "chmod", "-R", "a+rX", model)
	var kserve struct {
		Spec struct{ Containers []struct{ Args []string } }
	}
	manifest, err := os.ReadFile("runtime.yaml")
	testutil.NoError(t, err)
	testutil.NoError(t, yaml.Unmarshal([]byte(strings.ReplaceAll(string(manifest), "{{.Name}}", "chat")), &kserve))

	for target, limit := range map[string]int64{"slim": 100e6, "full": 1e9} {
		t.Run(target, func(t *testing.T) {
			isolateNetwork(t)
			i := unpack(t, name+":"+target)
			size := i.size(t)
			if t.Logf("the image takes %.1f MB", float64(size)/1e6); size >= limit {
				t.Errorf("that is not under %d MB", limit/1e6)
			}
			if roots, _ := os.ReadFile(filepath.Join(i.root, "etc/ssl/certs/ca-certificates.crt")); strings.Count(string(roots), "BEGIN CERTIFICATE") < 100 {
				t.Error("the CA certificates are missing")
			}
			if text, err := i.command(t, model, i.config.Cmd...).CombinedOutput(); err == nil || !strings.Contains(string(text), "--no-auth") {
				t.Errorf("starting without a key gave %v: %s", err, text)
			}
			i.predict(t, model, i.config.Cmd, "models")
			i.predict(t, model, kserve.Spec.Containers[0].Args, "chat")

			// The loader says what it starts. It fails if the library is there, but not all that it needs.
			load := i.command(t, model, "--version")
			load.Env = append(slices.Clip(load.Env), "LD_PRELOAD=libcublasLt.so.12", "LD_DEBUG=libs")
			if text, err := load.CombinedOutput(); err != nil || strings.Contains(string(text), "calling init: /opt/cublaslt/") != (target == "full") {
				t.Errorf("loading cuBLASLt gave %v: %s", err, text)
			}
		})
	}
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	command := exec.Command(program, args...)
	command.Stderr = t.Output()
	text, err := command.Output()
	testutil.NoError(t, err)
	return strings.TrimSpace(string(text))
}

func unpack(t *testing.T, name string) image {
	t.Helper()
	container := output(t, "buildah", "from", "--pull-never", name)
	t.Cleanup(func() { output(t, "buildah", "rm", container) })
	i := image{root: output(t, "buildah", "mount", container)}
	var inspected struct {
		OCIv1 struct{ Config json.RawMessage }
	}
	testutil.NoError(t, json.Unmarshal([]byte(output(t, "buildah", "inspect", "--type=image", name)), &inspected))
	testutil.NoError(t, json.Unmarshal(inspected.OCIv1.Config, &i.config))
	testutil.NoError(t, os.MkdirAll(filepath.Join(i.root, "proc"), 0o755))
	return i
}

func (i image) size(t *testing.T) (bytes int64) {
	t.Helper()
	testutil.NoError(t, filepath.Walk(i.root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += info.Size()
		}
		return err
	}))
	return bytes
}

func (i image) command(t *testing.T, model string, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), "sh", slices.Concat([]string{"-euc", enter, "enter", i.root, model, i.config.User}, i.config.Entrypoint, args)...)
	command.Env, command.SysProcAttr = i.config.Env, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return command
}

// isolateNetwork gives the programs that this test starts a loopback of their own, so that the image's
// ports are free and nothing else reaches them. The thread stays locked, and so ends with the test.
func isolateNetwork(t *testing.T) {
	t.Helper()
	runtime.LockOSThread()
	testutil.NoError(t, syscall.Unshare(syscall.CLONE_NEWNET))
	output(t, "ip", "link", "set", "lo", "up")
}

func (i image) predict(t *testing.T, model string, args []string, name string) {
	t.Helper()
	const key = "sesame"
	server := i.command(t, model, args...)
	server.Env = append(slices.Clip(server.Env), "PENSTOCK_API_KEY="+key)
	stderr, err := server.StderrPipe()
	testutil.NoError(t, err)
	testutil.NoError(t, server.Start())
	for log := bufio.NewScanner(stderr); log.Scan() && !strings.Contains(log.Text(), "Try:"); {
		t.Log(log.Text())
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.Process.Pid))
	if !strings.Contains(string(status), "Uid:\t65532\t65532") || !strings.Contains(string(status), "CapEff:\t0000000000000000") {
		t.Errorf("it does not run as the image's user, without privileges:\n%s", status)
	}
	// A server on 127.0.0.1 alone would not answer at this address.
	const host = "127.0.0.2"
	curl := func(args ...string) string {
		return output(t, "curl", append([]string{"-sS", "--noproxy", "*"}, args...)...)
	}
	request := []string{"-i", host + ":8080/v1/models/" + name + ":predict", "-d", `{"instances": ["Hello"]}`}
	if reply := curl(request...); !strings.HasPrefix(reply, "HTTP/1.1 401") {
		t.Errorf("%v answered a call without the key with %s", args, reply)
	}
	if reply := curl(append(request, "-H", "Authorization: Bearer "+key)...); !strings.Contains(reply, `[" from the image"]`) {
		t.Errorf("%v answered %s", args, reply)
	}
	if reply := curl("-i", "--http2-prior-knowledge", host+":8081"); !strings.Contains(reply, "grpc-status") {
		t.Errorf("the gRPC port answered %s", reply)
	}
	testutil.NoError(t, server.Process.Signal(syscall.SIGTERM))
	testutil.NoError(t, server.Wait())
}
