package jinja

import (
	"slices"
	"strings"
)

// parser turns tokens into the closures that render them. This file has the statements.
type parser struct {
	tokens  []token
	line    *int // of the last token read, for errors
	nesting int
	surroundings
	frames   []*frame
	loads    []string   // every name read so far
	unknown  []token    // unknown filters and tests outside any condition, which fail the compilation
	lastCall *arguments // the arguments of the call that ended the latest operand; nil if none did
}

// surroundings are those of the statement being parsed.
type surroundings struct {
	frame       *frame
	conditional bool // in an if of this frame
	inLoop      bool
}

func (p *parser) next() token {
	t := p.tokens[0]
	if *p.line = t.line; t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether the next token is one of these keywords or symbols.
func (p *parser) at(words ...string) bool {
	return p.tokens[0].kind <= nameToken && slices.Contains(words, p.tokens[0].text)
}

func (p *parser) accept(word string) bool {
	found := p.at(word)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		p.unexpected("'" + word + "'")
	}
}

func (p *parser) unexpected(wanted string) {
	if t := p.next(); t.kind != endToken {
		fail("expected %s, not '%.40s'", wanted, t.text)
	}
	fail("expected %s, but the template ends", wanted)
}

func (p *parser) name() string {
	if p.tokens[0].kind != nameToken {
		p.unexpected("a name")
	}
	return p.next().text
}

// commas parses items up to and including end.
func (p *parser) commas(end string, item func()) {
	for !p.accept(end) {
		if item(); !p.at(end) && !p.accept(",") {
			p.unexpected("',' or '" + end + "'")
		}
	}
}

func (p *parser) descend() (ascend func()) {
	if p.nesting++; p.nesting > maxNesting {
		fail("the template is nested too deeply")
	}
	return func() { p.nesting-- }
}

func (p *parser) newFrame() *frame {
	f := &frame{parent: p.frame, index: map[string]int{}}
	p.frames = append(p.frames, f)
	return f
}

// within moves the parser into a frame.
func (p *parser) within(f *frame, inLoop bool) (leave func()) {
	outer := p.surroundings
	p.surroundings = surroundings{frame: f, inLoop: inLoop}
	return func() { p.surroundings = outer }
}

func (p *parser) template() block {
	p.frame = p.newFrame()
	body, _ := p.statements()
	for _, t := range p.unknown {
		*p.line = t.line
		fail("there is no %s", t.text)
	}
	for _, f := range p.frames {
		f.link()
	}
	return block{p.frame, body}
}

// body parses the end of a tag, and then the statements up to a tag named in ends.
func (p *parser) body(ends ...string) (_ statement, end string) {
	defer p.descend()()
	p.accept(":")
	p.expect("%}")
	return p.statements(ends...)
}

// block parses a body, and pairs it with the current frame.
func (p *parser) block(end string) block {
	body, _ := p.body(end)
	return block{p.frame, body}
}

func (p *parser) statements(ends ...string) (_ statement, end string) {
	var list []statement
	for {
		switch t := p.next(); {
		case t.kind == endToken && len(ends) > 0:
			fail("expected %s, but the template ends", strings.Join(ends, " or "))
		case t.kind == endToken:
			return series(list), ""
		case t.kind == textToken && t.text == "":
		case t.kind == textToken:
			list = append(list, onLine(t.line, output(constant(t.text))))
		case t.text == "{{":
			list = append(list, onLine(t.line, output(p.tuple(p.expression))))
			p.expect("}}")
		case p.at(ends...):
			return series(list), p.next().text
		default:
			list = append(list, onLine(t.line, p.statement(ends)))
			p.expect("%}")
		}
	}
}

func (p *parser) statement(ends []string) statement {
	tag := p.name()
	switch tag {
	case "if":
		return p.ifTag()
	case "for":
		return p.forTag()
	case "set":
		return p.setTag()
	case "with":
		return p.withTag()
	case "call":
		return p.callTag()
	case "macro":
		name := p.name()
		m := p.signature(name)
		p.macroBody(m, "endmacro")
		return assignment(p.bind(target{name: name}), m.define)
	case "filter":
		return p.captured("endfilter", true, func(s *scope, v any) { s.out.add(toString(v)) })
	case "generation":
		defer p.within(p.newFrame(), false)()
		return with(p.block("endgeneration"), nil, nil)
	case "print":
		return output(p.expression())
	case "break", "continue":
		if !p.inLoop {
			fail("%s is outside a loop", tag)
		}
		ending := either(tag == "break", broken, continued)
		return func(*scope) flow { return ending }
	case "autoescape", "block", "extends", "from", "import", "include":
		unsupported("the tag %s", tag)
	}
	if len(ends) > 0 {
		fail("unknown tag %s, where %s would close the block", tag, strings.Join(ends, " or "))
	}
	fail("unknown tag %s", tag)
	return nil
}

