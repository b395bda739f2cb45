package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// cluster is a real API server, etcd and S3 server, with the stand-in and the built programs.
type cluster struct {
	*standIn
	env []string
}

func newCluster(t *testing.T) *cluster {
	kubernetes, weed := os.Getenv("PENSTOCK_TEST_KUBERNETES"), os.Getenv("PENSTOCK_TEST_WEED")
	if kubernetes == "" || weed == "" {
		t.Skip("it needs kube-apiserver, etcd and SeaweedFS, which make integration-ship installs")
	}
	dir, store := t.TempDir(), startS3(t, weed)
	kubeconfig, connect := startKubernetes(t, kubernetes)
	testutil.Build(t, dir, "penstockctl")
	penstock := testutil.Build(t, dir, "penstock")
	client := connect()
	grantManualsRole(t, client)
	installKServesDefinition(t, client, services)
	installKServesDefinition(t, client, runtimes)
	testutil.Eventually(t, func() error {
		_, err := store.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(bucket)})
		return err
	})
	s := &standIn{t: t, client: client, s3: store, penstock: penstock, dir: dir, running: map[types.UID]*standInService{}}
	s.all.Go(func() { s.run(t.Context()) })
	t.Cleanup(s.all.Wait)
	return &cluster{s, []string{
		"HOME=" + dir, "PENSTOCK_KUBECONFIG=" + kubeconfig, "PENSTOCK_TIMEOUT=1m", "HF_HUB_OFFLINE=1", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ENDPOINT_URL=" + *store.Options().BaseEndpoint, "AWS_ACCESS_KEY_ID=" + s3Key, "AWS_SECRET_ACCESS_KEY=" + s3Secret,
	}}
}

// result has stdout and stderr together.
type result struct {
	output string
	err    error
}

// watch runs penstockctl, and calls act once its output so far matches a pattern.
func (c *cluster) watch(t *testing.T, pattern string, act func(*os.Process), args ...string) result {
	t.Helper()
	command := exec.CommandContext(t.Context(), filepath.Join(c.dir, "penstockctl"), args...)
	pipe, err := command.StdoutPipe()
	command.Env, command.Stderr = c.env, command.Stdout
	testutil.NoError(t, err, command.Start())
	var output bytes.Buffer
	for lines, cue := bufio.NewScanner(io.TeeReader(pipe, &output)), regexp.MustCompile("(?s)"+pattern); lines.Scan(); {
		if act != nil && cue.Match(output.Bytes()) {
			act(command.Process)
			act = nil
		}
	}
	t.Logf("penstockctl %s:\n%s", args[0], &output)
	return result{output.String(), command.Wait()}
}

func (c *cluster) ctl(t *testing.T, args ...string) result {
	t.Helper()
	return c.watch(t, "", nil, args...)
}

func terminate(p *os.Process) { _ = p.Signal(syscall.SIGTERM) } // the result shows whether it arrived

func (r result) want(t *testing.T, success bool, pattern string) (groups []string) {
	t.Helper()
	if groups = regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(r.output); (r.err == nil) != success || groups == nil {
		t.Fatalf("got the error %v; want success to be %v, and output like %s", r.err, success, pattern)
	}
	return groups[1:]
}

func (c *cluster) add(t *testing.T, resource schema.GroupVersionResource, text string) {
	t.Helper()
	_, err := c.client.Resource(resource).Namespace(namespace).Create(t.Context(), parse(t, text), strictly)
	testutil.NoError(t, err)
}

// contents describes all that is in the namespace, but for statuses and counters.
func (c *cluster) contents(t *testing.T) (text string) {
	for _, resource := range []schema.GroupVersionResource{services, configMaps, pods} {
		list, err := c.client.Resource(resource).Namespace(namespace).List(t.Context(), metav1.ListOptions{})
		testutil.NoError(t, err)
		for _, o := range list.Items {
			text += fmt.Sprintln(o.GetKind(), o.GetName(), o.GetUID(), o.GetLabels(), o.GetAnnotations(), o.Object["spec"])
		}
	}
	return text
}

// settle waits for the stand-in to finish deleting, and gives the contents.
func (c *cluster) settle(t *testing.T) (text string) {
	t.Helper()
	testutil.Eventually(t, func() error {
		if text = c.contents(t); strings.Contains(text, "-candidate") || strings.Count(text, "\nPod ") > 1 {
			return fmt.Errorf("a candidate or a spare pod remains:\n%s", text)
		}
		return nil
	})
	return text
}

// inject gives a service's new pods a status, for as long as holds says.
func (c *cluster) inject(t *testing.T, service, status string, holds func() bool) {
	c.fault.Store(new(func(name string) string {
		if name == service && holds() {
			return status
		}
		return ""
	}))
	t.Cleanup(func() { c.fault.Store(nil) })
}

func call(t *testing.T, method, url, key, body string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	testutil.NoError(t, err)
	return send(t, request, key)
}

func send(t *testing.T, request *http.Request, key string) (int, string) {
	t.Helper()
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := http.DefaultClient.Do(request)
	testutil.NoError(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	testutil.NoError(t, err)
	return response.StatusCode, string(reply)
}
