package server

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var (
	soakFor  = flag.Duration("soak", 0, "how long TestSoak goes on, beyond its few rounds")
	soakSeed = flag.Uint64("seed", 1, "of TestSoak's requests")
)

const (
	leastRounds   = 4
	roundRequests = 96
	roundClients  = 24
	// leeway is how much the heap may grow after the first two rounds, however many follow.
	leeway = 1 << 20
)

// fate is what a soak does to a request.
type fate int

const (
	plain fate = iota
	cancelled
	stalled
	invalid
	poisoned
)

func (f fate) String() string {
	return [...]string{"plain", "cancelled", "stalled", "invalid", "poisoned"}[f]
}

type trial struct {
	request
	fate  fate
	after time.Duration // when it is cancelled
	solo  answer
}

type soak struct {
	*rand.Rand
	words []string
	solo  *apiClient
	log   callLog
	sent  int
	seen  map[string]int // outcomes
}

// TestSoak keeps two servers for all its rounds, one of which runs ahead, so that a leak adds up.
// Each round also has a server of its own, whose device fails.
func TestSoak(t *testing.T) {
	earlier := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, earlier) })
	s := &soak{
		Rand: rand.New(rand.NewPCG(*soakSeed, 0)), seen: map[string]int{},
		words: strings.Fields(string(testutil.Must(os.ReadFile(fixture.Testdata(t, "prose.txt"))))),
	}
	starved := setup{dir: tinyWithContext(t, 256), smallBuffers: true, engine: engine.Options{
		PageSize: 8, KVPages: 48, ReserveTokens: 2, MaxBatchTokens: 32, MaxQueue: roundClients - 6,
	}}
	alone := setup{dir: starved.dir, engine: engine.Options{PageSize: 8, KVPages: 48, NoPrefixCache: true}}
	s.solo = dial(t, alone.start(t, faulty{}).addresses)
	starved.server = Options{Logger: slog.New(&s.log), ClientTimeout: 2 * time.Second}
	lasting := []running{starved.start(t, faulty{}), starved.start(t, faulty{overlap: true})}

	var goroutines int
	var heap uint64
	// A server can keep up with a round that comes all at once, so that is tried until the queue has been full.
	wantsRefusal := func(round int) bool { return round > 0 && round < 4*leastRounds && s.seen["refused"] == 0 }
	for round, start := 0, time.Now(); round < leastRounds || wantsRefusal(round) || time.Since(start) < *soakFor; round++ {
		trials := s.trials(t, round%16 < 2) // stalls take seconds
		clients := roundClients
		if round%16 == 1 || wantsRefusal(round) { // all at once, to fill the queue
			clients = roundRequests
		}
		t.Run("lasting", func(t *testing.T) { s.play(t, lasting[round%2], trials, clients, false) })
		t.Run("failing", func(t *testing.T) {
			r := starved.start(t, faulty{overlap: round%2 == 0, failAt: 1 + s.IntN(100)})
			s.play(t, r, slices.DeleteFunc(trials, func(x trial) bool { return x.fate == stalled }), roundClients, true)
			if r.engine.Err() == nil {
				t.Error("the device did not fail")
			}
		})
		if t.Failed() {
			t.Fatalf("round %d of seed %d failed", round, *soakSeed)
		}
		if round == 1 {
			goroutines, heap = settledGoroutines(), liveHeap()
		}
	}
	testutil.WaitFor(t, fmt.Sprint("no more than ", goroutines, " goroutines"), func() bool { return runtime.NumGoroutine() <= goroutines })
	now := liveHeap()
	t.Logf("%d requests: %v; the heap went from %d to %d bytes", s.sent, s.seen, heap, now)
	for _, outcome := range []string{
		"plain as alone", "invalid as alone", "poisoned as alone", "cancelled and cut off", "stalled and cut off", "refused", "failed with the device",
	} {
		if s.seen[outcome] == 0 {
			t.Errorf("no request was %s", outcome)
		}
	}
	if now > heap+leeway {
		t.Error("the heap has grown")
	}
	for _, r := range lasting {
		if stats := r.engine.Stats(); stats.Preemptions == 0 || stats.CachedTokens == 0 {
			t.Errorf("the soak missed preemption or the prefix cache: %+v", stats)
		}
	}
}

