package server

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

func TestMain(m *testing.M) {
	if settings := os.Getenv(processVariable); settings != "" {
		serveParent(settings)
		return
	}
	goleak.VerifyTestMain(m)
}

type obj = map[string]any

// harness is a server on loopback, with the real engine on the CPU backend.
type harness struct {
	*apiClient
	server *Server
	engine *engine.Engine
	// submission and ranking are for load.
	submission submission.Submission
	ranking    ranking
	gate       gate
	log        logBuffer
	network    network
	latest     struct {
		sync.Mutex
		ctx context.Context
	}
}

// ranking is a scorer, or else how to read the engine's own reward model.
type ranking struct {
	scorer frontend.Scorer
	format submission.Formatter
	label  submission.Literal
	// blend replaces them. A part with no scorer has the engine's next reward model.
	blend []frontend.Part
}

// listen starts a server that has no model yet.
func listen(t testing.TB) *harness {
	t.Helper()
	return listenWith(t, Options{})
}

func listenWith(t testing.TB, o Options) *harness {
	t.Helper()
	return listenOn(t, o, loopback{})
}

func listenOn(t testing.TB, o Options, n network, more ...func(*serving.Models) dialect) *harness {
	t.Helper()
	h := &harness{network: n}
	if o.Names == nil {
		o.Names = []string{testModel, "alias"}
	}
	o.Version, o.Logger = "v-test", cmp.Or(o.Logger, slog.New(slog.NewJSONHandler(&h.log, nil)))
	h.server = newServer(o, func(models *serving.Models) (watched []dialect) {
		for _, d := range allDialects(models) {
			watched = append(watched, watchedDialect{d, h})
		}
		for _, newDialect := range more {
			watched = append(watched, newDialect(models))
		}
		return watched
	})
	h.log.flush = h.server.flushLog

	httpListener, grpcListener := n.listen(), n.listen()
	h.apiClient = newClient(httpListener.Addr().String(), grpcListener.Addr().String(), n.dial)
	served := make(chan error, 1)
	go func() { served <- h.server.Serve(httpListener, grpcListener) }()
	t.Cleanup(func() {
		h.Close()
		if err := cmp.Or(h.server.Shutdown(context.Background()), <-served); err != nil {
			t.Errorf("shutting down: %v", err)
		}
	})
	return h
}

// watchedDialect notes the context of each call, by which a test knows that the server has seen a client leave.
type watchedDialect struct {
	dialect
	h *harness
}

func (d watchedDialect) note(ctx context.Context) {
	d.h.latest.Lock()
	defer d.h.latest.Unlock()
	d.h.latest.ctx = ctx
}

func (d watchedDialect) Routes() []httpserve.Route {
	routes := d.dialect.Routes()
	for i, route := range routes {
		routes[i].Handle = func(w *httpserve.Exchange, r *http.Request) error {
			d.note(r.Context())
			return route.Handle(w, r)
		}
	}
	return routes
}

func (d watchedDialect) Services() []grpcserve.Service {
	services := d.dialect.Services()
	for i, service := range services {
		watched := *service.Description
		watched.Methods, watched.Streams = slices.Clone(watched.Methods), slices.Clone(watched.Streams)
		for i, method := range watched.Methods {
			watched.Methods[i].Handler = func(implementation any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
				d.note(ctx)
				return method.Handler(implementation, ctx, receive, nil)
			}
		}
		for i, method := range watched.Streams {
			watched.Streams[i].Handler = func(implementation any, stream grpc.ServerStream) error {
				d.note(stream.Context())
				return method.Handler(implementation, stream)
			}
		}
		services[i].Description = &watched
	}
	return services
}

func allRoutes() []httpserve.Route {
	routes := statusRoutes{}.routes()
	for _, d := range allDialects(nil) {
		routes = append(routes, d.Routes()...)
	}
	return routes
}

// allPaths has a path for each route.
func allPaths() (paths []string) {
	for _, r := range allRoutes() {
		paths = append(paths, strings.Replace(r.Path, httpserve.ModelParameter, "alias", 1))
	}
	return paths
}

