package submission

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// Read reads and checks a submission. An error starts with the file and, where one is at fault,
// the line.
func Read(path string) (*Submission, error) { return load(path, true) }

// Parse is [Read] for a file's content. It leaves the names of folders as they are.
func Parse(data []byte) (*Submission, error) { return decode(data, true) }

// ReadNames reads only what identifies a deployed service, which an earlier release may have shipped under other rules.
// Keys are still checked, since a misspelt one could lead to another service.
func ReadNames(path string) (*Submission, error) {
	s, err := load(path, false)
	if err != nil {
		return nil, err
	}
	return &Submission{Name: s.Name, Model: s.Model, Deploy: Deploy{Namespace: s.Deploy.Namespace, Storage: s.Deploy.Storage, Gateway: s.Deploy.Gateway}}, nil
}

func load(path string, strict bool) (*Submission, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the submission: %w", err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	s, err := decode(data, strict)
	if err != nil {
		return nil, textfile.InFile(path, err)
	}
	s.Model, s.RewardModel = resolve(dir, s.Model), resolve(dir, s.RewardModel)
	resolveAll(dir, s.Rewards)
	for _, v := range s.Variants {
		resolveAll(dir, v.Rewards)
	}
	if file := resolve(dir, s.Gates.Conversations); file == "" || filepath.IsAbs(file) {
		s.Gates.Conversations = file
	} else {
		s.Gates.Conversations = filepath.Join(dir, file)
	}
	return s, nil
}

// decode checks the keys and the types of the values. Only if strict does it check what the values say.
func decode(data []byte, strict bool) (*Submission, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	if !bytes.HasSuffix(text, []byte("\n")) && bytes.ContainsAny(text, "|>") { // or a block that ends the file would lose its newline
		text = append(text, '\n')
	}
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	c := checker{text: text, seen: map[visit]bool{}, lines: map[string]int{}}
	if err := c.check(root, place{into: reflect.TypeFor[Submission]()}); err != nil {
		return nil, err
	}
	c.trimResponseTemplates()
	s := &Submission{}
	if err := root.Load(s, yaml.WithKnownFields()); err != nil || !strict {
		return s, yamlError(err, text)
	}
	return s, cmp.Or(c.textErr, c.checkRewards(s), s.check(), c.checkVariants(s))
}

func (s *Submission) check() error {
	if err := s.GenerationParams.Check(); err != nil {
		return fmt.Errorf("generation_params.%w", err)
	}
	return s.checkNames()
}

// checkNames refuses a name or an alias that would be hard to type in a request.
func (s *Submission) checkNames() error {
	if s.Name != strings.TrimSpace(s.Name) {
		return fmt.Errorf("name is %q: remove the space around it", s.Name)
	}
	if names := append([]string{s.Name}, s.Aliases...); strings.ContainsFunc(strings.Join(names, ""), unicode.IsControl) {
		return fmt.Errorf("name and aliases are %q: remove the control character", names)
	}
	for i, alias := range s.Aliases {
		if alias == "" || alias != strings.TrimSpace(alias) {
			return fmt.Errorf("aliases[%d] is %q: give a name with no space around it", i, alias)
		}
	}
	return nil
}

// resolve makes a model's folder independent of the working directory. As on the command line, a
// folder wins over a hub name that is spelled the same.
func resolve(dir, model string) string {
	if model == "" || filepath.IsAbs(model) || strings.Contains(model, "://") {
		return model
	}
	if rest, ok := strings.CutPrefix(model, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	path := filepath.Join(dir, model)
	if info, err := os.Stat(path); err == nil && info.IsDir() || strings.HasPrefix(model, ".") {
		return path
	}
	return model
}

func resolveAll(dir string, list []Reward) {
	for i, r := range list {
		list[i].Model = resolve(dir, r.Model)
	}
}

func errorAt(line int, format string, args ...any) error {
	return &textfile.Error{Line: line, Cause: fmt.Sprintf(format, args...)}
}
