package regex

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

// find gives the matches as offsets in characters, as regexp2 does.
func find(r *Regex, m *meter.Meter, text string) (found [][2]int, err error) {
	err = r.Find(m, text, func(start, end int) error {
		found = append(found, [2]int{len([]rune(text[:start])), len([]rune(text[:end]))})
		return nil
	})
	return found, err
}

func pick(random *rand.Rand, list ...string) string { return list[random.IntN(len(list))] }

func checkAgainstRegexp2(t *testing.T, random *rand.Rand, expression string, texts int) {
	t.Helper()
	ours, theirs := testutil.Must(Compile(expression)), regexp2.MustCompile(expression, regexp2.Multiline)
	for range texts {
		var text string
		for range random.IntN(10) {
			text += pick(random, "a", "a", "b", "B", "é", "漢", " ", " ", "\n", "1", "23", "'s", ".")
		}
		var want [][2]int
		err := theirs.FindRunesMatches([]rune(text), 0, func(match regexp2.MatchView) bool {
			start, length, _ := match.GroupRange(0)
			want = append(want, [2]int{start, start + length})
			return true
		})
		if got := testutil.Must(find(ours, meter.New(0), text)); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s finds %v in %q, want %v, %v", expression, got, text, want, err)
		}
	}
}

const digitGroups = `\d{1,3}(?=(?:\d{3})*\b)|\D+`

func TestTokenizersExpressionsMatchAsInRegexp2(t *testing.T) {
	for _, expression := range []string{
		digitGroups, `[一-龥぀-ゟ゠-ヿ]+`, `\s+$`, `(.)\1+`, `(?=(\w+))\1 `, `(?<=(a|b)\1).`, `\G\w`, `\Aa|b\z|1\Z`,
		`[!-/:-@\[-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
		`'(?i:[sdmt]|ll|ve|re)|(?>[^\r\n\p{L}\p{N}]?)\p{L}+|\p{N}{1,3}|\s*[\r\n]|\s+(?!\S)|\s+`,
	} {
		checkAgainstRegexp2(t, rand.New(rand.NewPCG(1, 2)), expression, 1000)
	}
}

func randomExpression(random *rand.Rand, depth int) (expression string) {
	for range 1 + random.IntN(3) {
		atom := pick(random, "a", "b", "ab", "é", "[^a]", `\s`, `\S`, `\d`, `\p{L}`, ".", "[a漢]", "(?i:b)")
		if depth > 0 && random.IntN(3) == 0 {
			atom = pick(random, "(", "(?:", "(?:", "(?>", "(?=", "(?!", "(?<=", "(?<!") + randomExpression(random, depth-1) + ")"
		}
		expression += atom + pick(random, "", "", "", "?", "*", "+", "{2}", "{1,2}", "??", "*?", "+?") + pick(random, "", "", "", "", "|", "|", `\b`, "^", "$")
	}
	return expression
}

func TestRandomExpressionsMatchAsInRegexp2(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		checkAgainstRegexp2(t, random, randomExpression(random, 2), 10)
	}
}

func TestRunawayMatchesFail(t *testing.T) {
	for expression, text := range map[string]string{
		digitGroups:           strings.Repeat("1", 60_000) + "a",
		`(?:a|aa?)+$`:         strings.Repeat("a", 100) + "b",
		`a*\w*[ab]*c`:         strings.Repeat("a", 10_000),
		`(?:ab|ba)+`:          strings.Repeat("ab", 1<<20),
		`(?:a|\b){999999999}`: "a",
	} {
		_, err := find(testutil.Must(Compile(expression)), meter.WithLimit(20e6), text)
		if _, ok := errors.AsType[meter.LimitError](err); !ok {
			t.Errorf("%s gives %v", expression, err)
		}
	}
}

func TestBacktrackingHasALimitOfItsOwn(t *testing.T) {
	if _, err := find(testutil.Must(Compile(digitGroups)), meter.New(0), strings.Repeat("1", 60_000)+"a"); !errors.Is(err, errBacktracks) {
		t.Errorf("got %v", err)
	}
}

func TestALongNumberIsWithinTheLimit(t *testing.T) {
	found := testutil.Must(find(testutil.Must(Compile(digitGroups)), meter.New(0), strings.Repeat("1", 10_000)))
	testutil.Equal(t, len(found), 3334)
}

func TestAMatchEndsWithItsCaller(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, m := meter.Of(ctx, 0)
	if _, err := find(testutil.Must(Compile(`a+`)), m, strings.Repeat("a", 1<<20)); !errors.Is(err, context.Canceled) || m.Spent() > 1e6 {
		t.Errorf("got %v after %d steps", err, m.Spent())
	}
}

func TestWhatIsLackingIsRefused(t *testing.T) {
	for _, expression := range []string{`(a)?(?(1)b|c)`, `\X`, `(?i)(a)\1`, `(`} {
		if _, err := Compile(expression); err == nil {
			t.Errorf("%.40s compiles", expression)
		}
	}
}
