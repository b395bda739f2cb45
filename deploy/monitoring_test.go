package deploy_test

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server"
)

// TestMonitoring has a real Prometheus scrape a loaded server, as in a cluster and as on a lone machine.
func TestMonitoring(t *testing.T) {
	program := os.Getenv("PENSTOCK_TEST_PROMETHEUS")
	if program == "" {
		t.Skip("run make integration-monitoring")
	}
	address := startServer(t)
	var board dashboard
	fixture.ReadJSON(t, "grafana.json", &board)
	for name, labels := range map[string]string{"pod": "{namespace: models, pod: my-chat-predictor-5d9c7-x2x4q}", "static": "{}"} {
		t.Run(name, func(t *testing.T) {
			p := startPrometheus(t, program, address, labels)
			values := map[string]string{"__rate_interval": "1m"}
			for _, v := range board.variables() {
				values[v.Name] = v.AllValue
			}
			testutil.Eventually(t, func() error {
				load(t, address)
				return p.checkPanels(board, values)
			})
			p.checkAlerts(t)

			// Each variable offers one choice, if the scrape gives its label, and the panels follow it.
			var offered []string
			for _, v := range board.variables() {
				for _, choice := range p.choices(t, v, values) {
					offered, values[v.Name] = append(offered, choice), choice
				}
			}
			testutil.Equal(t, offered, map[string][]string{"pod": {"models", "my-chat-predictor-", address}, "static": {address}}[name])
			testutil.NoError(t, p.checkPanels(board, values))
			p.checkFilters(t, board, values)
		})
	}
}

// startServer has every feature that has metrics of its own.
func startServer(t *testing.T) (address string) {
	submission := fmt.Sprintf(`
model: %q
generation_params: {best_of: 3, max_output_tokens: 4, ignore_eos: true}
rewards:
  - {name: taste, model: %[2]q, input: reply}
  - {name: spare, model: %[2]q, input: reply, optional: true}
  - {name: safety, model: %[2]q, input: reply, weight: 0, max: 0.999}
`, fixture.Tiny(t, "llama"), fixture.Classifier(t, "llama-2").Dir)
	s := server.New(server.Options{Record: t.TempDir()})
	httpListener, grpcListener := testutil.Must(net.Listen("tcp", "127.0.0.1:0")), testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	served := make(chan error, 1)
	go func() { served <- s.Serve(httpListener, grpcListener) }()
	t.Cleanup(func() { testutil.NoError(t, s.Shutdown(context.Background()), <-served) })
	testutil.NoError(t, s.Open(t.Context(), server.OpenOptions{
		Submission: testutil.TempFile(t, "chat.yaml", submission), Device: "cpu", Threads: 1, KVPages: 64,
	}))
	return httpListener.Addr().String()
}

func load(t *testing.T, address string) {
	reply, err := http.Post("http://"+address+"/v1/completions", "application/json", strings.NewReader(`{"prompt": "Is it cold?"}`))
	testutil.NoError(t, err)
	defer reply.Body.Close()
	testutil.Equal(t, reply.StatusCode, http.StatusOK, string(testutil.Must(io.ReadAll(reply.Body))))
}

type dashboard struct {
	Templating struct {
		List []variable `json:"list"`
	} `json:"templating"`
	Panels []struct {
		Targets []struct {
			Expr string `json:"expr"`
		} `json:"targets"`
	} `json:"panels"`
}

type variable struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Query    string `json:"query"`
	Regex    string `json:"regex"`
	AllValue string `json:"allValue"`
}

// variables are those that Prometheus fills in.
func (d dashboard) variables() []variable {
	return slices.DeleteFunc(slices.Clone(d.Templating.List), func(v variable) bool { return v.Type == "datasource" })
}

func (d dashboard) queries(values map[string]string) (all []string) {
	for _, panel := range d.Panels {
		for _, target := range panel.Targets {
			all = append(all, expand(target.Expr, values))
		}
	}
	return all
}

func expand(query string, values map[string]string) string {
	return os.Expand(query, func(name string) string { return values[name] })
}

// prometheus is the URL of a running one's API.
type prometheus string

var listening = regexp.MustCompile(`(?s)msg="Listening on" address=(\S+).*Server is ready`)

