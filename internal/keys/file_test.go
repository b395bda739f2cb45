package keys

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func hexOf(secret string) string { return fmt.Sprintf("%x", DigestOf(secret)) }

const plain = "- name: chat\n  key: sesame\n  weight: 3\n  admin: true\n- name: batch\n  key: a/b\n"

// spellings all mean what plain does.
var spellings = map[string]string{
	"plain":     plain,
	"Windows":   "\uFEFF" + strings.ReplaceAll(plain, "\n", "\r\n"),
	"UTF-16":    testutil.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)),
	"documents": "# keys\n---\n" + plain + "---\n",
	"flow":      "- {name: chat, key: 'sesame', weight: 3.0, admin: Yes} # ours\n\n- {name: batch, key: a/b, admin: no}",
	"JSON":      "[\n\t{\"name\":\"chat\",\"key\":\"sesame\",\"weight\":3,\"admin\":true},\n\t{\"name\": \"batch\", \"key\": \"a\\/b\", \"key_sha256\": null}\n]",
	"digests":   "- {name: chat, key_sha256: " + hexOf("sesame") + ", weight: '3', admin: 'true'}\n- {name: batch, key_sha256: " + strings.ToUpper(hexOf("a/b")) + "}",
	"block":     strings.Replace(plain, "sesame", "|\n    sesame", 1),
	"unset":     plain + "  weight:\n  admin: ~\n  key_sha256: None\n",
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, text := range spellings {
		all, err := parse([]byte(text), nil)
		testutil.NoError(t, textfile.InFile(name, err))
		testutil.Equal(t, all, []*Key{{Name: "chat", Weight: 3, Admin: true, Digest: DigestOf("sesame")}, {Name: "batch", Weight: 1, Digest: DigestOf("a/b")}}, name)
	}
}

func TestWhatLooksLikeANumberIsKeptAsTyped(t *testing.T) {
	for _, text := range []string{"007", "1e3", "0x1F", "1_000", "1.50", "123456789012345678901234567890", "2026-01-02", "true", ".inf"} {
		all := testutil.Must(parse(fmt.Appendf(nil, "- {name: a, key: %s}", text), nil))
		testutil.Equal(t, all[0].Digest, DigestOf(text), text)
		all = testutil.Must(parse(fmt.Appendf(nil, "- {name: %s, key: a}", text), nil))
		testutil.Equal(t, all[0].Name, text)
	}
}

const entry = "- name: a\n  key: sesame\n"

