package keys

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/internal/base/textfile"
)

const (
	leastWeight, mostWeight = 0.001, 1e6
	example                 = "`- {name: NAME, key: KEY}`"
)

// field reads a value as it was typed, so that 007 and 1e3 are not numbers to a key or a name. An error
// continues a sentence that starts with the field's name.
type field func(k *Key, text string) error

var (
	fieldNames = []string{"name", "key", "key_sha256", "weight", "admin"}
	fields     = map[string]field{"name": setName, "key": setSecret, "key_sha256": setDigest, "weight": setWeight, "admin": setAdmin}

	safeName = regexp.MustCompile(`^[\pL\pM\pN _.,:@+/&#'()-]{1,64}$`)
	word     = regexp.MustCompile(`^[A-Za-z_-]{1,16}(256)?$`)
	// placeholder is what a shell, envsubst, Helm or Jinja should have replaced. It is wider than [unexpanded],
	// since only a file has key_sha256 for a real key that looks like one.
	placeholder = regexp.MustCompile(`\$\{.*\}|\$\(.*\)|\{\{.*\}\}|^\$[A-Za-z_]\w*$|^%\w+%$|^<.*>$`)
	booleans    = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
)

// parse gives the fixed keys, and then those of a file, which must have one at least.
func parse(data []byte, fixed []*Key) ([]*Key, error) {
	list, err := parseList(data)
	if err != nil {
		return nil, err
	}
	all, names, digests := slices.Clone(fixed), map[string]string{}, map[Digest]string{}
	for _, k := range fixed {
		names[k.Name], digests[k.Digest] = "--api-key", "--api-key"
	}
	for _, entry := range list {
		k, err := parseEntry(entry)
		switch {
		case err != nil:
			return nil, err
		case digests[k.Digest] != "":
			return nil, errorAt(entry, "the key is a duplicate of that of %s: give each caller its own", digests[k.Digest])
		case names[k.Name] != "":
			return nil, errorAt(entry, "the name is a duplicate of that of %s: give each key its own", names[k.Name])
		}
		place := fmt.Sprint("line ", entry.Line)
		all, names[k.Name], digests[k.Digest] = append(all, k), place, place
	}
	for i, k := range all[len(fixed):] {
		if place := digests[DigestOf(k.Name)]; place != "" {
			return nil, errorAt(list[i], "the name is the key of %s, and names are logged: change one", place)
		}
	}
	return all, nil
}

