package submission

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// Web pages and word processors put these in place of what YAML needs.
const (
	oddSpaces        = "\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"
	oddSpaceRemedy   = "replace its no-break or other unusual space with a plain one"
	curlyQuotes      = "“”„‘’"
	curlyQuoteRemedy = `replace its curly quotes with straight ones (")`
)

const blockStyles = yaml.LiteralStyle | yaml.FoldedStyle

var (
	inCurlyQuotes = regexp.MustCompile(`^[“„‘].|^[”’].*[”’]$`)
	escape        = regexp.MustCompile(`\\(n|[rt]($|[^a-z])|x[[:xdigit:]]{2}|u[[:xdigit:]]{4})`)
	// Character cards, Jinja and Ollama write placeholders in double braces, which here are literal ones.
	doubleBraces       = regexp.MustCompile(`(?i)(?:^|[^{])(\{\{-?\s*\.?(char|bot|user|bot_name|user_name|message|content|response|memory|prompt|system|persona|description|personality|scenario)\s*-?\}\})`)
	speakerPlaceholder = regexp.MustCompile(`(?i)\{(char|user|bot_name|user_name)\}`)
	placeholderNames   = map[string]string{
		"char": "bot_name", "bot": "bot_name", "user": "user_name", "scenario": "prompt", "content": "message", "response": "message",
		"system": "memory", "persona": "memory", "description": "memory", "personality": "memory",
	}
	inGenerationParams = regexp.MustCompile(`^(variants\..+\.)?generation_params\.`)
	// plainComment matches a comment that could not be meant as a template or a stop word.
	plainComment = regexp.MustCompile(`^# ?[a-z][^{\\]*$`)
)

// normalize rewrites a scalar whose meaning is clear: Python's None and escapes, and the newline that ends a block. It
// refuses one whose meaning is in doubt, with an error that continues a sentence about the key.
func (c *checker) normalize(n *yaml.Node, p place) error {
	if n.Style == 0 && n.Value == "None" && !strings.HasSuffix(p.path, "]") && (p.python || !is[Literal](p)) {
		if p.path == "name" { // a service may have been shipped under it
			return errors.New(`is None: write null, or "None" if that is the name`)
		}
		n.Tag, n.Value = tagNull, "null"
	}
	if p.python && n.Style == yaml.SingleQuotedStyle {
		n.Style, n.Value = yaml.DoubleQuotedStyle, unescape(n.Value)
	}
	if !is[Template](p) && !is[Literal](p) && n.Value != "\n" && c.isClipped(n) {
		n.Value = strings.TrimSuffix(n.Value, "\n")
	}
	isReply := p.path == "fallback_reply"
	isVerbatim := isReply || inGenerationParams.MatchString(p.path)
	if err := cmp.Or(checkTypography(n), c.checkLostText(n, p, isVerbatim)); err != nil || isNull(n) || !isVerbatim && !is[Template](p) {
		return err
	}
	switch {
	case n.Style&yaml.DoubleQuotedStyle == 0 && escape.MatchString(n.Value):
		return fmt.Errorf("has a backslash, which YAML reads as an escape only in double quotes: write %.200q, or double the backslash there if it is text", unescape(n.Value))
	case is[Template](p):
		return checkTemplate(n, p)
	case isReply && speakerPlaceholder.MatchString(n.Value):
		return fmt.Errorf("is %q, but only templates have placeholders: write the name itself, or remove it", n.Value)
	case speakerPlaceholder.MatchString(n.Value):
		return fmt.Errorf("is %q, but only templates have placeholders: write the name itself, or remove it, since a conversation's reply ends before the next turn", n.Value)
	}
	return nil
}

func checkTemplate(n *yaml.Node, p place) error {
	if match := doubleBraces.FindStringSubmatch(n.Value); match != nil {
		name := strings.ToLower(match[2])
		return fmt.Errorf("has %s, which would not be filled in: write {%s}", match[1], cmp.Or(placeholderNames[name], name))
	}
	if n.Style == 0 && n.Load(new(bool)) == nil {
		return fmt.Errorf(`is %s, which would be written as text: "" writes nothing, and null is the default`, n.Value)
	}
	return formatter.CheckTemplate(p.key.Value, n.Value)
}