// load gives the server its model. Pages hold 8 tokens, and there are 256 unless o says otherwise.
func (h *harness) load(t testing.TB, dir string, o engine.Options) *harness {
	t.Helper()
	backend := testutil.Must(cpu.New(cpu.Options{Threads: 1}))
	o.PageSize, o.KVPages = cmp.Or(o.PageSize, 8), cmp.Or(o.KVPages, 256)
	h.engine = testutil.Must(engine.Open(gatedBackend{backend, &h.gate}, dir, o))
	t.Cleanup(func() {
		h.gate.open()
		h.engine.Close()
		if err := backend.Close(); err != nil {
			t.Error(err)
		}
	})
	m := &loader.Model{Engines: []*engine.Engine{h.engine}, Submission: h.submission, StallTimeout: o.StallTimeout}
	m.Source.Revision = "abc123"
	parts := slices.Clone(h.ranking.blend)
	if r := h.ranking; parts == nil && (r.scorer != nil || o.Rewards != nil) {
		parts = []frontend.Part{{Name: "reward", Formatter: r.format, Label: r.label, Scorer: r.scorer}}
	}
	for i, part := range parts {
		if part.Scorer == nil {
			parts[i].Scorer = testutil.Must(frontend.NewLocalScorer(h.engine, len(m.Rewards), part.Reward))
			m.Rewards = append(m.Rewards, loader.Source{Name: "judge"})
		}
	}
	m.Blend = frontend.NewBlend(parts, h.submission.FallbackReply)
	testutil.NoError(t, h.server.SetModel(m))
	return h
}

// serve starts a ready server. When the test ends, it must still answer and hold no page.
func serve(t *testing.T, dir string, o engine.Options) *harness {
	t.Helper()
	return serveRanked(t, dir, o, ranking{})
}

func serveRanked(t *testing.T, dir string, o engine.Options, r ranking) *harness {
	t.Helper()
	h := listen(t)
	h.ranking = r
	h.load(t, dir, o)
	t.Cleanup(func() {
		h.gate.open()
		h.checkHealthy(t)
	})
	return h
}

func tiny(t *testing.T, o engine.Options) *harness {
	t.Helper()
	return serve(t, fixture.Tiny(t, "llama"), o)
}

// solo is a fresh server with no prefix cache, for results that nothing else can have affected.
func solo(t *testing.T) *harness {
	t.Helper()
	return tiny(t, engine.Options{NoPrefixCache: true})
}

func scripted(t *testing.T, pieces ...string) *harness {
	t.Helper()
	return serve(t, fixture.Scripted(t, fixture.Script{Pieces: pieces}), engine.Options{})
}

// checkHealthy checks that a plain request succeeds, and that afterwards nothing is held.
func (h *harness) checkHealthy(t *testing.T) {
	t.Helper()
	h.waitIdle(t)
	h.Ask(t, predictRoute, "ok", obj{"max_tokens": 2}).OK(t)
	h.waitIdle(t)
}

func (h *harness) waitIdle(t *testing.T) {
	t.Helper()
	testutil.WaitFor(t, "no request or page to be held", func() bool {
		s := h.engine.Stats()
		return s.Running == 0 && s.Waiting == 0 && s.PagesUsed == 0
	})

}

func (h *harness) waitQueued(t *testing.T, requests int) {
	t.Helper()
	testutil.WaitFor(t, "the request to be queued", func() bool {
		s := h.engine.Stats()
		return s.Running+s.Waiting == requests
	})

}

// parse decodes a successful reply, strictly.
func parse[T any](t *testing.T, r response) (v T) {
	t.Helper()
	if r.Status != http.StatusOK || r.Header.Get("Content-Type") != "application/json" {
		t.Fatalf("got status %d, type %q: %s", r.Status, r.Header.Get("Content-Type"), r.Body)
	}
	if err := json.Unmarshal(r.Body, &v); err != nil {
		t.Fatalf("%v in %s", err, r.Body)
	}
	return v
}

