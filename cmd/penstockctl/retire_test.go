package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// votesFile has 200 votes for each pair of names, of which the first wins four in five.
func votesFile(t *testing.T, pairs ...string) string {
	var lines strings.Builder
	for pair := range slices.Chunk(pairs, 2) {
		for i := range 200 {
			fmt.Fprintf(&lines, `{"a": %q, "b": %q, "winner": %q}`+"\n", pair[0], pair[1], []string{"a", "a", "a", "a", "b"}[i%5])
		}
	}
	return "--votes=" + testutil.TempFile(t, "votes.jsonl", lines.String())
}

func TestRetireExplainsVotesThatItCannotUse(t *testing.T) {
	for text, want := range map[string]string{
		"": "no votes",
		`{"a": "x/default@1", "b": "y/default@1", "winner": "a"}`: "no rating follows",
		`{"a": "x\u001b[2J", "b": "y", "winner": "tie"}`:          `"x\x1b[2J", which don't say what version`,
	} {
		_, err := rate(testutil.TempFile(t, "votes.jsonl", text))
		testutil.ErrorContains(t, err, want)
	}
}

func TestOnlyYesConfirms(t *testing.T) {
	for typed, want := range map[string]bool{"y\n": true, " Yes\r\n": true, "\n": false, "n\n": false, "yesterday\n": false, "": false} {
		testutil.Equal(t, ask(t.Context(), strings.NewReader(typed), "?"), want)
	}
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	testutil.Equal(t, ask(interrupted, silent, "?"), false)
}

// intercept gives the flag that sends penstockctl through a proxy of the API server. Before each request like
// "METHOD PATH" the proxy asks refuses, and answers with an error if that is true.
func (c *cluster) intercept(t *testing.T, pattern string, refuses func() bool) string {
	i := slices.IndexFunc(c.env, func(v string) bool { return strings.HasPrefix(v, "PENSTOCK_KUBECONFIG=") })
	_, kubeconfig, _ := strings.Cut(c.env[i], "=")
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	testutil.NoError(t, err)
	transport, transportErr := rest.TransportFor(config)
	address, addressErr := url.Parse(config.Host)
	testutil.NoError(t, transportErr, addressErr)
	proxy, chosen := &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(address) }}, regexp.MustCompile(pattern)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if chosen.MatchString(r.Method+" "+r.URL.Path) && refuses() {
			http.Error(w, "injected", http.StatusInternalServerError)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return "--kubeconfig=" + testutil.TempFile(t, "kubeconfig", fmt.Sprintf(
		"{clusters: [{name: p, cluster: {server: %q}}], contexts: [{name: p, context: {cluster: p, namespace: %s}}], current-context: p}", server.URL, namespace))
}

// nth is true on one call, counted from 1.
func nth(n int) func() bool { return func() bool { n--; return n == 0 } }

// armAt names what answers at a predict URL, as a vote would. A service without variants takes none.
func armAt(t *testing.T, url, key, service, variant string) string {
	t.Helper()
	parameters := ""
	if variant != "" {
		parameters = fmt.Sprintf(`"variant": %q`, variant)
	}
	_, body := call(t, http.MethodPost, url, key, `{"instances": [{"text": "Hi"}], "parameters": {`+parameters+`}}`)
	return service + "/" + cmp.Or(variant, "default") + "@" + result{output: body}.want(t, true, `"version":"(\w+)"`)[0]
}

// losers is a step of TestCluster: good has two variants and a record, and weak is rated below it.
type losers struct {
	*cluster
	dir                         string
	goodFile, weakName          string
	goodA, goodB, weak, weakURL string
}

func retireTheLosers(t *testing.T, c *cluster, dir string) {
	l := &losers{cluster: c, dir: dir}
	c.ctl(t, "retire", votesFile(t, "a/default@1", "b/default@1")).want(t, false, "no service to the namespace models")
	c.installGateway(t)
	l.ship(t)
	l.keepInDoubt(t)
	l.failBeforeRemoving(t)
	l.failHalfWay(t)
	l.abandonACanary(t)
	testutil.Eventually(t, func() error {
		list, err := c.s3.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new(bucket), Prefix: new("record/calls-")})
		if err == nil && len(list.Contents) == 0 {
			return fmt.Errorf("the pods have recorded nothing in %s", bucket)
		}
		return err
	})
	l.keepASharedKey(t)
}