func (p *parser) ifTag() statement {
	defer func(outer bool) { p.conditional = outer }(p.conditional)
	p.conditional = true
	var tests []expression
	var bodies []statement
	for end := "elif"; end != "endif"; {
		test, ends := constant(true), []string{"endif"}
		if end == "elif" {
			test, ends = p.tuple(p.or), []string{"elif", "else", "endif"}
		}
		var body statement
		body, end = p.body(ends...)
		tests, bodies = append(tests, test), append(bodies, body)
	}
	return branches(tests, bodies)
}

func (p *parser) forTag() statement {
	f := new(forLoop)
	t := p.target()
	p.expect("in")
	items := p.tuple(p.or)
	if p.accept("if") {
		f.testFrame = p.newFrame()
		leave := p.within(f.testFrame, false)
		f.testTarget, f.test = p.bind(t), p.expression()
		leave()
	}
	f.recursive = p.accept("recursive")

	leave := p.within(p.newFrame(), true)
	f.target, f.loopSlot = p.bind(t), p.frame.slot("loop", true)
	p.frame.isLoop = true
	body, end := p.body("else", "endfor")
	f.body = block{p.frame, body}
	leave()
	if end == "else" {
		defer p.within(p.newFrame(), p.inLoop && !f.recursive)()
		f.otherwise = p.block("endfor")
	}
	return func(s *scope) flow { return f.run(s, items(s), 0) }
}

func (p *parser) setTag() statement {
	t := p.target()
	if !p.accept("=") {
		return p.captured("endset", false, p.bind(t))
	}
	value := p.tuple(p.expression) // parsed before binding, since it may read the name being set
	return assignment(p.bind(t), value)
}

// captured parses the filters and the body of a set or filter block. The body's filtered text is passed to use.
func (p *parser) captured(end string, filterFirst bool, use assigner) statement {
	defer p.within(p.newFrame(), p.inLoop)()
	slot := p.frame.slot("", true)
	value := variable(slot)
	for filterFirst || p.accept("|") {
		value, filterFirst = p.apply("filter", filters, value), false
	}
	return capture(p.block(end), slot, value, use)
}

func (p *parser) withTag() statement {
	var targets []target
	var values []expression
	for !p.at("%}") {
		if len(targets) > 0 {
			p.expect(",")
		}
		targets = append(targets, p.target())
		p.expect("=")
		values = append(values, p.expression())
	}
	defer p.within(p.newFrame(), p.inLoop)()
	assigners := mapped(targets, p.bind)
	return with(p.block("endwith"), assigners, values)
}

func (p *parser) callTag() statement {
	caller := &macro{name: "caller", body: block{frame: p.newFrame()}}
	if p.at("(") {
		caller = p.signature("caller")
	}
	call := p.postfix(p.primary())
	if p.lastCall == nil {
		p.unexpected("a call")
	}
	p.lastCall.keywords = append(p.lastCall.keywords, keyword{"caller", caller.define})
	p.macroBody(caller, "endcall")
	return output(call)
}

func (p *parser) signature(name string) *macro {
	defer p.within(p.newFrame(), false)()
	m := &macro{name: name, body: block{frame: p.frame}}
	p.expect("(")
	p.commas(")", func() {
		param := parameter{name: p.name()}
		param.slot = p.frame.slot(param.name, true)
		if p.accept("=") {
			param.fallback = p.expression()
		} else if n := len(m.params); n > 0 && m.params[n-1].fallback != nil {
			fail("the parameter %s needs a default, as the one before it has one", param.name)
		}
		m.params = append(m.params, param)
	})
	return m
}

func (p *parser) macroBody(m *macro, end string) {
	defer p.within(m.body.frame, false)()
	before := len(p.loads)
	m.body = p.block(end)
	// As in Jinja, a macro accepts caller, varargs or kwargs only if its body reads that name.
	slot := func(name string) int {
		if !slices.Contains(p.loads[before:], name) || slices.ContainsFunc(m.params, func(q parameter) bool { return q.name == name }) {
			return -1
		}
		return p.frame.slot(name, true)
	}
	m.caller, m.varargs, m.kwargs = slot("caller"), slot("varargs"), slot("kwargs")
}

// target is what a value is assigned to: a name, a namespace's attribute, or several of them.
type target struct {
	name, attribute string
	items           []target
}

func (p *parser) target() target {
	defer p.descend()()
	for items := []target(nil); ; {
		var t target
		if p.accept("(") {
			t = p.target()
			p.expect(")")
		} else if t.name = p.name(); p.accept(".") {
			t.attribute = p.name()
		}
		if items == nil && !p.at(",") {
			return t
		}
		if items = append(items, t); !p.accept(",") || p.at(")") {
			return target{items: items}
		}
	}
}

func (p *parser) bind(t target) assigner {
	if t.items != nil {
		return unpack(mapped(t.items, p.bind))
	}
	if t.attribute != "" {
		return setAttribute(p.load(t.name), t.attribute)
	}
	if _, isConstant := constants[t.name]; isConstant || t.name == "loop" && p.frame.inLoop() {
		fail("cannot assign to %s", t.name)
	}
	slot := p.frame.slot(t.name, !p.conditional)
	return func(s *scope, v any) { s.values[slot] = v }
}

func (p *parser) load(name string) expression {
	p.loads = append(p.loads, name)
	return variable(p.frame.slot(name, false))
}