// parseList gives the entries of the file's one document.
func parseList(data []byte) ([]*yaml.Node, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	var list []*yaml.Node
	loader, err := yaml.NewLoader(bytes.NewReader(text))
	for err == nil {
		var document yaml.Node
		if err = loader.Load(&document); err != nil || len(document.Content) == 0 || isUnset(document.Content[0]) {
			continue
		}
		switch root := document.Content[0]; {
		case list != nil:
			return nil, errorAt(root, "a second document starts here: remove the --- before it")
		case root.Kind != yaml.SequenceNode:
			return nil, errorAt(root, "the file must be a list with nothing above it, of entries such as %s", example)
		default:
			list = root.Content
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, syntaxError(err, text)
	}
	if len(list) == 0 {
		return nil, errors.New("the list of keys is empty: give it an entry such as " + example)
	}
	return list, nil
}

// syntaxError keeps the library's words only from the stages that never quote a value.
func syntaxError(err error, text []byte) error {
	fault := &textfile.Error{Line: 1, Cause: "not valid YAML"}
	if e, ok := errors.AsType[*yaml.LoadError](err); ok {
		fault.Line = cmp.Or(e.Mark.Line, textfile.LineAt(text, e.Mark.Index))
		if e.Stage == yaml.ScannerStage || e.Stage == yaml.ParserStage {
			fault.Cause += ": " + e.Message
		}
		if start := e.ContextMark.Line; start > 0 && start != fault.Line {
			fault.Cause += fmt.Sprintf(", in what starts on line %d", start)
		}
	}
	if bytes.Contains(text, []byte("```")) {
		fault.Cause += "; remove Markdown's ``` lines"
	} else {
		fault.Cause += "; use plain spaces, not tabs or no-break ones, and put a key that has symbols in straight quotes"
	}
	return fault
}

func parseEntry(entry *yaml.Node) (*Key, error) {
	given, err := valuesOf(entry)
	if err != nil {
		return nil, err
	}
	k := &Key{Weight: 1}
	for _, name := range fieldNames {
		if value := given[name]; value != nil {
			if err := fields[name].read(k, value); err != nil {
				return nil, errorAt(value, "%s %v", name, err)
			}
		}
	}
	switch {
	case given["name"] == nil:
		return nil, errorAt(entry, "the entry has no name: give it one, for the log and the metrics")
	case given["key"] == nil && given["key_sha256"] == nil:
		return nil, errorAt(entry, "the entry has neither key nor key_sha256: give it one, in quotes if it has symbols")
	case given["key"] != nil && given["key_sha256"] != nil:
		return nil, errorAt(entry, "the entry has both key and key_sha256: keep one")
	}
	return k, nil
}

// valuesOf has an entry's values by their fields. One that is unset is nil.
func valuesOf(entry *yaml.Node) (map[string]*yaml.Node, error) {
	if entry.Kind != yaml.MappingNode {
		return nil, errorAt(entry, "an entry must have fields, as in %s", example)
	}
	given := map[string]*yaml.Node{}
	for pair := range slices.Chunk(entry.Content, 2) {
		name, value := pair[0], cmp.Or(pair[1].Alias, pair[1])
		if isUnset(value) {
			value = nil
		}
		if fields[name.Value] == nil {
			return nil, unknownField(name, value != nil && len(given) > 0)
		}
		if _, again := given[name.Value]; again {
			return nil, errorAt(name, "the entry has %s twice: remove one, or start another entry with -", name.Value)
		}
		given[name.Value] = value
	}
	return given, nil
}

// unknownField quotes only what was surely meant for a field, since a slip of the syntax makes one of a secret.
func unknownField(name *yaml.Node, amongFields bool) error {
	const remedy = "an entry has name, key or key_sha256, weight and admin, each with a space after its colon"
	if word.MatchString(name.Value) && (amongFields || spelling.Nearest(name.Value, fieldNames) != "") {
		return errorAt(name, "unknown field %s: %s", name.Value, remedy)
	}
	return errorAt(name, "unknown field at column %d: %s", name.Column, remedy)
}

// isUnset is true of null, also as Python writes it into a template.
func isUnset(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Style == 0 && (n.ShortTag() == "!!null" || n.Value == "None")
}

func (f field) read(k *Key, value *yaml.Node) error {
	text := strings.TrimSpace(value.Value)
	switch {
	case value.Kind != yaml.ScalarNode:
		return errors.New("must be one value, not a list, a mapping or a template's {{ }}")
	case value.Style&yaml.TaggedStyle != 0 && value.Tag != "!!str":
		return errors.New("starts with !, which YAML reads as a tag: write the value itself, in quotes")
	case placeholder.MatchString(text):
		return errors.New("is a variable or a placeholder, which is not expanded here: write the value itself, or for a key that looks like one, its key_sha256")
	}
	return f(k, text)
}

func setName(k *Key, text string) error {
	if !safeName.MatchString(text) {
		return errors.New("must be 1 to 64 letters, digits, plain spaces or any of _.,:@+/&#'()-")
	}
	address, _, _ := strings.Cut(text, "/")
	if _, err := netip.ParseAddr(address); err == nil {
		return errors.New("is an IP address, which stands for a caller without a key: choose another")
	}
	k.Name = text
	return nil
}

func setSecret(k *Key, text string) error {
	secret, err := Clean(text)
	k.Digest = DigestOf(secret)
	return err
}

func setDigest(k *Key, text string) error {
	digest, err := hex.DecodeString(text)
	if err != nil || len(digest) != len(k.Digest) {
		return errors.New("must be 64 hex digits and no more, as `printf %s KEY | sha256sum` gives first")
	}
	if k.Digest = Digest(digest); k.Digest == DigestOf("") || k.Digest == DigestOf("\n") {
		return errors.New("is that of an empty key: was a variable unset?")
	}
	return nil
}

func setWeight(k *Key, text string) (err error) {
	if k.Weight, err = strconv.ParseFloat(text, 64); err == nil && k.Weight >= leastWeight && k.Weight <= mostWeight {
		return nil
	}
	return fmt.Errorf("must be a positive number, from %v to %.0f", leastWeight, mostWeight)
}

func setAdmin(k *Key, text string) error {
	var known bool
	if k.Admin, known = booleans[strings.ToLower(text)]; !known {
		return errors.New("must be true or false")
	}
	return nil
}

func errorAt(n *yaml.Node, format string, args ...any) error {
	return &textfile.Error{Line: n.Line, Cause: fmt.Sprintf(format, args...)}
}