// keepASharedKey uses teardown, which is how retire removes a service.
func (l *losers) keepASharedKey(t *testing.T) {
	api := l.client.Resource(services).Namespace(namespace)
	for _, use := range []string{`"envFrom": [{"secretRef": {"name": "good-api-key"}}]`, `"env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": "good-api-key", "key": "K"}}}]`} {
		_, err := api.Patch(t.Context(), "theirs", types.MergePatchType, []byte(`{"spec": {"predictor": {"containers": [{"name": "c", `+use+`}]}}}`), metav1.PatchOptions{})
		testutil.NoError(t, err)
		l.ctl(t, "teardown", l.goodFile).want(t, true, "kept Secret good-api-key, which theirs uses")
	}
	testutil.NoError(t, api.Delete(t.Context(), "theirs", metav1.DeleteOptions{}))
	l.ctl(t, "teardown", l.goodFile).want(t, true, "deleted Secret good-api-key")
	testutil.WaitFor(t, "the services to go", func() bool { return !strings.Contains(l.contents(t), "InferenceService") })
}

func (l *losers) good(t *testing.T, oldNew ...string) string {
	return testutil.WriteFile(t, filepath.Join(l.dir, "good.yaml"), strings.NewReplacer(oldNew...).Replace("name: good"+small+`  gateway: {name: public}
  serve_args: [--record, "s3://models/record", --record-share=1]
  env_from: [{secretRef: {name: record}}]
variants:
  a: {share: 1}
  b: {share: 1, generation_params: {best_of: 2}, rewards: [{model: ./reward, quantize: int8}]}
  spare: {share: 0}`))
}

