package export

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func gzipped(text string) string {
	var zipped strings.Builder
	w := gzip.NewWriter(&zipped)
	testutil.Must(io.WriteString(w, text))
	w.Close()
	return zipped.String()
}

func TestUntidyRecords(t *testing.T) {
	call, feedback := jsonl(textCall("id", "x", "Q", "a", "b")), jsonl(chose("id", 1))
	other := jsonl(textCall("other", "x", "Q", "a"))
	for name, c := range map[string]struct {
		files  files
		report string
	}{
		"torn":         {files{"calls-1.jsonl": call + other[:len(other)-3], "feedback-1.jsonl": feedback + feedback[:9]}, "torn last lines skipped: 2\n"},
		"unterminated": {files{"calls-1.jsonl": strings.TrimSpace(call), "feedback-1.jsonl": strings.TrimSpace(feedback)}, "torn last lines skipped: 0\n"},
		"damaged": {
			files{"calls-1.jsonl": other[:60] + other + "\x00\x00\n" + call, "feedback-1.jsonl": `{"format":1,"id":"id"}` + "\n{}\n" + feedback},
			"damaged lines skipped: 4\n" + `  "calls-1.jsonl:1"` + "\n" + `  "calls-1.jsonl:2"` + "\n" + `  "feedback-1.jsonl:1"`,
		},
		"copied": {
			files{"calls-1.jsonl": call, "calls-1 copy.jsonl": call, "feedback-1.jsonl": feedback, "old/feedback-1.jsonl": feedback},
			"used once: 1\nrepeated feedback, of which the latest counts: 1\n",
		},
		"archived": {files{"2026/12/30/calls-1.jsonl.gz": gzipped(call), "day=31/feedback-1.jsonl": feedback, "calls-2.jsonl": ""}, "calls read: 1 (files: 2)"},
		"stray":    {files{"calls-1.jsonl": call, "feedback-1.jsonl": feedback, "calls-2.jsonl.zst": "?", "pairs.jsonl": "{}"}, `.gz: 2` + "\n" + `  "calls-2.jsonl.zst"`},
		"edited":   {files{"calls-1.jsonl": "\uFEFF" + strings.ReplaceAll(call+"\n"+other, "\n", "\r\n"), "feedback-1.jsonl": " " + feedback}, "calls read: 2 "},
		"escaped":  {files{"calls-1.jsonl": strings.Replace(call, `:"id"`, `:"\u0069d"`, 1), "feedback-1.jsonl": feedback}, "calls read: 1 "},
		"long": {
			files{"calls-1.jsonl": jsonl(with(textCall("id", "x", "Q", "a", "b"), func(c *record.Call) { c.User = strings.Repeat("u", 9<<20) })) + other, "feedback-1.jsonl": feedback},
			"calls read: 2 ",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, report := c.files.export(t, Options{As: Pairs})
			testutil.Equal(t, got, jsonl(pair{"Q", "b", "a"}))
			testutil.Contains(t, report.String(), c.report)
		})
	}
}

func TestUnusableRecords(t *testing.T) {
	call := jsonl(textCall("id", "x", "Q", "a", "b"))
	zipped, whole := gzipped(call), files{"calls-1.jsonl": call}.write(t)
	for location, want := range map[string]string{
		filepath.Join(whole, "absent"):        "no such folder",
		filepath.Join(whole, "calls-1.jsonl"): "give its folder",
		t.TempDir():                           "has no file named calls-*.jsonl",
		files{"calls-1.jsonl": call + `{"format":2,"id":7}` + "\n"}.write(t):       `"calls-1.jsonl": line 2: the line has format 2`,
		files{"calls-1.jsonl": call, "feedback-1.jsonl": `{"format":2}`}.write(t):  "use a later release",
		files{"calls-1.jsonl.gz": zipped[:len(zipped)-20]}.write(t):                "unexpected EOF",
		files{"calls-1.jsonl.gz": call}.write(t):                                   "cannot unzip",
		files{"calls-1.jsonl": "id,text\n1,a\n"}.write(t):                          "no line of the calls files",
		files{"calls-1.jsonl": call, "feedback-1.jsonl": `[{"id":"id"}]`}.write(t): "no line of the feedback files",
	} {
		_, err := Run(t.Context(), io.Discard, Options{Record: location, As: Votes})
		testutil.ErrorContains(t, err, want)
	}
}

func TestALineMayBeTornAnywhere(t *testing.T) {
	call, torn := jsonl(textCall("id", "x", "\"é\x01😊", "a", "b")), files{}
	for n := 1; n < len(call)-1; n++ {
		torn[fmt.Sprint("calls-", n, ".jsonl")] = call[:n]
	}
	_, report := torn.export(t, Options{As: Pairs})
	testutil.Equal(t, report.Calls, record.Reading{Files: len(torn), Torn: len(torn)})
}

func TestLinesAddedAfterTheListingAreNotRead(t *testing.T) {
	call := jsonl(textCall("id", "x", "Q", "a"))
	dir := files{"calls-1.jsonl": call + call[:50]}.write(t)
	snapshot := testutil.Must(record.List(t.Context(), dir))
	testutil.NoError(t, os.WriteFile(filepath.Join(dir, "calls-1.jsonl"), []byte(call+call+call), 0o600))
	got, err := snapshot.Calls(t.Context(), func(string, int) bool { return false }, nil)
	testutil.NoError(t, err)
	testutil.Equal(t, got, record.Reading{Files: 1, Lines: 1, Torn: 1})
}

func TestCallsWithoutFeedbackAreNotDecoded(t *testing.T) {
	calls := strings.Repeat(jsonl(textCall("id", "x", strings.Repeat("word ", 2000), "a", "b")), 500)
	dir := files{"calls-1.jsonl": calls}.write(t)
	allocated := testutil.AllocatedBy(func() { testutil.Must(Run(t.Context(), io.Discard, Options{Record: dir, As: Votes})) })
	if allocated > len(calls)/4 {
		t.Errorf("%d bytes were allocated for %d of calls", allocated, len(calls))
	}
}
