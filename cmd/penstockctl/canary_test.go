package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// A version's mark is in its prompt, which a reply's details show.
const marked = `
name: bird
aliases: [finch]
formatter: {memory_template: "", prompt_template: "", response_template: "mark-%s"}` + small + `  env_from: [{secretRef: {name: keys}}]
  min_replicas: 4
  prometheus_url: http://127.0.0.1:9090
  gateway: {name: public}
`

// canaryStory is a step of TestCluster, which starts and ends with no service.
type canaryStory struct {
	*cluster
	folder     string
	host, path string // at which the gateway has the service
}

func (s *canaryStory) file(t *testing.T, mark string, oldNew ...string) string {
	return testutil.WriteFile(t, filepath.Join(s.folder, "bird-"+mark+".yaml"), strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(marked, mark)))
}

// wantServed sends ten calls through the gateway, and counts the marks in their replies.
func (s *canaryStory) wantServed(t *testing.T, want string) {
	t.Helper()
	served := map[string]int{}
	for range 10 {
		status, body := s.gateway.Load().post(t, s.host, s.path+"/v1/models/bird:predict",
			`{"instances": [{"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}], "parameters": {"details": true}}`)
		mark := regexp.MustCompile(`mark-(\w)`).FindStringSubmatch(body)
		if status != http.StatusOK || mark == nil {
			t.Fatalf("the gateway answered %d: %s", status, body)
		}
		served[mark[1]]++
	}
	testutil.Equal(t, fmt.Sprint(served), "map["+want+"]")
}

// state waits until there is one pod for each of so many services, and describes them and the route.
func (s *canaryStory) state(t *testing.T, services int) (text string) {
	t.Helper()
	testutil.Eventually(t, func() error {
		if text = s.contents(t); strings.Count(text, "InferenceService ") != services || strings.Count(text, "\nPod ") != services {
			return fmt.Errorf("want %d services with a pod each:\n%s", services, text)
		}
		return nil
	})
	return text + s.split(t)
}

// failure is a command, what goes wrong while it runs, and what it should then say.
type failure struct {
	name           string
	args           []string
	faulty, fault  string // a service, and the status of its new pods
	gateway        string // its fault
	signalAt, want string
}

// changeNothing runs commands that fail, and checks that each leaves the objects and the traffic as they were.
func (s *canaryStory) changeNothing(t *testing.T, services int, served string, failures []failure) {
	for _, f := range failures {
		mustRun(t, f.name, func(t *testing.T) {
			before, split := s.state(t, services), s.split(t)
			s.inject(t, f.faulty, f.fault, always)
			s.gateway.Load().fail(t, f.gateway)
			var act func(*os.Process)
			if f.signalAt != "" {
				act = func(p *os.Process) {
					testutil.WaitFor(t, "the new weights", func() bool { return f.gateway == "" || s.split(t) != split })
					terminate(p)
				}
			}
			s.watch(t, f.signalAt, act, f.args...).want(t, false, f.want)
			testutil.Equal(t, s.state(t, services), before)
			if served != "" {
				s.wantServed(t, served)
			}
		})
	}
}

func mustRun(t *testing.T, name string, f func(t *testing.T)) {
	if !t.Run(name, f) {
		t.FailNow()
	}
}

func shipACanary(t *testing.T, c *cluster, dir string) {
	s := &canaryStory{cluster: c, folder: dir, host: "gateway.example.com", path: "/models/bird"}
	mustRun(t, "a route", s.makeARoute)
	mustRun(t, "a canary that fails", s.failToStart)
	mustRun(t, "start and move", s.startAndMove)
	mustRun(t, "changes that fail", s.failToChange)
	mustRun(t, "promote", s.promote)
	mustRun(t, "abandon", s.abandon)
	mustRun(t, "no room", s.promoteWithNoRoom)
	mustRun(t, "a plain ship", s.shipPlainly)
	mustRun(t, "teardown", s.tearDownACanary)
	mustRun(t, "no gateway", s.leaveTheGateway)
}