// settledGoroutines is the fewest that there are while closed connections wind down.
func settledGoroutines() int {
	fewest := runtime.NumGoroutine()
	for range 20 {
		time.Sleep(10 * time.Millisecond)
		fewest = min(fewest, runtime.NumGoroutine())
	}
	return fewest
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // pools are emptied by the second
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

// trials makes a round's requests, and learns what each gets alone.
func (s *soak) trials(t *testing.T, stalls bool) []trial {
	trials := make([]trial, roundRequests)
	for i := range trials {
		x, stem := &trials[i], 20*s.IntN(4) // prompts that start alike meet in the prefix cache
		x.request = request{
			route: routes[s.IntN(len(routes))], prompt: strings.Join(s.words[stem:][:1+s.IntN(30)], " "),
			n: []int64{1, 1, 2, 3, 7}[s.IntN(5)], seed: s.Int64N(1 << 40), temperature: []float64{0, 1, 1.5}[s.IntN(3)],
			stop: [][]string{nil, {"e"}, {"th", "zz"}}[s.IntN(3)],
		}
		x.tokens = 1 + s.Int64N(100/x.n)
		switch x.fate = []fate{plain, plain, plain, plain, plain, cancelled, cancelled, invalid, poisoned}[s.IntN(9)]; {
		case stalls && i < 4: // the first two are more than the sockets hold
			x.fate, x.route, x.logprobs = stalled, []route{completionsStream, generateEvents, generateRPC, inferStreamRPC}[i], i < 2
			x.prompt, x.n, x.tokens, x.stop = s.words[stem], 4, 60, nil
		case x.fate == cancelled:
			x.after = time.Duration(s.Int64N(int64(time.Millisecond) << s.IntN(8)))
		case x.fate == poisoned:
			x.temperature, x.tokens, x.stop = poison, 6, nil
		case x.fate == invalid:
			[]func(){
				func() { x.n = params.MaxChoices + 1 },
				func() { x.temperature = -1 },
				func() { x.tokens = 1000 },                           // past the context
				func() { x.n, x.tokens, x.temperature = 100, 50, 1 }, // past the pool
			}[s.IntN(4)]()
		}
		x.solo = x.send(t.Context(), s.solo)
		if failed := x.solo.code != ""; x.solo.broken != nil || x.solo.malformed != nil || failed != (x.fate == invalid || x.fate == poisoned) {
			t.Fatalf("alone, %+v gets %+v", x.request, x.solo)
		}
	}
	return trials
}

func (s *soak) play(t *testing.T, r running, trials []trial, atOnce int, deviceFails bool) {
	s.log.reset()
	c, stalling := dial(t, r.addresses), dial(t, r.addresses)
	stalling.HTTP.Transport.(*http.Transport).DialContext = dialSmallBuffer
	stalling.BeforeReading = func(ctx context.Context, id string) { // it reads nothing until the server is done with it
		for len(s.log.of(id)) == 0 && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
	}
	answers, places := make([]answer, len(trials)), make(chan struct{}, atOnce)
	var clients sync.WaitGroup
	for i := range trials {
		s.sent++
		x := &trials[i]
		x.id = fmt.Sprint(s.sent)
		places <- struct{}{}
		clients.Go(func() {
			defer func() { <-places }()
			limit, from := patience, c
			if x.fate == cancelled {
				limit = x.after
			}
			if x.fate == stalled {
				from = stalling
			}
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			answers[i] = x.send(ctx, from)
		})
	}
	clients.Wait()
	r.waitIdle(t)

	for i, x := range trials {
		got := answers[i]
		if x.fate != cancelled { // which may never have arrived
			testutil.WaitFor(t, "a request to be logged", func() bool { return len(s.log.of(x.id)) > 0 })
		}
		logged := s.log.of(x.id)
		outcome, ok := x.judge(got, deviceFails)
		if !ok || len(logged) > 1 || x.fate != cancelled && got.broken == nil && logged[0] != cmp.Or(got.code, "OK") {
			t.Errorf("the %v request %+v got %+v, and was logged as %v; alone it gets %+v", x.fate, x.request, got, logged, x.solo)
		}
		s.seen[outcome]++
	}
}

// judge names what became of a trial, and says whether it may have.
func (x trial) judge(got answer, deviceFails bool) (outcome string, ok bool) {
	if reflect.DeepEqual(got, x.solo) {
		return x.fate.String() + " as alone", true
	}
	// Whatever cuts a reply short, what came of it must be right.
	ok = got.malformed == nil
	for i, c := range got.choices {
		ok = ok && (x.fate == poisoned || i < len(x.solo.choices) && strings.HasPrefix(x.solo.choices[i].text, c.text))
	}
	switch {
	case got.broken != nil || got.code == "CANCELLED":
		return x.fate.String() + " and cut off", ok && (x.fate == cancelled || x.fate == stalled)
	case got.code == "QUEUE_FULL":
		return "refused", ok && len(got.choices) == 0
	case got.code == "INTERNAL" && x.fate == poisoned:
		return "poisoned as alone", ok
	}
	return "failed with the device", ok && deviceFails && (got.code == "INTERNAL" || got.code == "NOT_READY")
}

func dialSmallBuffer(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetReadBuffer(8 << 10)
}

// callLog keeps the code of each call that a server has ended, by its id.
type callLog struct {
	mutex sync.Mutex
	codes map[string][]string
}

func (l *callLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (l *callLog) WithAttrs([]slog.Attr) slog.Handler               { return l }
func (l *callLog) WithGroup(string) slog.Handler                    { return l }

func (l *callLog) Handle(_ context.Context, record slog.Record) error {
	values := map[string]string{}
	for attr := range record.Attrs {
		values[attr.Key] = attr.Value.String()
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	id := strings.TrimSuffix(values["id"], "/1") // the only request on its ModelStreamInfer
	l.codes[id] = append(l.codes[id], values["code"])
	return nil
}

func (l *callLog) of(id string) []string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.codes[id]
}

func (l *callLog) reset() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.codes = map[string][]string{}
}
