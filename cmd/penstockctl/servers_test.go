package main

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/penstock-llm/penstock/internal/testing/servers"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

type (
	object = unstructured.Unstructured
	fields = map[string]any
)

const namespace, bucket, s3Key, s3Secret = "models", "models", "writer", "not-a-secret"

var (
	services   = schema.GroupVersionResource{Group: "serving.kserve.io", Version: "v1beta1", Resource: "inferenceservices"}
	runtimes   = schema.GroupVersionResource{Group: "serving.kserve.io", Version: "v1alpha1", Resource: "clusterservingruntimes"}
	configMaps = core("configmaps")
	pods       = core("pods")
	secrets    = core("secrets")
	strictly   = metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict}
)

func core(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: resource}
}

func parse(t *testing.T, text string) *object {
	t.Helper()
	var o object
	testutil.NoError(t, yaml.Unmarshal([]byte(text), &o.Object))
	return &o
}

// startS3 returns before the server is up.
func startS3(t *testing.T, weed string) *s3.Client {
	endpoint := servers.StartSeaweedFS(t, weed, fmt.Sprintf(
		`{"identities": [{"name": "writer", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, s3Key, s3Secret))
	return s3.New(s3.Options{
		BaseEndpoint: &endpoint, UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: s3Key, SecretAccessKey: s3Secret}, nil
		}),
	})
}

// startKubernetes gives a kubeconfig whose current context is a user with only the permissions in the
// manual, and the client of an administrator. It returns before the server is up.
func startKubernetes(t *testing.T, bin string) (kubeconfig string, connect func() dynamic.Interface) {
	dir, ports := t.TempDir(), servers.FreePorts(t, 3)
	etcd, peer := fmt.Sprint("http://127.0.0.1:", ports[0]), fmt.Sprint("http://127.0.0.1:", ports[1])
	servers.Start(t, dir, filepath.Join(bin, "etcd"), "--data-dir=etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer, "--unsafe-no-fsync")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testutil.NoError(t, err)
	testutil.WriteFile(t, filepath.Join(dir, "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	admin, user := rand.Text(), rand.Text()
	testutil.WriteFile(t, filepath.Join(dir, "tokens.csv"), admin+",admin,1,system:masters\n"+user+",shipper,2\n")
	servers.Start(t, dir, filepath.Join(bin, "kube-apiserver"), append(strings.Fields(`--bind-address=127.0.0.1 --advertise-address=127.0.0.1
		--endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=127.1.0.0/24
		--service-account-key-file=key.pem --service-account-signing-key-file=key.pem --service-account-issuer=test
		--disable-admission-plugins=ServiceAccount --enable-priority-and-fairness=false`),
		"--etcd-servers="+etcd, fmt.Sprint("--secure-port=", ports[2]))...)
	kubeconfig = testutil.WriteFile(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`
clusters: [{name: test, cluster: {server: "https://127.0.0.1:%d", certificate-authority: certs/apiserver.crt}}]
users: [{name: shipper, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: shipper, namespace: %s}}]
current-context: test`, ports[2], user, namespace))

	return kubeconfig, func() (client dynamic.Interface) {
		testutil.Eventually(t, func() error {
			file, err := clientcmd.LoadFromFile(kubeconfig)
			testutil.NoError(t, err, clientcmd.ResolveLocalPaths(file))
			config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
			if err != nil {
				return err // the certificate is not written yet
			}
			config.BearerToken, config.QPS = admin, -1
			if client, err = dynamic.NewForConfig(config); err != nil {
				return err
			}
			// The API server holds every pod that the stand-in makes to the strictest security profile.
			_, err = client.Resource(core("namespaces")).Create(t.Context(), parse(t, fmt.Sprintf(
				`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, namespace)), strictly)
			return err
		})
		return client
	}
}

// grantManualsRole gives the user the Role that the manual prints.
func grantManualsRole(t *testing.T, client dynamic.Interface) {
	manual, err := os.ReadFile("../../docs/deployment.md")
	testutil.NoError(t, err)
	_, role, _ := strings.Cut(string(manual), "```yaml\napiVersion: rbac")
	role, _, _ = strings.Cut("apiVersion: rbac"+role, "```")
	for resource, text := range map[string]string{"roles": role, "rolebindings": `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding,
		metadata: {name: shipper}, roleRef: {kind: Role, name: penstockctl}, subjects: [{kind: User, name: shipper}]}`} {
		rbac := schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: resource}
		_, err := client.Resource(rbac).Namespace(namespace).Create(t.Context(), parse(t, strings.ReplaceAll(text, "\t", " ")), strictly)
		testutil.NoError(t, err)
	}
}

func installKServesDefinition(t *testing.T, client dynamic.Interface, resource schema.GroupVersionResource) {
	file, err := os.Open(filepath.Join(os.Getenv("PENSTOCK_TEST_CRDS"), resource.Group+"_"+resource.Resource+".yaml.gz"))
	if err != nil {
		t.Fatalf("%v; name the folder of KServe's full CRDs: make integration-ship KSERVE_CRDS=/path", err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	testutil.NoError(t, err)
	installDefinition(t, client, resource, text)
}

func installDefinition(t *testing.T, client dynamic.Interface, resource schema.GroupVersionResource, text io.Reader) {
	var definition object
	testutil.NoError(t, yaml.NewYAMLToJSONDecoder(text).Decode(&definition))
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	_, err := client.Resource(definitions).Create(t.Context(), &definition, strictly)
	testutil.NoError(t, err)
	testutil.Eventually(t, func() error {
		_, err := client.Resource(resource).List(t.Context(), metav1.ListOptions{})
		return err
	})
}