func (l *losers) ship(t *testing.T) {
	l.add(t, secrets, `{apiVersion: v1, kind: Secret, metadata: {name: unrelated}, stringData: {HF_TOKEN: sesame}}`)
	l.add(t, secrets, fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: record}, stringData: {AWS_ACCESS_KEY_ID: %s, AWS_SECRET_ACCESS_KEY: %s, AWS_ENDPOINT_URL: %q}}`,
		s3Key, s3Secret, *l.s3.Options().BaseEndpoint))
	l.add(t, services, `{apiVersion: serving.kserve.io/v1beta1, kind: InferenceService, metadata: {name: theirs, labels: {penstock/service: theirs, penstock/role: live}}, spec: {predictor: {}}}`)
	l.ctl(t, "ship", l.good(t, "name: record", "name: unrelated")).want(t, false, `"prepare".*bucket without keys`)
	l.ctl(t, "ship", l.good(t, "int8}", "int8, weight: 0, max: 1e-9}")).want(t, false, `"check".*the variant b: .*vetoed`)

	l.goodFile = l.good(t)
	url := l.ctl(t, "ship", l.goodFile).want(t, true, `upload reward-b\+reward.*15 requests succeeded.*predict +(\S+)`)[0]
	key := l.keyIn(t, "good-api-key")
	l.goodA, l.goodB = armAt(t, url, key, "good", "a"), armAt(t, url, key, "good", "b")

	// Its name in the cluster is not its name in the votes.
	file := testutil.WriteFile(t, filepath.Join(l.dir, "weak.yaml"), "name: Org/Weak"+small+"  gateway: {name: public}")
	found := l.ctl(t, "ship", file).want(t, true, `service +models/(\S+).*predict +(\S+)`)
	l.weakName, l.weakURL = found[0], found[1]
	l.weak = armAt(t, l.weakURL, l.keyIn(t, l.weakName+"-api-key"), "Org/Weak", "")
}

// unchanged runs retire, and fails if that leaves anything in the namespace different.
func (l *losers) unchanged(t *testing.T, args ...string) result {
	t.Helper()
	before := l.quiet(t)
	r := l.ctl(t, append([]string{"retire"}, args...)...)
	if after := l.contents(t); after != before {
		t.Fatalf("before:\n%s\nafter:\n%s", before, after)
	}
	return r
}

// quiet gives the contents once nothing is being deleted.
func (l *losers) quiet(t *testing.T) (text string) {
	testutil.Eventually(t, func() error {
		if text = l.contents(t); strings.Contains(text, "-candidate") {
			return fmt.Errorf("a candidate remains:\n%s", text)
		}
		return nil
	})
	return text
}

func (l *losers) keepInDoubt(t *testing.T) {
	votes := votesFile(t, l.goodA, l.weak, l.goodA, l.goodB)
	l.unchanged(t, votes).want(t, true, `keep models/good\n.*set variants.b.share to 0.*remove models/org-weak-\w+\n  Org/Weak/default@\w+ is rated \d+ .*`+
		`clearly below good/a@.*its history and the key.*Nothing was removed.*--yes`)
	l.unchanged(t, votes, "--yes", "-n", "other").want(t, false, "in other.*forbidden")
	gone := httptest.NewServer(http.NotFoundHandler())
	defer gone.Close()
	for want, args := range map[string][]string{
		"200 votes, and --min-votes is 201":         {votes, "--min-votes=201"},
		"other versions don't count":                {votesFile(t, l.goodA, "Org/Weak/default@old")},
		"no live rival is above":                    {votesFile(t, "good/a@old", l.weak, "theirs/default@1", l.weak)},
		"good/b@\\w+ has no rating":                 {votesFile(t, l.weak, l.goodA)},
		"not judged.*404.*give --url good=URL":      {votes, "--url=good=" + gone.URL},
		"not judged: it wants an API key.*api-key":  {votes, "--url=good=" + strings.Split(l.weakURL, "/v1/")[0]},
		"keep models/good\n[^\n]*\n[^\n]*\nkeep mo": {votesFile(t, l.goodA, "theirs/default@1")},
	} {
		l.unchanged(t, append(args, "--yes")...).want(t, true, want+".*nothing to retire")
	}
}

func (l *losers) failBeforeRemoving(t *testing.T) {
	votes := votesFile(t, l.goodA, l.weak)
	const listServices, listMarks, asItWas = "GET .*/inferenceservices$", "GET .*/configmaps$", "Retired nothing.*is as it was.*injected"
	for _, f := range []struct {
		request string
		nth     int
		want    string
	}{
		{listServices, 1, "cannot list.*injected"}, {listMarks, 1, "injected"},
		{"POST .*/configmaps", 1, asItWas}, {listMarks, 2, asItWas}, {listServices, 2, asItWas}, {"GET .*/secrets/good-api-key", 2, asItWas},
	} {
		l.unchanged(t, votes, "--yes", l.intercept(t, f.request, nth(f.nth))).want(t, false, f.want)
	}
	for _, changed := range []string{"good", l.weakName} {
		through := l.intercept(t, "POST .*/configmaps", func() bool {
			patch := []byte(`{"spec": {"predictor": {"maxReplicas": 2}}}`)
			_, err := l.client.Resource(services).Namespace(namespace).Patch(t.Context(), changed, types.MergePatchType, patch, metav1.PatchOptions{})
			return err != nil
		})
		l.ctl(t, "retire", votes, "--yes", through).want(t, false, "is as it was: "+changed+" has changed since the plan")
	}
	wantStatus(t, l.weakURL, l.keyIn(t, l.weakName+"-api-key"), http.StatusOK)

	// A run with the opposite votes comes just before this one's first deletion, which then fails.
	opposite, other := votesFile(t, l.weak, l.goodA, l.weak, l.goodB), make(chan result, 1)
	l.ctl(t, "retire", votes, "--yes", l.intercept(t, "DELETE .*/httproutes/", func() bool {
		other <- l.ctl(t, "retire", opposite, "--yes")
		return true
	})).want(t, false, "Retired nothing.*some of it remains.*injected")
	(<-other).want(t, false, "remove models/good.*another retire has begun to remove its rival "+l.weakName)
}

// failHalfWay has each run get one step further.
func (l *losers) failHalfWay(t *testing.T) {
	votes := votesFile(t, l.goodA, l.weak, l.goodA, l.goodB)
	for _, f := range []struct{ request, want string }{
		{"DELETE .*/inferenceservices/", "deleted HTTPRoute"},
		{"DELETE .*/configmaps/", "deleted InferenceService " + l.weakName},
		{"DELETE .*/secrets/", "finish removing.*deleted ConfigMap"},
		{"DELETE .*/configmaps/.*-retiring-", "finish removing.*deleted Secret"},
	} {
		l.ctl(t, "retire", votes, "--yes", l.intercept(t, f.request, always)).want(t, false, f.want+".*run this again.*some of it remains.*injected")
	}
	l.ctl(t, "retire", votes, "--yes").want(t, true, "Retired models/"+l.weakName)
	testutil.Eventually(t, func() error {
		if text := l.contents(t); strings.Contains(text, l.weakName) || l.keyIn(t, l.weakName+"-api-key") != "" {
			return fmt.Errorf("something of it remains:\n%s", text)
		}
		return nil
	})
	// The last service stays, though it lost to the one that has gone.
	l.unchanged(t, votesFile(t, l.weak, l.goodA, l.weak, l.goodB), "--yes").want(t, true, "keep models/good.*nothing to retire")
}

func (l *losers) abandonACanary(t *testing.T) {
	l.ctl(t, "ship", l.good(t, "max_output_tokens: 4", "max_output_tokens: 3"), "--canary=20").want(t, true, "20%")
	url, key := l.service(t, "good-canary").Object["status"].(fields)["url"].(string)+"/v1/models/good:predict", l.keyIn(t, "good-api-key")
	votes := votesFile(t, l.goodA, armAt(t, url, key, "good", "a"), l.goodA, armAt(t, url, key, "good", "b"))
	l.unchanged(t, votes, "--yes", l.intercept(t, "PUT .*/httproutes/", always)).want(t, false, "abandon the canary of models/good.*good-canary stays.*injected")
	l.ctl(t, "retire", votes, "--yes").want(t, true, "good has all the traffic.*Retired the canary of models/good")
	l.ctl(t, "retire", votes, "--yes").want(t, true, "nothing to retire")
	if status := l.ctl(t, "status", l.goodFile); status.err != nil || strings.Contains(status.output, "canary") {
		t.Errorf("it is not ready, or has a canary: %v", status.err)
	}
}
