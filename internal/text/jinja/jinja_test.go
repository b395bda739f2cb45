package jinja

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
)

func wantErrors(t *testing.T, errorsBySource map[string]string) {
	t.Helper()
	for source, want := range errorsBySource {
		if got, err := render(source, nil); err == nil || crashed(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s gives %.80q, %v; want an error with %q", source, got, err, want)
		}
	}
}

func TestWhatIsLackingIsNamed(t *testing.T) {
	wantErrors(t, map[string]string{
		`{{ 'a' | wordwrap }}`:                       "the filter wordwrap is not supported",
		`{{ [1] | map('random') | list }}`:           "the filter random is not supported",
		`{{ 'a'.encode() }}`:                         "the method encode is not supported",
		`{{ lipsum() }}`:                             "the function lipsum is not supported",
		`{% block a %}{% endblock %}`:                "the tag block is not supported",
		`{{ (1).real }}`:                             "the attribute real",
		`{{ '\N{DASH}' }}`:                           `the escape \N`,
		`{{ 2 ** 64 }}`:                              "more than 64 bits",
		`{{ 9223372036854775807 + 1 }}`:              "more than 64 bits",
		`{{ '99999999999999999999' | int }}`:         "more than 64 bits",
		`{{ 2 ** 0.3 }}`:                             "the power 2 ** 0.3",
		`{{ 'a'.upper }}`:                            "printing a function",
		`{{ [1] | select }}`:                         "printing a generator",
		`{{ '%c' % 65 }}`:                            "the format %c",
		`{{ '²'.isdigit() }}`:                        "isdigit",
		`{{ strftime_now('%_d') }}`:                  "the directive %_d",
		`{{ ('a' | safe).replace('a', '<') }}`:       "the attribute replace",
		`{% autoescape true %}{% endautoescape %}`:   "the tag autoescape",
		`{% set seen = [] %}{{ seen.append('a') }}`:  "may not change a list with append",
		`{% if true %}{{ 1 | nonesuch }}{% endif %}`: "no filter named nonesuch",
	})
}

func TestErrorsGiveTheLine(t *testing.T) {
	wantErrors(t, map[string]string{
		"a\r\n{# \n #}\n{% fro a in b %}":            "line 4: unknown tag fro",
		"{% if a %}\n{% endfor %}":                   "line 2: unknown tag endfor, where elif or else or endif would close",
		"{% for a in b %}\n\nc":                      "line 3: expected else or endfor, but the template ends",
		"\n{{ 'a\n }}":                               "line 2: the string has no end",
		"\n{{ “a” }}":                                "line 2: unexpected character '“'",
		"{{ 1 }}\n{{ 1 | nonesuch }}\n{{ 1 }}":       "line 2: there is no filter named nonesuch",
		"a \n {{- 1 -}} \n{{ 'a'\n + none\n + '' }}": "line 4: cannot apply + to str and NoneType",
		"\n{{ message.role }}":                       "line 2: 'message' is undefined",
		"{% macro m() %}\n{{ raise_exception('No, 100%') }}{% endmacro %}\n{{ m() }}": "line 2: No, 100%",
	})
}

