//go:build browser

package server

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	cdplog "github.com/chromedp/cdproto/log"
	cdpnetwork "github.com/chromedp/cdproto/network"
	cdpruntime "github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// browser is shared by the tests, since it takes longer to start than any of them to run.
type browser struct{ ctx context.Context }

func startBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	ctx, kill := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(kill)
	ctx, quit := chromedp.NewContext(ctx)
	t.Cleanup(quit)
	testutil.NoError(t, chromedp.Do(ctx))
	return browser{ctx}
}

// tab reaches a server through a proxy, under a path prefix. The test fails if the
// page asks for anything outside that prefix, or has an error other than a failed call to the API.
type tab struct {
	t      *testing.T
	ctx    context.Context
	server atomic.Pointer[harness]
	base   string
	// referrer is a page on another site that links to the playground.
	referrer string

	mu     sync.Mutex
	faults []string
}

// openPlayground follows a link to the page, in a desktop's window.
func (in browser) openPlayground(t *testing.T, h *harness) *tab {
	b := &tab{t: t}
	b.server.Store(h)
	b.startProxy()
	b.open(in)
	b.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(b.referrer))
	reply, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS("a")))
	testutil.NoError(t, err)
	testutil.Equal(t, reply.Status, http.StatusOK, "the link")
	b.sees("#welcome-title", "Chat with Ada")
	return b
}

func (b *tab) startProxy() {
	const prefix = "/team/chat"
	mux := http.NewServeMux()
	mux.Handle(prefix+"/", http.StripPrefix(prefix, &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(testutil.Must(url.Parse(b.server.Load().URL))) },
		Transport:    &http.Transport{DisableKeepAlives: true},
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!doctype html><link rel="icon" href="data:,"><a href="%splayground/">Try it</a>`, b.base)
	})
	proxy := httptest.NewServer(mux)
	b.t.Cleanup(proxy.Close)
	b.base, b.referrer = proxy.URL+prefix+"/", strings.Replace(proxy.URL, "127.0.0.1", "localhost", 1)+"/"
}

func (b *tab) open(in browser) {
	ctx, endTimer := context.WithTimeout(in.ctx, 2*time.Minute)
	ctx, endTab := chromedp.NewContext(ctx, chromedp.WithListener(b.watch))
	b.ctx = ctx
	b.t.Cleanup(func() {
		endTab()
		endTimer()
		b.mu.Lock()
		defer b.mu.Unlock()
		testutil.Equal(b.t, b.faults, nil, "the page's faults")
	})
}

func (b *tab) watch(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *cdpnetwork.EventRequestWillBeSent:
		if to := e.Request.URL; !strings.HasPrefix(to, b.base) && to != b.referrer && to != "data:," || strings.Contains(to, testKey) {
			b.faults = append(b.faults, "a request for "+to)
		}
	case *cdplog.EventEntryAdded:
		toAPI := e.Entry.Source == "network" && !strings.Contains(e.Entry.URL, "/playground")
		if e.Entry.Level != "verbose" && !toAPI {
			b.faults = append(b.faults, e.Entry.Text+" "+e.Entry.URL)
		}
	case *cdpruntime.EventExceptionThrown:
		b.faults = append(b.faults, e.ExceptionDetails.Text+" "+e.ExceptionDetails.Exception.Description)
	case *cdpruntime.EventConsoleAPICalled:
		b.faults = append(b.faults, fmt.Sprint("console.", e.Type))
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testutil.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *tab, format string, args ...any) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	testutil.NoError(b.t, err)
	return value
}

// texts are those of the visible elements that match.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	return evaluate[[]string](b, `[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility({visibilityProperty: true})).map((e) => e.textContent)`, selector)
}

// sees waits for a visible element that has all the parts.
func (b *tab) sees(selector string, parts ...string) {
	b.t.Helper()
	hasAll := func(text string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	}
	testutil.Eventually(b.t, func() error {
		if texts := b.texts(selector); !slices.ContainsFunc(texts, hasAll) {
			return fmt.Errorf("%s is %q, want %q, in %q", selector, texts, parts, b.texts("body"))
		}
		return nil
	})
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.sees(selector)
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// fill replaces a field's text, and leaves the focus in it.
func (b *tab) fill(selector, text string) {
	b.t.Helper()
	b.sees(selector)
	evaluate[bool](b, `{ const e = document.querySelector(%q); e.focus(); e.select(); true }`, selector)
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: text})
	testutil.NoError(b.t, err)
}

func (b *tab) press(keys string, options ...chromedp.KeyOption) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys, options...))
}

func (b *tab) send(message string) {
	b.t.Helper()
	b.fill("#message", message)
	b.press(kb.Enter)
}

// chat sends a message, and waits for the whole reply.
func (b *tab) chat(message string) {
	b.t.Helper()
	b.send(message)
	b.sees("#regenerate")
}

func (b *tab) transcript() []string { return b.texts("#turns .text") }

func (b *tab) focused() string { return evaluate[string](b, "document.activeElement.id") }

// tabTo presses Tab until an element has the focus, which must then show.
func (b *tab) tabTo(id string, options ...chromedp.KeyOption) {
	b.t.Helper()
	for presses := 0; b.focused() != id; presses++ {
		if presses == 30 {
			b.t.Fatalf("Tab does not reach %s", id)
		}
		b.press(kb.Tab, options...)
	}
	testutil.Equal(b.t, evaluate[string](b, "getComputedStyle(document.activeElement).outlineStyle"), "solid", "the outline of "+id)
}