func (s *canaryStory) makeARoute(t *testing.T) {
	a := s.file(t, "a")
	s.ctl(t, "ship", a).want(t, false, `"prepare".*lacks its CRD httproutes`)
	s.installGateway(t)
	s.add(t, routes, `{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: owl-route}, spec: {parentRefs: [{name: public}], hostnames: [owl.example.com]}}`)
	s.changeNothing(t, 0, "", []failure{
		{name: "no live service", args: []string{"ship", a, "--canary=10"}, want: `"prepare".*models/bird is not deployed`},
		{name: "no gateway", args: []string{"ship", s.file(t, "b", "gateway: {name: public}", ""), "--canary=10"}, want: `"prepare".*needs deploy.gateway.*KServe's own`},
		{name: "the percentage", args: []string{"ship", a, "--canary=100"}, want: `--canary.*1 to 99`},
		{name: "a missing gateway", args: []string{"ship", s.file(t, "c", "public", "private")}, want: `"prepare".*Gateway models/private, which doesn't exist`},
		{name: "another's route", args: []string{"ship", s.file(t, "d", "name: bird", "name: owl")}, want: `"prepare".*HTTPRoute models/owl-route was not made by penstockctl`},
		{name: "another's host", args: []string{"ship", s.file(t, "e", "public", "public, hostnames: [owl.example.com]")}, want: `"prepare".*owl-route already takes owl.example.com`},
		{name: "the first route", args: []string{"ship", a}, gateway: "Accepted", want: `"route".*Accepted is False: NotAllowedByListeners`},
	})
	s.ctl(t, "teardown", s.file(t, "d", "name: bird", "name: owl")).want(t, true, "nothing")
	s.ctl(t, "ship", a).want(t, true, `route +[\d.]+ s  100% to bird.*route +bird-route takes paths under /models/bird from the Gateway models/public: accepted`)
	s.ctl(t, "promote", a).want(t, false, "no canary to promote")
	s.wantServed(t, "a:10")
}

func (s *canaryStory) failToStart(t *testing.T) {
	ship := func(file string) []string { return []string{"ship", file, "--canary=20"} }
	b := s.file(t, "b")
	s.changeNothing(t, 1, "a:10", []failure{
		{name: "another key", args: ship(s.file(t, "c", "env_from: [{secretRef: {name: keys}}]", "no_auth: true")), want: `"prepare".*same API keys`},
		{name: "a lost alias", args: ship(s.file(t, "d", "[finch]", "[]")), want: `"prepare".*answers to "finch"`},
		{name: "upload", args: ship(s.file(t, "e", "s3://models", "s3://absent")), want: `"upload generator".*bucket`},
		{name: "the live version", args: ship(s.file(t, "a")), want: `is the live one`},
		{name: "candidate", args: ship(b), faulty: "bird-candidate", fault: noImage, want: `"start candidate".*ImagePullBackOff`},
		{name: "gates", args: ship(s.file(t, "f", "samples: 1", "samples: 1, latency_target: 1us")), want: `"profile".*missed`},
		{name: "canary", args: ship(b), faulty: "bird-canary", fault: crashed("out of memory"), want: `"start canary".*out of memory`},
		{name: "signal at start", args: ship(b), faulty: "bird-canary", fault: pending, signalAt: "SchedulingGated", want: `"start canary" was interrupted`},
		{name: "route", args: ship(b), gateway: "ResolvedRefs", want: `"route".*ResolvedRefs is False: BackendNotFound`},
		{name: "signal in route", args: ship(b), gateway: silent, signalAt: "start canary", want: `"route" was interrupted`},
	})
}

func (s *canaryStory) kill(t *testing.T, faulty string, args ...string) {
	s.inject(t, faulty, pending, always)
	s.watch(t, "SchedulingGated", func(p *os.Process) { testutil.NoError(t, p.Kill()) }, args...).want(t, false, "")
}

func (s *canaryStory) startAndMove(t *testing.T) {
	b := s.file(t, "b")
	s.kill(t, "bird-canary", "ship", b, "--canary=20")
	s.ctl(t, "status", b).want(t, true, `canary +version \w+ gets 0% .*SchedulingGated`)
	s.ctl(t, "promote", b).want(t, false, "the canary is not ready")
	s.wantServed(t, "a:10")
	s.fault.Store(nil)
	s.ctl(t, "ship", b, "--canary=20").want(t, true, `80% to bird, 20% to bird-canary.*previous +none`)
	s.wantServed(t, "a:8 b:2")

	_, pods, _ := strings.Cut(s.state(t, 2), "\nPod ")
	s.ctl(t, "ship", b, "--canary=60%").want(t, true, `already at [^\n]*\nstart canary.*40% to bird`)
	s.wantServed(t, "a:4 b:6")
	s.ctl(t, "status", b).want(t, true, `canary +version \w+ gets 60% of the route's traffic: ready`)
	result{output: s.state(t, 2)}.want(t, true, `InferenceService bird-canary [^\n]*role:canary[^\n]*pod=~"bird-canary-predictor-[^\n]*minReplicas:3.*`+
		regexp.QuoteMeta(strings.TrimSuffix(pods, "bird=80 bird-canary=20")))
}