func TestRunawayTemplatesFail(t *testing.T) {
	// grow applies an expression to ns.v, over and over.
	grow := func(first, next, last string) string {
		return "{% set ns = namespace(v=" + first + ") %}{% for i in range(9999) %}{% set ns.v = " + next + " %}{% endfor %}" + last
	}
	const big = "{% set s = 'a' * 1000000 %}"
	wantErrors(t, map[string]string{
		"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}":         "recurses too deeply",
		"{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}": "recurses too deeply",
		"{% set ns = namespace() %}{% set ns.v = ns %}{{ ns }}":   "recurses too deeply",
		grow("1", "[ns.v]", "{{ ns.v }}"):                         "recurses too deeply",
		grow("1", "[ns.v]", "{{ ns.v | tojson }}"):                "recurses too deeply",
		grow("1", "[ns.v]", "{{ ns.v == ns.v[0] }}"):              "recurses too deeply",
		grow("1", "(ns.v,)", "{{ {ns.v: 1} }}"):                   "recurses too deeply",
		grow("[1]", "ns.v | select", "{{ ns.v | list }}"):         "recurses too deeply",
		"{{ 1" + strings.Repeat(" + 1", 9999) + " }}":             "recurses too deeply",
		"{{ " + strings.Repeat("(", 9999):                         "nested too deeply",
		"{{ " + strings.Repeat("-", 9999):                         "nested too deeply",
		"{{ " + strings.Repeat("not ", 9999):                      "nested too deeply",
		"{% set " + strings.Repeat("(", 9999):                     "nested too deeply",
		strings.Repeat("{% if a %}", 9999):                        "nested too deeply",
		strings.Repeat("a", maxSource+1):                          "longer than 1 MiB",

		"{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}": "steps",
		big + "{% for i in range(99999) %}{{ 'b' in s }}{% endfor %}":                        "steps",
		"{{ range(2000000000) | length }}":                                                   "at most 100000",

		"{{ 'ab' * 9223372036854775807 }}":          "MiB",
		"{{ [1] * 99999999999 }}":                   "MiB",
		"{{ 'a' | indent(9223372036854775807) }}":   "MiB",
		"{{ 'a'.center(99999999999) }}":             "MiB",
		"{{ '{:99999999999999999999}'.format(1) }}": "MiB",
		"{{ '%*d' % (99999999999, 1) }}":            "MiB",
		"{{ [1] | batch(99999999999, 0) | list }}":  "MiB",
		big + "{{ s.replace('a', s) }}":             "MiB",
		"{{ ('a' * 20000000) | list }}":             "MiB",
		grow("[1]", "ns.v + ns.v", ""):              "MiB",
		grow("'a'", "ns.v ~ ns.v", ""):              "MiB",
	})
}

func TestGatheringALongChatInOneStringFits(t *testing.T) {
	got, err := render(`{% set ns = namespace(text='') %}{% for i in range(20000) %}`+
		`{% set ns.text = ns.text + ('<' + 'a' * 98) + '>' %}{% endfor %}{{ ns.text }}`, nil)
	if err != nil || got != strings.Repeat("<"+strings.Repeat("a", 98)+">", 20000) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestRenderStopsAtTheLimit(t *testing.T) {
	template, err := Compile(`{% for i in range(n) %}ab{% endfor %}{{ raise_exception('Too far') if n > 2 }}`)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := template.Render(t.Context(), 4, map[string]any{"n": 2}, now); err != nil || got != "abab" {
		t.Errorf("at the limit, got %q, %v", got, err)
	}
	if _, err := template.Render(t.Context(), 4, map[string]any{"n": 3}, now); !errors.Is(err, ErrTooLong) {
		t.Errorf("past the limit, got %v", err)
	}
}

func TestVariables(t *testing.T) {
	value := []any{nil, true, 1, int64(2), 2.0, "{{ a }}", Object{{"z", 1}, {"a", []any{}}}, jsontext.Value(`{"z": 2, "a": 2.0}`)}
	const want = `[None, True, 1, 2, 2.0, '{{ a }}', {'z': 1, 'a': []}, {'z': 2, 'a': 2.0}]`
	if got, err := render("{{ v }}", map[string]any{"v": value}); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	for _, bad := range []any{jsontext.Value(`[1,`), jsontext.Value(`99999999999999999999`), []string{}} {
		if _, err := render("", map[string]any{"v": bad}); err == nil || crashed(err) || !strings.Contains(err.Error(), "the variable v") {
			t.Errorf("%s gives %v", bad, err)
		}
	}
}

func TestConcurrentRendersShareNothing(t *testing.T) {
	template, err := Compile(`{% macro m(a, b='-') %}{{ a }}{{ b }}{% endmacro %}{% set ns = namespace(text='') %}{% set sep = joiner() %}` +
		`{% for i in range(3) %}{% set ns.text = ns.text ~ sep() ~ m(n) %}{% endfor %}{{ ns.text }}`)
	if err != nil {
		t.Fatal(err)
	}
	var group sync.WaitGroup
	for n := range 8 {
		group.Go(func() {
			for range 50 {
				got, err := template.Render(t.Context(), 0, map[string]any{"n": n}, now)
				if want := fmt.Sprintf("%d-, %d-, %d-", n, n, n); err != nil || got != want {
					t.Errorf("got %q, %v; want %q", got, err, want)
				}
			}
		})
	}
	group.Wait()
}
