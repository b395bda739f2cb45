package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/penstock-llm/penstock/internal/testing/servers"
)

// standIn plays KServe's controller, the Deployment's, the kubelet and KServe's ingress. It makes real Pod
// objects, and runs their commands as local processes. As in KServe, a service stays Ready through a
// rolling update, and a finalizer delays its deletion.
type standIn struct {
	t        *testing.T
	client   dynamic.Interface
	s3       *s3.Client
	penstock string
	dir      string
	running  map[types.UID]*standInService
	all      sync.WaitGroup
	// fault, if set, may give a pod's status in place of starting it. It is asked until it gives none.
	fault atomic.Pointer[func(service string) string]
	// gateway is nil until a test installs the Gateway API.
	gateway atomic.Pointer[standInGateway]
}

type standInService struct {
	gateway       *httptest.Server
	backend       atomic.Pointer[url.URL]
	serving, next *standInPod
}

type standInPod struct {
	*object
	version string
	address atomic.Pointer[url.URL] // once it is ready
	stop    context.CancelFunc
}

func (s *standIn) run(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		list, err := s.client.Resource(services).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: "penstock/version"})
		for i := 0; err == nil && i < len(list.Items); i++ {
			err = s.reconcile(ctx, &list.Items[i])
		}
		if g := s.gateway.Load(); g != nil && err == nil {
			err = g.reconcile(ctx, s.endpoints(list.Items))
		}
		if err != nil && ctx.Err() == nil {
			s.t.Errorf("the stand-in: %v", err)
			return
		}
	}
}

func (s *standIn) patch(ctx context.Context, o *object, patch string, subresource ...string) error {
	resource := services
	if o.GetKind() == "Pod" {
		resource = pods
	}
	_, err := s.client.Resource(resource).Namespace(namespace).Patch(ctx, o.GetName(), types.MergePatchType, []byte(patch),
		metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}, subresource...)
	return err
}

func (s *standIn) reconcile(ctx context.Context, o *object) error {
	service, version := s.running[o.GetUID()], o.GetLabels()["penstock/version"]
	if service == nil {
		service = &standInService{}
		service.gateway = httptest.NewServer(&httputil.ReverseProxy{
			Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(service.backend.Load()) },
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
		})
		context.AfterFunc(ctx, service.gateway.Close)
		s.running[o.GetUID()] = service
		// This fails only if it is gone already, and then there is nothing to do.
		_ = s.patch(ctx, o, `{"metadata": {"finalizers": ["serving.kserve.io/test"]}}`)
		return nil
	}
	retire := func(pod **standInPod) {
		if *pod != nil {
			(*pod).stop()
			_ = s.client.Resource(pods).Namespace(namespace).Delete(ctx, (*pod).GetName(), metav1.DeleteOptions{}) // what stays fails the test
			*pod = nil
		}
	}
	switch {
	case o.GetDeletionTimestamp() != nil:
		retire(&service.serving)
		retire(&service.next)
		return s.patch(ctx, o, `{"metadata": {"finalizers": null}}`)
	case service.serving != nil && service.serving.version == version, service.next != nil && service.next.version != version:
		retire(&service.next)
	case service.next == nil:
		var err error
		service.next, err = s.createPod(ctx, o, version)
		return err
	case service.next.address.Load() != nil:
		service.backend.Store(service.next.address.Load())
		retire(&service.serving)
		service.serving, service.next = service.next, nil
		return s.patch(ctx, o, fmt.Sprintf(`{"status": {"url": %q, "conditions": [{"type": "Ready", "status": "True"}]}}`, service.gateway.URL), "status")
	}
	return nil
}

func (s *standIn) createPod(ctx context.Context, service *object, version string) (*standInPod, error) {
	predictor := service.Object["spec"].(fields)["predictor"].(fields)
	spec := maps.Clone(predictor)
	for _, kserves := range []string{"minReplicas", "maxReplicas", "deploymentStrategy", "storageUris", "autoScaling"} {
		delete(spec, kserves)
	}
	pod, labels := &object{Object: fields{"apiVersion": "v1", "kind": "Pod", "spec": spec}}, service.GetLabels()
	labels["serving.kserve.io/inferenceservice"] = service.GetName()
	pod.SetLabels(labels)
	pod.SetGenerateName(service.GetName() + "-predictor-")
	pod, err := s.client.Resource(pods).Namespace(namespace).Create(ctx, pod, strictly)
	if err != nil {
		return nil, err
	}
	p := &standInPod{object: pod, version: version}
	ctx, p.stop = context.WithCancel(ctx)
	s.all.Go(func() {
		report := func(status string) { _ = s.patch(ctx, pod, `{"status": `+status+`}`, "status") } // the pod may be gone
		for fault := s.fault.Load(); fault != nil && ctx.Err() == nil; fault = s.fault.Load() {
			status := (*fault)(service.GetName())
			if status == "" {
				break
			}
			report(status)
			time.Sleep(50 * time.Millisecond)
		}
		err := s.runContainer(ctx, predictor, func(address *url.URL) {
			report(`{"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}`)
			p.address.Store(address)
		})
		report(crashed(fmt.Sprint(err)))
	})
	return p, nil
}

func crashed(log string) string {
	message, _ := json.Marshal(log)
	return fmt.Sprintf(`{"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [{"name": "kserve-container",
		"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"reason": "Error", "exitCode": 1, "message": %s}}}]}`, message)
}