func (s *canaryStory) failToChange(t *testing.T) {
	b, c := s.file(t, "b"), s.file(t, "c")
	s.changeNothing(t, 2, "a:4 b:6", []failure{
		{name: "the weights", args: []string{"ship", b, "--canary=10", "--timeout=1s"}, gateway: silent, want: `"route".*Gateway models/public has not answered`},
		{name: "another canary", args: []string{"ship", c, "--canary=10"}, faulty: "bird-canary", fault: noImage, want: `10% to bird-canary.*"start canary".*ImagePullBackOff`},
		{name: "a plain ship", args: []string{"ship", c}, faulty: "bird", fault: noImage, want: `"update live".*ImagePullBackOff`},
		{name: "promote", args: []string{"promote", b}, faulty: "bird", fault: crashed("out of memory"), want: `"update live".*out of memory`},
		{name: "signal in promote", args: []string{"promote", b}, faulty: "bird", fault: pending, signalAt: "SchedulingGated", want: `"update live" was interrupted`},
	})
	mustRun(t, "promote's route", func(t *testing.T) { // the live pod is replaced twice
		s.gateway.Load().fail(t, "Accepted")
		s.ctl(t, "promote", b).want(t, false, `"route".*Accepted is False.*as it was`)
		s.awaitStatus(t, b).want(t, true, `previous +none.*gets 60%`)
		s.wantServed(t, "a:4 b:6")
	})
}

func (s *canaryStory) awaitStatus(t *testing.T, file string) (status result) {
	testutil.Eventually(t, func() error { status = s.ctl(t, "status", file); return status.err })
	return status
}

// editRole applies a JSON patch to the Role that the test gave its user.
func (s *canaryStory) editRole(t *testing.T, patch string) (restore func()) {
	roles := s.client.Resource(schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"}).Namespace(namespace)
	role, err := roles.Get(t.Context(), "penstockctl", metav1.GetOptions{})
	_, patchErr := roles.Patch(t.Context(), "penstockctl", types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	testutil.NoError(t, err, patchErr)
	return func() {
		role.SetResourceVersion("")
		_, err := roles.Update(t.Context(), role, metav1.UpdateOptions{})
		testutil.NoError(t, err)
	}
}

func (s *canaryStory) promote(t *testing.T) {
	a := s.file(t, "a") // any submission of that name will do
	versions := s.ctl(t, "status", a).want(t, true, `version +(\w+).*canary +version (\w+)`)
	s.kill(t, "bird", "promote", a)
	s.ctl(t, "status", a).want(t, false, `promotion +unfinished`)
	s.wantServed(t, "a:4 b:6")
	s.fault.Store(nil)

	restore := s.editRole(t, `[{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "update"]}]`)
	s.ctl(t, "promote", a).want(t, false, `has all the traffic, but bird-canary may remain`)
	s.wantServed(t, "b:10")
	restore()
	s.ctl(t, "promote", a).want(t, true, `100% to bird.*remove canary.*version +`+versions[1]+`\nprevious +`+versions[0]+`\n`)
	s.wantServed(t, "b:10")
	result{output: s.state(t, 1)}.want(t, true, `InferenceService bird [^\n]*role:live[^\n]*pod=~"bird-predictor-[^\n]*minReplicas:4.*bird=100$`)
	s.ctl(t, "rollback", a).want(t, true, versions[1]+" back to "+versions[0])
	s.wantServed(t, "a:10")
}

func (s *canaryStory) abandon(t *testing.T) {
	before, c := s.state(t, 1), s.file(t, "c")
	s.ctl(t, "ship", s.file(t, "b"), "--canary=10").want(t, true, `start candidate.*check.*profile.*start canary.*route.*remove candidate`)
	s.ctl(t, "ship", c, "--canary=30").want(t, true, `start candidate.*30% to bird-canary`)
	s.wantServed(t, "a:7 c:3")
	mustRun(t, "a silent gateway", func(t *testing.T) {
		s.gateway.Load().fail(t, silent)
		s.ctl(t, "rollback", c, "--timeout=1s").want(t, false, `bird-canary stays.*has not answered`)
		s.wantServed(t, "a:7 c:3")
	})
	s.ctl(t, "rollback", c).want(t, true, `bird-canary is gone.*stays live`)
	s.wantServed(t, "a:10")
	testutil.Equal(t, s.state(t, 1), before)

	s.ctl(t, "ship", c, "--canary=30").want(t, true, "30% to bird-canary")
	s.kill(t, "bird", "promote", c)
	s.ctl(t, "rollback", c).want(t, true, `bird-canary is gone.*back to`)
	s.wantServed(t, "a:10")
	testutil.Equal(t, s.state(t, 1), before)
}

// reportLivePod sets the condition Ready of the live service's only pod.
func (s *canaryStory) reportLivePod(t *testing.T, ready string) {
	list, err := s.client.Resource(pods).Namespace(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "penstock/role=live"})
	testutil.NoError(t, err)
	testutil.NoError(t, s.patch(t.Context(), &list.Items[0], fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, ready), "status"))
}