// broken files, by the line and the cause that they are refused for.
var broken = map[string][]string{
	"f: the list of keys is empty":          {"", "# none\n", "[]", "---\n", "null"},
	"f:1: the file must be a list":          {"sesame", "keys:\n" + entry, "a: sesame"},
	"f:4: a second document":                {entry + "---\n" + entry},
	"f:3: an entry must have fields":        {entry + "- sesame", entry + "-\n"},
	"f:3: unknown field wieght":             {entry + "  wieght: 2"},
	"f:3: unknown field role":               {entry + "  role: admin"},
	"f:1: unknown field Name":               {"- {Name: a, key: sesame}"},
	"f:1: unknown field at column":          {"- sesame: a", "- {name: a, key:sesame}", "- {name: a, key: open,sesame}", "- {name: a, [sesame]: b}"},
	"f:3: the entry has name twice":         {entry + "  name: b\n  key: c"},
	"f:3: the name is a duplicate":          {entry + "- {name: a, key: b}", entry + "- {name: api-key, key: b}"},
	"f:3: the key is a duplicate":           {entry + "- {name: b, key: ' sesame'}", entry + "- {name: b, key_sha256: " + hexOf("sesame") + "}", entry + "- {name: b, key: fixed}"},
	"f:1: the name is the key of":           {"- {name: sesame, key: sesame}", "- {name: sesame, key: b}\n" + entry},
	"f:1: the entry has no name":            {"- key: sesame"},
	"f:1: the entry has both":               {entry + "  key_sha256: " + hexOf("b")},
	"f:1: the entry has neither":            {"- name: a", "- name: a\n  key:", "- name: a\n  key: #sesame", "- {name: a, key: &sesame }", "- {name: a, key: None}"},
	"f:1: key must be printable ASCII":      {"- {name: a, key: ''}", "- {name: a, key: “sesame”}", `- {name: a, key: "open\nsesame"}`},
	"f:1: key must be one value":            {"- {name: a, key: [sesame]}", "- {name: a, key: {{ sesame }}}"},
	"f:2: key starts with !":                {"- name: a\n  key: !sesame", "- name: a\n  key: !env sesame"},
	"f:2: key is a variable":                {"- name: a\n  key: $sesame", "- name: a\n  key: sk-${sesame}", "- name: a\n  key: $(cat sesame)", "- name: a\n  key: '{{ sesame }}'", "- name: a\n  key: <no value>"},
	"f:1: key_sha256 must be 64 hex digits": {"- {name: a, key_sha256: sesame}", "- {name: a, key_sha256: abcd}", "- {name: a, key_sha256: '" + hexOf("a") + "  -'}"},
	"f:1: key_sha256 is that of an empty":   {"- {name: a, key_sha256: " + hexOf("") + "}"},
	"f:3: weight must be a positive number, from 0.001 to 1000000": {
		entry + "  weight: 0", entry + "  weight: -1", entry + "  weight: .inf", entry + "  weight: NaN", entry + "  weight: 1e7", entry + "  weight: 1e-9", entry + "  weight: 1,5", entry + "  weight: sesame"},
	"f:3: admin must be true or false": {entry + "  admin: sesame"},
	"f:1: name must be 1 to 64":        {`- {name: "a\nb", key: sesame}`, `- {name: 'a"b', key: sesame}`, "- {name: '', key: sesame}", "- {name: a\u202eb, key: sesame}", "- {name: " + strings.Repeat("a", 65) + ", key: sesame}"},
	"f:1: name is an IP address":       {"- {name: 10.0.0.1, key: sesame}", "- {name: '2001:db8::/64', key: sesame}"},
	"f:2: not valid YAML":              {"- name: a\n  key: *sesame", "- name: a\n\tkey: sesame", "- name: a\n  key: @sesame", "- name: a\n  key: 'sesame", "- name: a\n  key: sesame\x01"},
	"f:2: the text is not UTF-8":       {"- name: a\n  key: sesame\xe9"},
}

func TestABrokenFileIsRefusedByLineAndNoKeyIsQuoted(t *testing.T) {
	for want, files := range broken {
		for _, text := range files {
			_, err := parse([]byte(text), []*Key{{Name: "api-key", Digest: DigestOf("fixed")}})
			if message := fmt.Sprint(textfile.InFile("f", err)); !strings.HasPrefix(message, want) || strings.Contains(message, "sesame") {
				t.Errorf("%q gave %q, want %q", text, message, want)
			}
		}
	}
}

func FuzzKeyFile(f *testing.F) {
	const secret = "sk-4f9a"
	for _, text := range spellings {
		f.Add(text)
	}
	for _, files := range broken {
		for _, text := range files {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		all, err := parse([]byte(strings.ReplaceAll(text, "sesame", secret)), nil)
		if strings.Contains(fmt.Sprint(err), secret) || (err == nil) == (len(all) == 0) {
			t.Fatalf("got %d keys, and %v", len(all), err)
		}
		seen := map[any]bool{"": true, DigestOf(""): true}
		for _, k := range all {
			if seen[k.Name] || seen[k.Digest] || strings.ContainsAny(k.Name, "\n\"\\") || !(k.Weight >= leastWeight && k.Weight <= mostWeight) {
				t.Fatalf("accepted %+v", k)
			}
			seen[k.Name], seen[k.Digest] = true, true
		}
	})
}

func TestOnlyAFileRefusesAKeyThatLooksLikeAPlaceholder(t *testing.T) {
	for _, secret := range []string{"$esame", "%sesame%", "<sesame>", "se$(a)me"} {
		testutil.Equal(t, testutil.Must(Clean(secret)), secret)
		_, err := parse([]byte("- {name: a, key: '"+secret+"'}"), nil)
		testutil.ErrorContains(t, err, "key_sha256")
	}
}