func (h *harness) tokenize(t *testing.T, request obj) []int64 {
	t.Helper()
	reply := parse[struct {
		Tokens []int64 `json:"tokens"`
		Count  int     `json:"count"`
	}](t, h.Post("/tokenize", request))
	testutil.Equal(t, reply.Count, len(reply.Tokens), "count")
	return reply.Tokens
}

// metric reads one series, given as the exposition format spells it.
func (h *harness) metric(t *testing.T, series string) float64 {
	t.Helper()
	for line := range strings.Lines(string(h.Get("/metrics").Body)) {
		if value, ok := strings.CutPrefix(line, series+" "); ok {
			return testutil.Must(strconv.ParseFloat(strings.TrimSpace(value), 64))
		}
	}
	t.Fatalf("there is no series %s", series)
	return 0
}

func (h *harness) engineMetric(t *testing.T, name string) float64 {
	t.Helper()
	return h.metric(t, "penstock_"+name+`{device="cpu",role="generator"}`)
}

type logBuffer struct {
	mu    sync.Mutex
	text  strings.Builder
	flush func()
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.flush()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// gate lets a test stop the device before a step of its choosing, or fail it.
type gate struct {
	pace     time.Duration // added to each step
	mu       sync.Mutex
	when     func(*kernels.Batch) bool
	held     chan struct{}
	released chan struct{}
	err      error
	steps    int
}

func anyStep(*kernels.Batch) bool { return true }

// reaches picks the first step that computes a position at or past the given one.
func reaches(position int) func(*kernels.Batch) bool {
	return func(b *kernels.Batch) bool {
		first := b.Groups[0].Branches[0]
		return first.Position+first.Rows > position
	}
}

// hold stops the next step that when picks, until open. The channel is closed once it has.
func (g *gate) hold(when func(*kernels.Batch) bool) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.when, g.held, g.released = when, make(chan struct{}), make(chan struct{})
	return g.held
}

func (g *gate) open() { g.openWith(nil) }

// openWith lets the held step go on, and makes it and all later ones fail if err is not nil.
func (g *gate) openWith(err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.released != nil {
		close(g.released)
	}
	g.when, g.released, g.err = nil, nil, err
}

func (g *gate) pass(b *kernels.Batch) error {
	time.Sleep(g.pace)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.when != nil && g.when(b) {
		released := g.released
		g.when = nil
		close(g.held)
		g.mu.Unlock()
		<-released
		g.mu.Lock()
	}
	g.steps++
	return g.err
}

func (g *gate) stepCount() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.steps
}

type gatedBackend struct {
	kernels.Backend
	gate *gate
}

func (b gatedBackend) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	runner, err := b.Backend.NewRunner(spec)
	return gatedRunner{runner, b.gate}, err
}

type gatedRunner struct {
	kernels.Runner
	gate *gate
}

func (r gatedRunner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if err := r.gate.pass(batch); err != nil {
		return err
	}
	return r.Runner.Forward(batch, body)
}

func (h *harness) version(t *testing.T) string {
	t.Helper()
	return parse[obj](t, h.Get("/v1/models/alias"))["version"].(string)
}

// each runs a test on each protocol, and after each checks that the server is none the worse.
func (h *harness) each(t *testing.T, protocols []protocol, test func(t *testing.T, p protocol)) {
	t.Helper()
	for _, p := range protocols {
		t.Run(p.Name, func(t *testing.T) {
			defer h.gate.open()
			test(t, p)
			h.checkHealthy(t)
		})
	}
}

// ids is a prompt of n ordinary tokens. Prompts with different seeds differ from the first token on.
func ids(n, seed int) []int64 {
	prompt := make([]int64, n)
	for i := range prompt {
		prompt[i] = int64(40 + (seed*53+i*37)%400)
	}
	return prompt
}

// bytesHeld is what open calls are charged.
func (h *harness) bytesHeld() int64 { return h.server.budget.Held() }

// widen gives tokens as the wire has them.
func widen(tokens []int32) (ids []int64) {
	for _, token := range tokens {
		ids = append(ids, int64(token))
	}
	return ids
}