func (s *canaryStory) promoteWithNoRoom(t *testing.T) {
	b := s.file(t, "b")
	s.ctl(t, "ship", b, "--canary=50").want(t, true, "50% to bird-canary")
	s.state(t, 2)
	s.reportLivePod(t, "False")
	s.changeNothing(t, 2, "", []failure{
		{name: "only the canary serves", args: []string{"promote", b}, faulty: "bird", fault: noRoom, signalAt: "Unschedulable.*bird-canary", want: `bird-canary stays.*interrupted`},
	})
	s.reportLivePod(t, "True")
	s.inject(t, "bird", noRoom, func() bool {
		_, err := s.client.Resource(services).Namespace(namespace).Get(t.Context(), "bird-canary", metav1.GetOptions{})
		return err == nil
	})
	s.ctl(t, "promote", b).want(t, true, `Unschedulable.*Removing bird-canary, to make room`)
	s.wantServed(t, "b:10")
}

func (s *canaryStory) shipPlainly(t *testing.T) {
	s.ctl(t, "ship", s.file(t, "c"), "--canary=50").want(t, true, "50% to bird-canary")
	s.ctl(t, "ship", s.file(t, "d", "public", "public, listener: web, hostnames: [bird.example.com]")).
		want(t, true, `bird has a canary.*100% to bird.*remove canary.*bird-route takes bird.example.com`)
	s.host, s.path = "bird.example.com", ""
	s.wantServed(t, "d:10")
	testutil.Equal(t, strings.Count(s.state(t, 1), "\nConfigMap bird-"), 3) // of a, b and d
}

func (s *canaryStory) tearDownACanary(t *testing.T) {
	c := s.file(t, "c")
	s.ctl(t, "ship", c, "--canary=50").want(t, true, "50% to bird-canary")
	s.tearDown(t, c).want(t, true, "^deleted HTTPRoute bird-route\ndeleted InferenceService bird\ndeleted InferenceService bird-canary\n")
	if text := s.state(t, 0); strings.Contains(text, "bird") {
		t.Errorf("these remain:\n%s", text)
	}
}

func (s *canaryStory) leaveTheGateway(t *testing.T) {
	a, plain := s.file(t, "a"), s.file(t, "b", "gateway: {name: public}", "")
	s.ctl(t, "ship", a).want(t, true, "100% to bird")
	s.ctl(t, "ship", plain).want(t, true, "deleted bird-route")
	testutil.Equal(t, s.split(t), "")

	defer s.editRole(t, `[{"op": "remove", "path": "/rules/5"}, {"op": "remove", "path": "/rules/4"}]`)() // the Gateway API's
	s.ctl(t, "ship", a).want(t, false, `"prepare".*httproutes.*forbidden.*permissions`)
	for _, command := range []string{"ship", "status", "rollback"} {
		if r := s.ctl(t, command, plain); r.err != nil || strings.Contains(r.output, "route") {
			t.Errorf("%s failed, or speaks of a route: %v", command, r.err)
		}
	}
	s.tearDown(t, plain)
}
