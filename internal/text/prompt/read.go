package prompt

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/internal/base/work"
)

// Fields are the members of a JSON object.
type Fields = map[string]jsontext.Value

// ReadMessage reads one message, as OpenAI's clients or ShareGPT's files write it, with keys in any case. unknown holds
// the unrecognized fields, by their paths in the message. An error is a [MessageError] with the given index, or that of
// [work.Yield].
func ReadMessage(ctx context.Context, index int, fields Fields) (m Message, unknown Fields, err error) {
	r := reader{ctx: ctx, index: index}
	var role string
	hasContent := false
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if !r.goesOn() {
			break
		}
		switch value := fields[key]; spelling.Fold(key) {
		case "role", "from":
			r.set(&role, key, r.text(key, value))
		case "content", "text", "value", "message", "parts":
			hasContent = true
			r.content(key, value)
		case "refusal": // what the assistant said in place of content
			r.set(&r.Content, key, r.text(key, value))
		case "name":
			r.set(&r.Name, key, r.text(key, value))
		case "reasoning", "thinking":
			if value.Kind() == jsontext.KindString { // some providers send an opaque object instead
				r.set(&r.Reasoning, key, r.text(key, value))
			} else if !isEmpty(value) {
				r.other(key, key, value)
			}
		case "reasoningcontent":
			r.set(&r.Reasoning, key, r.text(key, value))
		case "toolcallid":
			r.set(&r.ToolCallID, key, r.text(key, value))
		case "prefix", "partial":
			r.refuseUnlessEmpty(key, value, "is not supported; set continue_final_message in the request instead")
		default:
			r.other(key, key, value)
		}
	}
	var ok bool
	switch r.Role, ok = Role(role); {
	case role == "":
		r.fail("role", "is required")
	case !ok:
		r.fail("role", unknownRole(role))
	case !hasContent && r.Content == "" && len(r.unknown) > 0:
		r.fail("content", fmt.Sprintf("is required; %.40q is not a name for it", slices.Min(slices.Collect(maps.Keys(r.unknown)))))
	}
	return r.Message, r.unknown, r.err
}

// reader fills in a message, and keeps the first error.
type reader struct {
	Message
	ctx     context.Context
	index   int
	unknown Fields
	err     error
}

// goesOn is a checkpoint, and is false after any error.
func (r *reader) goesOn() bool {
	r.err = cmp.Or(r.err, work.Yield(r.ctx))
	return r.err == nil
}

func (r *reader) fail(path, cause string) {
	if r.err == nil {
		r.err = &MessageError{r.index, fmt.Sprintf("%.100s", path), cause}
	}
}

// set stores a field's value. A field has several names, and two different values for it are an error.
func (r *reader) set(field *string, path, value string) {
	switch {
	case *field == "":
		*field = value
	case value != "" && value != *field:
		r.fail(path, "differs from another field that has the same meaning; send only one of them")
	}
}

func decode(value jsontext.Value, v any) bool {
	return json.Unmarshal(value, v, jsontext.AllowInvalidUTF8(true)) == nil
}

func (r *reader) text(path string, value jsontext.Value) string {
	if value.Kind() == jsontext.KindString {
		text, _ := jsontext.AppendUnquote(nil, value) // the only possible error is invalid UTF-8, which becomes U+FFFD
		return string(text)
	}
	if !isEmpty(value) {
		r.fail(path, "must be a string")
	}
	return ""
}

func isEmpty(value jsontext.Value) bool {
	switch value.Kind() {
	case jsontext.KindBeginArray, jsontext.KindBeginObject:
		return blank(string(value[1 : len(value)-1]))
	case jsontext.KindString:
		return len(value) == len(`""`)
	default:
		return value.Kind() == jsontext.KindNull || value.Kind() == jsontext.KindFalse
	}
}

func (r *reader) refuseUnlessEmpty(path string, value jsontext.Value, cause string) {
	if !isEmpty(value) {
		r.fail(path, cause)
	}
}

// other handles a field that holds no text for the prompt: it is refused, ignored, or recorded as unknown.
func (r *reader) other(path, key string, value jsontext.Value) {
	switch spelling.Fold(key) {
	case "toolcalls", "functioncall", "tools", "audio", "audios", "image", "images", "imageurl", "video", "videos", "files", "attachments":
		r.refuseUnlessEmpty(path, value, "is not supported by this server; leave it out")
	case "annotations", "cachecontrol", "parsed": // metadata
	default:
		if r.unknown == nil {
			r.unknown = Fields{}
		}
		r.unknown[path] = value
	}
}

func (r *reader) content(path string, value jsontext.Value) {
	if kind := value.Kind(); kind == jsontext.KindString || kind == jsontext.KindNull {
		r.set(&r.Content, path, r.text(path, value))
		return
	}
	var list []jsontext.Value
	if !decode(value, &list) {
		r.fail(path, "must be a string or a list of text parts")
	}
	var texts, thoughts []string
	for i := 0; i < len(list) && r.goesOn(); i++ {
		if text, thought := r.part(fmt.Sprintf("%s[%d]", path, i), list[i]); thought {
			thoughts = append(thoughts, text)
		} else {
			texts = append(texts, text)
		}
	}
	r.set(&r.Content, path, JoinParts(texts))
	r.set(&r.Reasoning, path, JoinParts(thoughts))
	if len(texts) > 1 {
		r.Parts = texts
	}
}

func (r *reader) part(path string, value jsontext.Value) (text string, thought bool) {
	if value.Kind() == jsontext.KindString {
		return r.text(path, value), false
	}
	var fields Fields
	if !decode(value, &fields) {
		r.fail(path, "must be an object")
	}
	var kind string
	keys := slices.Sorted(maps.Keys(fields))
	if i := slices.IndexFunc(keys, func(key string) bool { return spelling.Fold(key) == "type" }); i >= 0 {
		kind, keys = r.text(path+".type", fields[keys[i]]), slices.Delete(keys, i, i+1)
	}
	thought = kind == "thinking" || kind == "reasoning"
	if !thought && !slices.Contains([]string{"text", "", "input_text", "output_text", "refusal"}, kind) {
		r.fail(path, fmt.Sprintf(`has the type %.40q; only {"type": "text", "text": ...} parts are supported`, kind))
	}
	hasText := false
	for _, key := range keys {
		if name := spelling.Fold(key); name == "text" || name == kind && kind != "" {
			hasText = hasText || fields[key].Kind() == jsontext.KindString
			r.set(&text, path+"."+key, r.text(path+"."+key, fields[key]))
		} else {
			r.other(path+"."+key, key, fields[key])
		}
	}
	if !hasText {
		r.fail(path+".text", "is required")
	}
	return text, thought
}