// checkTypography refuses no-break spaces and curly quotes in unquoted text. They look like YAML's syntax, but would
// become part of the value.
func checkTypography(n *yaml.Node) error {
	switch {
	case n.Style != 0:
		return nil
	case strings.Trim(n.Value, oddSpaces) != n.Value || strings.Contains(n.Value, ":\u00a0") && !strings.Contains(n.Value, "{"):
		return errors.New("has a space that YAML takes for text: " + oddSpaceRemedy)
	case inCurlyQuotes.MatchString(n.Value):
		return errors.New("has quotes that YAML takes for text: " + curlyQuoteRemedy)
	}
	return nil
}

// checkLostText refuses unquoted text with a #, from which YAML drops the rest of the line as a comment.
func (c *checker) checkLostText(n *yaml.Node, p place, isVerbatim bool) error {
	if p.key == nil || n.Style != 0 || n.ShortTag() != tagString && n.Value != "" {
		return nil
	}
	comment := n.LineComment
	if n.Value == "" {
		comment = p.key.LineComment
	}
	// In a template, "# " may open a Markdown heading, so it counts as a comment only after two spaces.
	isPlainComment := strings.HasPrefix(comment, "# ") && (!is[Template](p) || strings.Contains(lineOf(c.text, n.Line), "  "+comment)) ||
		n.Value == "" && plainComment.MatchString(comment) && !strings.HasPrefix(p.path, "deploy.env")
	if below := lineOf(c.text, p.key.Line+1); comment == "" && is[Template](p) && strings.Index(below, "#") >= p.key.Column {
		if below = strings.TrimSpace(below); strings.HasPrefix(below, "##") {
			comment = below
		}
	}
	isText := is[Template](p) || isVerbatim && (is[string](p) || is[[]string](p)) || is[Literal](p) && n.Value == ""
	if comment == "" || isPlainComment || !isText {
		return nil
	}
	return fmt.Errorf("loses %.60q, which YAML reads as a comment: put the whole text in double quotes, or the comment on the line above", comment)
}

// isClipped is true of a | or > block, whose last newline only ends the line. It is false of |+, which asks to keep it.
func (c *checker) isClipped(n *yaml.Node) bool {
	header, _, _ := strings.Cut(lineOf(c.text, n.Line), " #")
	return n.Style&blockStyles != 0 && !strings.HasSuffix(strings.TrimRight(header, " \t123456789"), "+")
}

type formatterSection struct {
	node *yaml.Node
	path string
}

// trimResponseTemplates waits for the whole file, since a variant's formatter lies over the submission's.
func (c *checker) trimResponseTemplates() {
	var shared Formatter
	for _, section := range c.formatters {
		if section.path == "formatter" {
			_ = section.node.Load(&shared) // loading the whole file reports any error
		}
	}
	for _, section := range c.formatters {
		if strings.HasPrefix(section.path, "variants.") && !strings.HasSuffix(section.path, "].formatter") {
			c.trimResponseTemplate(section.node, shared)
		} else {
			c.trimResponseTemplate(section.node, Formatter{})
		}
	}
}

// trimResponseTemplate drops a block's last newline from response_template, so that the reply starts on the speaker's
// line. It keeps it if the bot's messages start on a new line too, as in ChatML.
func (c *checker) trimResponseTemplate(section *yaml.Node, below Formatter) {
	var f Formatter
	if section.Load(&f) != nil || strings.Contains(f.filledFrom(below).Config().BotTemplate, "\n{message}") {
		return
	}
	for pair := range slices.Chunk(section.Content, 2) {
		if value := dealias(pair[1]); pair[0].Value == "response_template" && c.isClipped(value) {
			value.Value = strings.TrimSuffix(value.Value, "\n")
		}
	}
}

// unescape reads backslashes as Python does, which keeps one that starts no escape.
func unescape(text string) string {
	var out strings.Builder
	for text != "" {
		r, _, rest, err := strconv.UnquoteChar(text, 0)
		if err != nil {
			r, rest = '\\', text[1:]
		}
		out.WriteRune(r)
		text = rest
	}
	return out.String()
}
