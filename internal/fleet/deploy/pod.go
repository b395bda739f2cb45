package deploy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/submission"
)

const (
	httpPort, grpcPort = preflight.HTTPPort, preflight.GRPCPort
	modelsDir          = "/mnt/models"
	settingsDir        = "/etc/penstock"
	volumesDir         = "/mnt/volumes"
	imageUser          = 65532

	// preStopSeconds lets load balancers drop a pod before it starts to refuse requests.
	preStopSeconds = 5
	// exitSeconds covers the five seconds that the server may take to exit after its drain, in which it flushes its record
	// and its traces.
	exitSeconds = 10
)

// fields is a part of a Kubernetes object.
type fields = map[string]any

// podSpec defines its own container and uses no ServingRuntime. Nothing then has to be installed, and KServe doesn't
// expand templates in its arguments.
func (s Service) podSpec(role, settingsName string, models []*artifact) fields {
	d := s.submission.Deploy
	resources, gpus, _ := preflight.Resources(d) // [preflight.Read] has checked both
	flags, given, _ := preflight.ServeFlags(d)
	drain := flags.DrainTimeout
	container := fields{
		"name": "kserve-container", "image": d.Image, "args": serveArgs(d, role, given, gpus, drain), "resources": submission.Plain(resources),
		"ports": []fields{
			{"name": "http", "containerPort": httpPort, "protocol": "TCP"},
			{"name": "grpc", "containerPort": grpcPort, "protocol": "TCP"},
		},
		// The ports open before the model loads, so KServe's TCP probe would pass too early.
		"startupProbe":             probe("/health", 2, 900),
		"readinessProbe":           probe("/health", 5, 2),
		"livenessProbe":            probe("/v2/health/live", 10, 3),
		"lifecycle":                fields{"preStop": fields{"sleep": fields{"seconds": preStopSeconds}}},
		"terminationMessagePolicy": "FallbackToLogsOnError",
		"securityContext": fields{
			"runAsNonRoot": true, "runAsUser": imageUser, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
			"capabilities": fields{"drop": []string{"ALL"}},
		},
		"volumeMounts": []fields{{"name": "settings", "mountPath": settingsDir, "readOnly": true}, {"name": "tmp", "mountPath": "/tmp"}},
	}
	pod := fields{
		"containers":                    []fields{container},
		"volumes":                       []fields{{"name": "settings", "configMap": fields{"name": settingsName}}, {"name": "tmp", "emptyDir": fields{}}},
		"terminationGracePeriodSeconds": preStopSeconds + int((drain+time.Second-1)/time.Second) + exitSeconds,
		"securityContext":               fields{"seccompProfile": fields{"type": "RuntimeDefault"}},
		"enableServiceLinks":            false, // a Service named penstock-... would set PENSTOCK_* variables
	}
	if s.ownKey {
		d.EnvFrom = slices.Concat([]submission.EnvSource{{SecretRef: &submission.Reference{Name: s.keyName()}}}, d.EnvFrom)
	}
	if len(models) == 1 {
		d.Env = slices.Concat([]submission.EnvVar{{Name: "STORAGE_URI", Value: submission.Literal(models[0].address())}}, d.Env)
	} else {
		mountModels(pod, container, models)
	}
	setIf := func(given bool, in fields, key string, value any) {
		if given {
			in[key] = submission.Plain(value)
		}
	}
	setIf(len(d.Env) > 0, container, "env", d.Env)
	setIf(len(d.EnvFrom) > 0, container, "envFrom", d.EnvFrom)
	setIf(len(d.NodeSelector) > 0, pod, "nodeSelector", d.NodeSelector)
	setIf(len(d.Tolerations) > 0, pod, "tolerations", d.Tolerations)
	setIf(d.Affinity != nil, pod, "affinity", d.Affinity)
	setIf(len(d.ImagePullSecrets) > 0, pod, "imagePullSecrets", d.ImagePullSecrets)
	setIf(d.ServiceAccount != "", pod, "serviceAccountName", d.ServiceAccount)
	return pod
}

// mountModels mounts a volume itself, since KServe's storageUris would leave out the folder on it.
func mountModels(pod, container fields, models []*artifact) {
	add := func(in fields, key string, item fields) {
		list, _ := in[key].([]fields)
		in[key] = append(list, item)
	}
	for _, a := range models {
		path, onVolume := strings.CutPrefix(a.address(), volumeScheme)
		if !onVolume {
			add(pod, "storageUris", fields{"uri": a.address(), "mountPath": a.mountPath()})
			continue
		}
		claim, folder, _ := strings.Cut(path, "/")
		name := "claim-" + digest(claim)[:versionDigits] // a pod that lists one claim twice may never start
		if !slices.ContainsFunc(pod["volumes"].([]fields), func(v fields) bool { return v["name"] == name }) {
			add(pod, "volumes", fields{"name": name, "persistentVolumeClaim": fields{"claimName": claim, "readOnly": true}})
		}
		add(container, "volumeMounts", fields{"name": name, "mountPath": a.mountPath(), "subPath": folder, "readOnly": true})
	}
}

func serveArgs(d submission.Deploy, role string, given []string, gpus int, drain time.Duration) []string {
	args := []string{
		"serve", "--submission=" + settingsDir + "/" + settingsKey,
		"--host=0.0.0.0", fmt.Sprint("--http-port=", httpPort), fmt.Sprint("--grpc-port=", grpcPort),
	}
	if d.NoAuth {
		args = append(args, "--no-auth")
	}
	if !slices.Contains(given, "--device") {
		args = append(args, "--device="+[]string{"cpu", "cuda", "cuda:all"}[min(gpus, 2)])
	}
	// Even the default is spelled out, or a variable could outgrow the grace period.
	if !slices.Contains(given, "--drain-timeout") {
		args = append(args, "--drain-timeout="+drain.String())
	}
	for _, arg := range d.ServeArgs {
		args = append(args, strings.ReplaceAll(string(arg), "$", "$$")) // the kubelet expands $(VAR), and halves $$
	}
	if role == candidate && preflight.Records(d) { // its only calls are the gates'; of two such flags the last counts
		args = append(args, "--record-share=0")
	}
	return args
}

func probe(path string, periodSeconds, failures int) fields {
	return fields{"httpGet": fields{"path": path, "port": httpPort}, "periodSeconds": periodSeconds, "timeoutSeconds": 2, "failureThreshold": failures}
}