func startPrometheus(t *testing.T, program, target, labels string) prometheus {
	config := testutil.TempFile(t, "prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 500ms}
scrape_configs: [{job_name: any, static_configs: [{targets: [%q], labels: %s}]}]
`, target, labels))
	log := testutil.Must(os.Create(t.TempDir() + "/log"))
	defer log.Close()
	process := exec.CommandContext(t.Context(), program, "--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", "127.0.0.1:0")
	process.Stderr = log
	testutil.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() }) // its error would only say that it was killed
	var match []string
	testutil.Eventually(t, func() error {
		said := testutil.ReadFile(t, log.Name())
		if match = listening.FindStringSubmatch(said); match == nil {
			return fmt.Errorf("not ready:\n%s", said)
		}
		return nil
	})
	return prometheus("http://" + match[1] + "/api/v1/")
}

func ask[T any](p prometheus, path string, form url.Values) (T, error) {
	var answer struct {
		Data  T      `json:"data"`
		Error string `json:"error"`
	}
	reply, err := http.Get(string(p) + path + "?" + form.Encode())
	if err != nil {
		return answer.Data, err
	}
	defer reply.Body.Close()
	err = json.UnmarshalRead(reply.Body, &answer)
	if answer.Error != "" {
		err = fmt.Errorf("%s, for %v", answer.Error, form)
	}
	return answer.Data, err
}

// hasData is nil if a query gives a series, and all that it gives are finite.
func (p prometheus) hasData(query string) error {
	data, err := ask[struct {
		Result []struct {
			Value [2]any `json:"value"`
		} `json:"result"`
	}](p, "query", url.Values{"query": {query}})
	if err == nil && len(data.Result) == 0 {
		return fmt.Errorf("%s gives no series", query)
	}
	for _, series := range data.Result {
		if value := series.Value[1]; value == "NaN" || value == "+Inf" || value == "-Inf" {
			return fmt.Errorf("%s gives %s", query, value)
		}
	}
	return err
}

func (p prometheus) checkPanels(d dashboard, values map[string]string) error {
	queries := d.queries(values)
	if len(queries) == 0 {
		return errors.New("the dashboard has no queries")
	}
	for _, query := range queries {
		if err := p.hasData(query); err != nil {
			return err
		}
	}
	return nil
}

// checkFilters finds a panel that ignores a variable.
func (p prometheus) checkFilters(t *testing.T, d dashboard, values map[string]string) {
	for _, v := range d.variables() {
		elsewhere := maps.Clone(values)
		elsewhere[v.Name] = "another"
		for _, query := range d.queries(elsewhere) {
			testutil.ErrorContains(t, p.hasData(query), "gives no series")
		}
	}
}

var labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)

// choices are a variable's values, as Grafana finds them.
func (p prometheus) choices(t *testing.T, v variable, values map[string]string) []string {
	parts := labelValues.FindStringSubmatch(expand(v.Query, values))
	found, err := ask[[]string](p, "label/"+parts[2]+"/values", url.Values{"match[]": {parts[1]}})
	testutil.NoError(t, err)
	if v.Regex != "" {
		pattern := regexp.MustCompile(strings.Trim(v.Regex, "/"))
		for i, value := range found {
			found[i] = pattern.FindStringSubmatch(value)[pattern.SubexpIndex("value")]
		}
	}
	return found
}

var (
	metricName = regexp.MustCompile(`penstock_\w+`)
	// errorCode is one that a rule picks.
	errorCode = regexp.MustCompile(`["|]([A-Z_]+)`)
)

// checkAlerts looks for each metric and code that the rules name, and finds none of their conditions true.
func (p prometheus) checkAlerts(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations map[string]string
			}
		}
	}
	testutil.NoError(t, yaml.Unmarshal([]byte(testutil.ReadFile(t, "alerts.yaml")), &file))
	for _, rule := range file.Groups[0].Rules {
		for _, name := range metricName.FindAllString(rule.Expr+" "+rule.Annotations["description"], -1) {
			testutil.NoError(t, p.hasData(name))
		}
		for _, code := range errorCode.FindAllStringSubmatch(rule.Expr, -1) {
			testutil.NoError(t, p.hasData(fmt.Sprintf("penstock_requests_total{code=%q}", code[1])))
		}
		testutil.ErrorContains(t, p.hasData(rule.Expr), "gives no series")
	}
}
