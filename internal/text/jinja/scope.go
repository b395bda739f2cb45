package jinja

import "time"

// renderer is the state of one rendering.
type renderer struct {
	budget
	variables     map[string]any
	variableBytes int // of the strings among them
	now           time.Time
	line          int
	out           *builder
	longest       *builder // see concat
}

// frame lists the variables of a part of the template that has its own: the top level, or the body of a loop, a macro
// or a with. The body of an if has no frame.
type frame struct {
	parent *frame
	slots  []slot
	index  map[string]int
	isLoop bool
}

type slot struct {
	name string
	// setFirst says that the frame always sets the name before reading it. Jinja then hides a variable of that name that
	// was passed to Render, even from an inner frame that runs before the assignment.
	setFirst bool
	// Unless hops is 0, the slot starts with the value of slot number outer in the frame that is hops levels up.
	hops, outer int
	missing     any
}

func (f *frame) slot(name string, setting bool) int {
	if _, ok := f.index[name]; !ok {
		f.index[name] = len(f.slots)
		f.slots = append(f.slots, slot{name: name, setFirst: setting, missing: undefined("'" + name + "' is undefined")})
	}
	return f.index[name]
}

func (f *frame) inLoop() bool { return f != nil && (f.isLoop || f.parent.inLoop()) }

// link finds each name in the nearest outer frame that has it, once all frames are complete.
func (f *frame) link() {
	for i := range f.slots {
		s := &f.slots[i]
		for hops, outer := 1, f.parent; outer != nil && s.hops == 0; hops, outer = hops+1, outer.parent {
			if at, ok := outer.index[s.name]; ok {
				s.hops, s.outer = hops, at
			}
		}
	}
}

// scope holds the values of a frame while it runs.
type scope struct {
	*renderer
	parent  *scope
	values  []any
	charged bool
}

func (f *frame) open(parent *scope) *scope {
	s := &scope{renderer: parent.renderer, parent: parent, values: make([]any, len(f.slots))}
	f.reset(s)
	return s
}

func (f *frame) reset(s *scope) {
	s.work(len(f.slots))
	for i := range f.slots {
		s.values[i] = f.slots[i].initial(s)
	}
}

func (v *slot) initial(s *scope) any {
	if v.hops > 0 {
		s.spend(v.hops)
		for range v.hops {
			s = s.parent
		}
		return s.values[v.outer]
	}
	if !v.setFirst {
		if value, ok := s.variables[v.name]; ok {
			return value
		}
		if b := globals[v.name]; b != nil {
			return &function{b, nil}
		}
	}
	return v.missing
}

// block is a body with its own frame.
type block struct {
	*frame
	run statement
}

// text runs the block, and returns what it wrote.
func (b block) text(s *scope) (string, flow) {
	var f flow
	text := s.divert(func() { f = b.run(s) })
	return text, f
}

func (r *renderer) divert(write func()) string {
	outer := r.out
	r.out = &builder{r: r}
	write()
	text := r.out.String()
	r.out = outer
	return text
}

// chargeRetained charges, once, for the memory of s and its parents, which a macro or a loop may keep alive.
func (s *scope) chargeRetained() {
	for outer := s; outer != nil && !outer.charged; outer = outer.parent {
		outer.charged = true
		s.allocate(len(outer.values)+4, itemSize/2)
	}
}
