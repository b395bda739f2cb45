package deploy

import (
	"encoding/json/v2"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/submission"
)

const (
	// recordFormat, of records and histories, rises only when an older release would misread one.
	// Unknown keys are ignored, and every earlier format must stay readable.
	recordFormat = 1
	// historyAnnotation is on the live service, so that it changes in the same write as the version.
	historyAnnotation = "penstock/history"
	maxHistory        = 10
)

// record is all that it takes to bring a version back, whatever the submission says by then.
type record struct {
	Format      int                           `json:"format_version"`
	Models      []recordedModel               `json:"models"`
	Annotations map[string]string             `json:"annotations"`
	Spec        fields                        `json:"spec"`
	Labels      map[string]submission.Literal `json:"labels,omitempty"`
	// Keyed is true of a version that must never start without an API key.
	Keyed bool `json:"keyed,omitzero"`
}

type recordedModel struct {
	Role     string `json:"role"`
	Source   string `json:"source"`
	Revision string `json:"revision"`
	Profile  string `json:"profile"`
	Address  string `json:"address"`
}

type history struct {
	Format   int      `json:"format_version"`
	Previous []string `json:"previous"` // the newest first
}

func readRecord(configMap *object) (r record, err error) {
	text, _, _ := unstructured.NestedString(configMap.Object, "data", recordKey)
	err = readStored(text, "the ConfigMap "+configMap.GetName(), &r)
	return r, err
}

func previousVersions(service *object) ([]string, error) {
	text, found := service.GetAnnotations()[historyAnnotation]
	if !found {
		return nil, nil
	}
	var h history
	err := readStored(text, "the annotation "+historyAnnotation+" of "+service.GetName(), &h)
	return h.Previous, err
}

func setPreviousVersions(service *object, previous []string) {
	data, _ := json.Marshal(history{recordFormat, previous[:min(len(previous), maxHistory)]}) // plain data
	annotate(service, historyAnnotation, string(data))
}

func readStored(text, place string, into any) error {
	version := textfile.FormatVersion([]byte(text))
	if version > recordFormat {
		return fmt.Errorf("%s has format version %d, and this release reads up to %d; upgrade penstockctl", place, version, recordFormat)
	}
	if version < 1 || kubejson.Unmarshal([]byte(text), into) != nil { // which keeps whole numbers whole
		return fmt.Errorf("%s is damaged; delete it, and ship again", place)
	}
	return nil
}
