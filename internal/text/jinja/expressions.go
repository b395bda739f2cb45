package jinja

// The grammar of expressions, from the loosest binding to the tightest.

var constants = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

// node is onLine for the line being parsed.
func (p *parser) node(e expression) expression { return onLine(*p.line, e) }

// tuple parses one item, or several with commas and no brackets.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && !p.at("}}", "%}", ")") {
		items = append(items, item())
	}
	return p.node(sequenceLiteral(tupleKind, items))
}

func (p *parser) expression() expression {
	defer p.descend()()
	unknown := len(p.unknown)
	e := p.or()
	for p.accept("if") {
		test, otherwise := p.or(), constant(undefined("an inline if is false, and has no else"))
		if p.accept("else") {
			otherwise = p.expression()
		}
		e, p.unknown = p.node(choice(test, e, otherwise)), p.unknown[:unknown]
	}
	return e
}

func (p *parser) or() expression  { return p.binary(p.and, "or") }
func (p *parser) and() expression { return p.binary(p.not, "and") }

func (p *parser) not() expression {
	if p.accept("not") {
		defer p.descend()()
		return p.node(negation(p.not()))
	}
	operands := []expression{p.sum()}
	var operators []string
	for p.at("==", "!=", "<", "<=", ">", ">=", "in") || p.at("not") && p.tokens[1].text == "in" {
		operator := p.next().text
		if operator == "not" {
			operator += " " + p.next().text
		}
		operators, operands = append(operators, operator), append(operands, p.sum())
	}
	if operators == nil {
		return operands[0]
	}
	return p.node(comparison(operators, operands))
}

func (p *parser) sum() expression     { return p.binary(p.concat, "+", "-") }
func (p *parser) concat() expression  { return p.binary(p.product, "~") }
func (p *parser) product() expression { return p.binary(p.power, "*", "/", "//", "%") }
func (p *parser) power() expression   { return p.binary(p.filtered, "**") }

func (p *parser) binary(operand func() expression, operators ...string) expression {
	e := operand()
	for p.at(operators...) {
		t := p.next()
		e = onLine(t.line, operation(t.text, e, operand()))
	}
	return e
}

func (p *parser) filtered() expression {
	e := p.unary()
	for {
		switch {
		case p.accept("|"):
			e = p.apply("filter", filters, e)
		case p.accept("is"):
			negated := p.accept("not")
			if e = p.apply("test", tests, e); negated {
				e = negation(e)
			}
		case p.at("("):
			e = p.node(call(e, p.arguments()))
		default:
			return e
		}
	}
}

// apply parses the name and the arguments of a filter or a test.
func (p *parser) apply(kind string, table builtins, subject expression) expression {
	defer p.descend()()
	name, line, args := p.name(), *p.line, new(arguments)
	if p.at("(") {
		args = p.arguments()
	} else if next := p.tokens[0].kind; kind == "test" && !p.at("else", "or", "and") && (next == nameToken || next == literalToken || p.at("[", "{")) {
		args.positional = []expression{p.postfix(p.primary())}
	}
	b := table[name]
	if b == nil && !p.conditional {
		p.unknown = append(p.unknown, token{text: kind + " named " + name, line: line})
	}
	return onLine(line, func(s *scope) any {
		if b == nil {
			fail("there is no %s named %s", kind, name)
		}
		self := subject(s)
		positional, keywords := args.evaluate(s)
		return b.call(s.renderer, self, positional, keywords)
	})
}

func (p *parser) unary() expression {
	if !p.at("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.descend()()
	negative, operand := p.next().text == "-", p.unary()
	return p.node(func(s *scope) any { return signed(operand(s), negative) })
}

func (p *parser) primary() expression {
	switch t := p.tokens[0]; {
	case t.kind == nameToken:
		if value, ok := constants[p.next().text]; ok {
			return constant(value)
		}
		return p.load(t.text)
	case t.kind == literalToken:
		return constant(p.literal())
	case p.accept("("):
		if p.accept(")") {
			return sequenceLiteral(tupleKind, nil)
		}
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		var items []expression
		p.commas("]", func() { items = append(items, p.expression()) })
		return p.node(sequenceLiteral(listKind, items))
	case p.accept("{"):
		var items []expression
		p.commas("}", func() {
			key := p.expression()
			p.expect(":")
			items = append(items, key, p.expression())
		})
		return p.node(dictLiteral(items))
	}
	p.unexpected("an expression")
	return nil
}

// literal parses a number, or adjacent strings as one.
func (p *parser) literal() any {
	if !is[string](p.tokens[0].value) {
		return p.next().value
	}
	var text []byte
	for is[string](p.tokens[0].value) {
		text = append(text, p.next().value.(string)...)
	}
	return string(text)
}

func (p *parser) postfix(e expression) expression {
	for last := (*arguments)(nil); ; e = p.node(e) {
		p.lastCall, last = last, nil
		switch {
		case p.at(".") && is[int](p.tokens[1].value):
			p.next()
			e = subscript(e, constant(p.next().value))
		case p.accept("."):
			e = attribute(e, p.name())
		case p.accept("["):
			e = p.subscript(e)
			p.expect("]")
		case p.at("("):
			last = p.arguments()
			e = call(e, last)
		default:
			return e
		}
	}
}

func (p *parser) subscript(e expression) expression {
	bounds := [3]expression{constant(nil), constant(nil), constant(nil)}
	if !p.at(":") {
		if bounds[0] = p.tuple(p.expression); !p.at(":") {
			return subscript(e, bounds[0])
		}
	}
	for i := 1; i < 3 && p.accept(":"); i++ {
		if !p.at(":", "]") {
			bounds[i] = p.expression()
		}
	}
	return func(s *scope) any { return s.slice(e(s), bounds[0](s), bounds[1](s), bounds[2](s)) }
}

func (p *parser) arguments() *arguments {
	defer p.descend()()
	a := new(arguments)
	p.expect("(")
	p.commas(")", func() {
		switch {
		case a.moreKeywords != nil:
			p.unexpected("')'")
		case p.accept("**"):
			a.moreKeywords = p.expression()
		case p.tokens[0].kind == nameToken && p.tokens[1].text == "=":
			name := p.name()
			p.next()
			a.keywords = append(a.keywords, keyword{name, p.expression()})
		case a.more == nil && p.accept("*"):
			a.more = p.expression()
		case a.more != nil || a.keywords != nil:
			p.unexpected("a keyword argument")
		default:
			a.positional = append(a.positional, p.expression())
		}
	})
	return a
}
