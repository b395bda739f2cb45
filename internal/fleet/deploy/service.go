// Package deploy takes a submission to a KServe InferenceService: it stores the weights, tries them
// as a candidate, and only then changes the live service, or starts a canary beside it. With a
// gateway it keeps an HTTPRoute, whose weights divide the traffic between the two.
package deploy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

// Service is a submission, and where it lives in a cluster.
type Service struct {
	Name, Namespace string
	submission      *submission.Submission
	gateway         *submission.Gateway // or nil
	// ownKey is true if the pods get their API key from the Secret that ship makes.
	ownKey bool
}

// NewService takes what [preflight.Read] gave, or to act on a shipped service [submission.ReadNames].
// It checks only what it takes to find the service.
func NewService(s *submission.Submission, namespace string) (Service, error) {
	if s.Name == "" && s.Model == "" && !isInPlace(s.Deploy.Storage) {
		return Service{}, errors.New("the submission has no name and no model: add a line such as `model: org/name`")
	}
	if err := preflight.CheckNamespace("the namespace", namespace); err != nil {
		return Service{}, err
	}
	service := Service{Namespace: namespace, submission: s, gateway: s.Deploy.Gateway, ownKey: !s.Deploy.NoAuth && !mayGiveKey(s.Deploy)}
	service.Name = objectName(service.modelName(), namespace)
	return service, nil
}

// modelName is the name in requests, which is kept as it was written.
func (s Service) modelName() string {
	model := cmp.Or(s.submission.Model, s.submission.Deploy.Storage)
	if isInPlace(model) {
		return cmp.Or(s.submission.Name, path.Base(model))
	}
	return cmp.Or(s.submission.Name, store.Name(model))
}

const candidateSuffix = "-candidate"

func (s Service) candidateName() string { return s.Name + candidateSuffix }

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// objectName keeps a name that KServe accepts. Any other is tidied and gets a hash, so that two
// names never meet. KServe puts NAME-candidate-predictor-NAMESPACE in one DNS label.
func objectName(name, namespace string) string {
	const hashDigits, shortest = 6, 12
	longest := max(shortest, validation.DNS1035LabelMaxLength-len(candidateSuffix+"-predictor-"+namespace))
	if len(name) <= longest && len(validation.IsDNS1035Label(name)) == 0 && !strings.HasSuffix(name, candidateSuffix) {
		return name
	}
	tidy := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(name), "-"), "-")
	if tidy == "" || tidy[0] < 'a' {
		tidy = "m-" + tidy
	}
	tidy = strings.TrimRight(tidy[:min(len(tidy), longest-hashDigits-1)], "-")
	return tidy + "-" + digest(name)[:hashDigits]
}

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}
