// Package deploy_test checks the KServe files and the container image.
package deploy_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"
	"sigs.k8s.io/yaml"
)

func TestManifestsMatchKServesSchemas(t *testing.T) {
	data := os.Getenv("PENSTOCK_TEST_DATA")
	if data == "" {
		t.Skip("KServe's CRDs are kept outside the repository: run make integration")
	}
	for file, plural := range map[string]string{"runtime.yaml": "clusterservingruntimes", "inferenceservice.yaml": "inferenceservices"} {
		apiVersion, kind, schema := readCRD(t, filepath.Join(data, "kserve-crds", "serving.kserve.io_"+plural+".yaml.gz"))
		check := func(manifest string) error {
			var object map[string]any
			must(t, yaml.UnmarshalStrict([]byte(manifest), &object))
			if object["apiVersion"] != apiVersion || object["kind"] != kind {
				t.Errorf("%s is not a %s of %s", file, kind, apiVersion)
			}
			return validate.AgainstSchema(schema, object, strfmt.Default)
		}
		manifest, err := os.ReadFile(file)
		must(t, err)
		if err := check(string(manifest)); err != nil {
			t.Errorf("%s: %v", file, err)
		}
		if check(strings.Replace(string(manifest), " args:", " arguments:", 1)) == nil {
			t.Errorf("a misspelled key in %s goes unnoticed", file)
		}
	}
}

func readCRD(t *testing.T, path string) (apiVersion, kind string, schema *spec.Schema) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	must(t, err)
	text, err := io.ReadAll(unzipped)
	must(t, err)
	var crd struct {
		Spec struct {
			Group    string
			Names    struct{ Kind string }
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema spec.Schema }
			}
		}
	}
	must(t, yaml.Unmarshal(text, &crd))
	version := crd.Spec.Versions[0]
	return crd.Spec.Group + "/" + version.Name, crd.Spec.Names.Kind, strict(version.Schema.OpenAPIV3Schema)
}

// strict forbids the fields that a schema does not name, as kubectl's default validation does.
func strict(s spec.Schema) *spec.Schema {
	for name, property := range s.Properties {
		s.Properties[name] = *strict(property)
		s.AdditionalProperties = &spec.SchemaOrBool{}
	}
	if s.Items != nil {
		s.Items.Schema = strict(*s.Items.Schema)
	}
	return &s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
