package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/penstock-llm/penstock/internal/submission"
)

const (
	httpPort, grpcPort = 8080, 8081
	modelsDir          = "/mnt/models"
	settingsDir        = "/etc/penstock"
	gpuResource        = "nvidia.com/gpu"
	imageUser          = 65532

	// preStopSeconds lets load balancers drop a pod before it starts to refuse requests.
	preStopSeconds = 5
	// exitSeconds covers the four that the server may take after its drain.
	exitSeconds = 10
)

// fields is a part of a Kubernetes object.
type fields = map[string]any

// podSpec is for a container of our own rather than a ServingRuntime's: it needs nothing installed,
// and KServe runs only a runtime's container through its templates.
func (s Service) podSpec(settingsName string) (fields, error) {
	d := s.submission.Deploy
	gpus, gpuErr := countGPUs(d)
	resources, resourceErr := podResources(d.Resources, gpus)
	drain, drainErr := drainTimeout(d.ServeArgs)
	if err := cmp.Or(gpuErr, resourceErr, drainErr, checkServeArgs(d.ServeArgs)); err != nil {
		return nil, err
	}
	container := fields{
		"name": "kserve-container", "image": d.Image, "args": serveArgs(d.ServeArgs, gpus), "resources": resources,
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
	if len(d.EnvFrom) > 0 {
		container["envFrom"] = submission.Plain(d.EnvFrom)
	}
	if len(d.NodeSelector) > 0 {
		pod["nodeSelector"] = d.NodeSelector
	}
	if len(d.Tolerations) > 0 {
		pod["tolerations"] = submission.Plain(d.Tolerations)
	}
	if d.ServiceAccount != "" {
		pod["serviceAccountName"] = d.ServiceAccount
	}
	return pod, nil
}

func probe(path string, periodSeconds, failures int) fields {
	return fields{"httpGet": fields{"path": path, "port": httpPort}, "periodSeconds": periodSeconds, "timeoutSeconds": 2, "failureThreshold": failures}
}

// countGPUs also reads the resources, where Kubernetes' users are used to asking for them.
func countGPUs(d submission.Deploy) (int, error) {
	gpus := d.GPUs
	for _, amounts := range []map[string]submission.Literal{d.Resources.Limits, d.Resources.Requests} {
		if amount, given := amounts[gpuResource]; given {
			n, err := strconv.Atoi(string(amount))
			if err != nil || n < 0 || gpus != nil && *gpus != n {
				return 0, errors.New("deploy.resources and deploy.gpus must agree on a whole number of " + gpuResource + ": keep only deploy.gpus")
			}
			gpus = &n
		}
	}
	return *cmp.Or(gpus, new(0)), nil
}

// podResources leaves no request or limit unset, since KServe would make it 1 CPU or 2 GiB whatever the other is.
func podResources(r submission.Resources, gpus int) (fields, error) {
	requests := map[string]submission.Literal{"cpu": "2", "memory": "4Gi"}
	if gpus > 0 {
		literal := func(n int, unit string) submission.Literal { return submission.Literal(strconv.Itoa(n) + unit) }
		requests = map[string]submission.Literal{"cpu": literal(4*gpus, ""), "memory": literal(16*gpus, "Gi"), gpuResource: literal(gpus, "")}
	}
	maps.Copy(requests, r.Limits)
	maps.Copy(requests, r.Requests)
	limits := maps.Clone(requests)
	maps.Copy(limits, r.Limits)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		request, requestErr := resource.ParseQuantity(string(requests[name]))
		limit, limitErr := resource.ParseQuantity(string(limits[name]))
		if requestErr != nil || limitErr != nil || request.Sign() < 0 || request.Cmp(limit) > 0 {
			return nil, fmt.Errorf("deploy.resources has a request of %q and a limit of %q for %s: "+
				"give quantities such as 4 or 16Gi, the request no more than the limit", requests[name], limits[name], name)
		}
	}
	return fields{"requests": requests, "limits": limits}, nil
}
