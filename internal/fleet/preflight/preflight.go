// Package preflight checks a submission's deploy and gates sections, the same way for every command. It needs no
// cluster, and asks for no key that only shipping needs.
package preflight

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/submission"
)

// Read is [submission.Read], and then the checks.
func Read(path string) (*submission.Submission, error) {
	s, err := submission.Read(path)
	if err != nil {
		return nil, err
	}
	if !reflect.ValueOf(s.Deploy).IsZero() {
		err = cmp.Or(checkSecrets(s), checkKeyFiles(s.Deploy), checkRewards(s), checkDeploy(s), checkPod(s.Deploy)) // secrets first, since the other errors quote values
	}
	if err := cmp.Or(err, checkGates(s.Gates)); err != nil {
		return nil, textfile.InFile(path, err)
	}
	return s, nil
}

// addressPattern leaves out what KServe would read as a URL's query, or Kubernetes as a variable.
var addressPattern = regexp.MustCompile(`^((s3|gs)://\w[\w.-]*|pvc://[a-z0-9][a-z0-9.-]*)(/[\w+=@-][\w.+=@-]*)*/?$`)

// CheckAddress refuses a place from which the pods could not get a model.
func CheckAddress(key, address string) error {
	if !addressPattern.MatchString(address) {
		return fmt.Errorf("%s is %q: give s3://bucket/prefix, or for weights that are there already pvc://claim/folder or gs://bucket/prefix, "+
			"in letters, digits and . _ - + = @", key, address)
	}
	return nil
}

// CheckNamespace refuses a name that is not a valid namespace.
func CheckNamespace(key, namespace string) error {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("%s is %q, and must be up to 63 lower-case letters, digits and inner hyphens", key, namespace)
	}
	return nil
}

// Replicas gives the least and the most pods.
func Replicas(d submission.Deploy) (least, most int) {
	least = *cmp.Or(d.MinReplicas, new(1))
	return least, *cmp.Or(d.MaxReplicas, new(max(least, 1)))
}

func checkDeploy(s *submission.Submission) error {
	d := s.Deploy
	switch least, most := Replicas(d); {
	case strings.ContainsAny(d.Image, " \t\r\n"):
		return fmt.Errorf("deploy.image is %q: name the penstock image that the cluster should pull", d.Image)
	case least > most:
		return fmt.Errorf("deploy.min_replicas is %d and max_replicas %d: raise max_replicas", least, most)
	case least == 0 && d.PrometheusURL != "":
		return errors.New("deploy.min_replicas must be at least 1 with prometheus_url: with no pod there is no queue, so none would ever start")
	case cmp.Or(d.QueueDepth, d.RunningRequests) != nil && d.PrometheusURL == "":
		return errors.New("deploy.queue_depth and running_requests need deploy.prometheus_url, where those figures are read")
	}
	return cmp.Or(
		CheckAddress("deploy.storage", cmp.Or(d.Storage, "s3://unset")), CheckNamespace("deploy.namespace", cmp.Or(d.Namespace, "unset")),
		checkURL("deploy.prometheus_url", d.PrometheusURL), checkGateway(d.Gateway))
}

// checkRewards covers the scorers' URLs, and the pods' flags and variables that change the scorers.
func checkRewards(s *submission.Submission) error {
	flags, given, err := ServeFlags(s.Deploy)
	if err != nil {
		return err
	}
	for _, flag := range []string{"--reward-url", "--reward-label", "--reward-quantize"} {
		inEnv := slices.ContainsFunc(s.Deploy.Env, func(v submission.EnvVar) bool { return v.Name == variableOf(flag) })
		if len(s.Rewards) > 0 && (inEnv || slices.Contains(given, flag)) {
			return fmt.Errorf("deploy sets %s or %s, which can't go with rewards: remove it, and write it in the list's entry", flag, variableOf(flag))
		}
	}
	if flags.RewardQuantize != "" && s.RewardModel == "" {
		return errors.New("deploy.serve_args has --reward-quantize, but the submission has no reward_model")
	}
	for _, r := range s.Scorers() {
		if err := checkURL(r.Key("url"), r.URL); err != nil {
			return err
		}
	}
	return checkURL("--reward-url in deploy.serve_args", flags.RewardURL)
}

func checkGates(g submission.Gates) error {
	switch {
	case g.MinPassRate != nil && *g.MinPassRate > 1:
		return fmt.Errorf("gates.min_pass_rate is %v: give a share from 0 to 1", *g.MinPassRate)
	case (g.Judge == "") != (g.Conversations == ""):
		return errors.New("gates.judge and gates.conversations go together: give both, or neither")
	case g.Judge == "" && (g.MinPassRate != nil || g.JudgeLabel != "" || g.JudgeInput != "" || g.JudgeThreshold != nil || g.JudgeLowerIsBetter != nil):
		return errors.New("gates.min_pass_rate and the judge's settings need gates.judge, the URL of a served classifier")
	case g.Judge != "" && g.MinPassRate == nil:
		return errors.New("gates.judge needs gates.min_pass_rate, or any model would pass: add the share of replies that must, such as `min_pass_rate: 0.9`")
	}
	return checkURL("gates.judge", g.Judge, "grpc", "grpcs")
}

func checkURL(key, address string, otherSchemes ...string) error {
	schemes := append([]string{"http", "https"}, otherSchemes...)
	if u, err := url.Parse(address); address != "" && (err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme)) {
		return fmt.Errorf("%s is not a URL that starts with %s://: give one such as http://HOST:PORT", key, strings.Join(schemes, ":// or "))
	}
	return nil
}