type predictorSpec struct {
	StorageUris []struct{ URI, MountPath string }
	Volumes     []struct {
		Name                  string
		ConfigMap             struct{ Name string }
		PersistentVolumeClaim struct{ ClaimName string }
	}
	Containers []struct {
		Args []string
		Env  []struct {
			Name, Value string
			ValueFrom   struct{ SecretKeyRef struct{ Name, Key string } }
		}
		EnvFrom      []struct{ SecretRef struct{ Name string } }
		VolumeMounts []struct{ Name, MountPath, SubPath string }
		StartupProbe struct{ HTTPGet struct{ Path string } }
	}
}

var variable = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// runContainer returns when the process has ended. A folder stands for the root, and a free port for each of the pod's.
func (s *standIn) runContainer(ctx context.Context, predictor fields, onReady func(*url.URL)) error {
	var spec predictorSpec
	data, err := json.Marshal(predictor)
	if err == nil {
		err = json.Unmarshal(data, &spec, json.MatchCaseInsensitiveNames(true))
	}
	root, rootErr := os.MkdirTemp(s.dir, "pod")
	if err != nil || rootErr != nil {
		return fmt.Errorf("%w, %w", err, rootErr)
	}
	container, port := spec.Containers[0], servers.FreePorts(s.t, 1)[0]
	local := strings.NewReplacer("/mnt/", root+"/mnt/", "/etc/", root+"/etc/", "=0.0.0.0", "=127.0.0.1", "=8080", fmt.Sprint("=", port), "=8081", "=0")
	env, err := s.furnish(ctx, spec, root, local)
	if err != nil {
		return err
	}
	var log bytes.Buffer
	process := exec.CommandContext(ctx, s.penstock)
	process.Env, process.Stderr = []string{"HOME=" + root, "PENSTOCK_MODEL_DIR=" + root + "/mnt/models", "PENSTOCK_THREADS=1", "PENSTOCK_KV_PAGES=64"}, &log
	for name, value := range env {
		process.Env = append(process.Env, name+"="+value)
	}
	for _, arg := range container.Args {
		process.Args = append(process.Args, variable.ReplaceAllStringFunc(local.Replace(arg), func(match string) string {
			if value, found := env[strings.Trim(match, "$()")]; found {
				return value
			}
			return strings.Replace(match, "$$", "$", 1)
		}))
	}
	probing, stop := context.WithCancel(ctx)
	defer stop()
	s.all.Go(func() {
		address := &url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", port)}
		for ; probing.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if response, err := http.Get(address.String() + container.StartupProbe.HTTPGet.Path); err == nil {
				if response.Body.Close(); response.StatusCode == http.StatusOK {
					onReady(address)
					return
				}
			}
		}
	})
	err = process.Run()
	return fmt.Errorf("%w: %s", err, &log)
}

// furnish fills a pod's volumes, and gives its environment.
func (s *standIn) furnish(ctx context.Context, spec predictorSpec, root string, local *strings.Replacer) (map[string]string, error) {
	container, env := spec.Containers[0], map[string]string{}
	for _, source := range container.EnvFrom {
		data, err := s.secret(ctx, source.SecretRef.Name)
		if err != nil {
			return nil, err
		}
		maps.Copy(env, data)
	}
	for _, v := range container.Env {
		if ref := v.ValueFrom.SecretKeyRef; ref.Name != "" {
			data, err := s.secret(ctx, ref.Name)
			if err != nil {
				return nil, err
			}
			v.Value = data[ref.Key]
		}
		env[v.Name] = v.Value
	}
	if uri := env["STORAGE_URI"]; uri != "" {
		spec.StorageUris = append(spec.StorageUris, struct{ URI, MountPath string }{uri, "/mnt/models"})
	}
	for _, model := range spec.StorageUris {
		if err := s.download(ctx, model.URI, root+model.MountPath); err != nil {
			return nil, err
		}
	}
	for _, volume := range spec.Volumes {
		for _, mount := range container.VolumeMounts {
			if claim := volume.PersistentVolumeClaim.ClaimName; mount.Name == volume.Name && claim != "" {
				if err := s.download(ctx, "pvc://"+claim+"/"+mount.SubPath, root+mount.MountPath); err != nil {
					return nil, err
				}
			}
			if mount.Name != volume.Name || volume.ConfigMap.Name == "" {
				continue
			}
			configMap, err := s.client.Resource(configMaps).Namespace(namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			for name, text := range configMap.Object["data"].(fields) {
				if err := save(filepath.Join(root, mount.MountPath, name), strings.NewReader(local.Replace(text.(string)))); err != nil {
					return nil, err
				}
			}
		}
	}
	return env, nil
}

func (s *standIn) secret(ctx context.Context, name string) (map[string]string, error) {
	secret, err := s.client.Resource(secrets).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	data := map[string]string{}
	for name, value := range secret.Object["data"].(fields) {
		decoded, _ := base64.StdEncoding.DecodeString(value.(string)) // the API server has checked it
		data[name] = string(decoded)
	}
	return data, nil
}

// download takes every key that starts with the prefix, as KServe's storage initializer does. A
// folder under claims stands for a volume.
func (s *standIn) download(ctx context.Context, uri, dir string) error {
	if path, onVolume := strings.CutPrefix(uri, "pvc://"); onVolume {
		return os.CopyFS(dir, os.DirFS(filepath.Join(s.dir, "claims", path)))
	}
	name, prefix, _ := strings.Cut(strings.TrimPrefix(uri, "s3://"), "/")
	list, err := s.s3.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &name, Prefix: &prefix})
	for i := 0; err == nil && i < len(list.Contents); i++ {
		var file *s3.GetObjectOutput
		if file, err = s.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: &name, Key: list.Contents[i].Key}); err == nil {
			err = save(filepath.Join(dir, strings.TrimPrefix(*list.Contents[i].Key, prefix)), file.Body)
			file.Body.Close()
		}
	}
	return err
}

func save(path string, content io.Reader) error {
	data, err := io.ReadAll(content)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
