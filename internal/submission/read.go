package submission

import (
	"bytes"
	"cmp"
	"errors"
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
func Read(path string) (*Submission, error) {
	s, slip, err := load(path)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(slip, s.check()); err != nil {
		return nil, textfile.InFile(path, err)
	}
	return s, nil
}

// Check says why [Read] would refuse a file with this content.
func Check(data []byte) error {
	s, slip, err := decode(data)
	if err != nil {
		return err
	}
	return cmp.Or(slip, s.check())
}

// ReadNames is for finding a service that was shipped, perhaps under other rules. Its keys must be
// right, since a misspelt one could lead to another service, but what its text says is not checked.
func ReadNames(path string) (*Submission, error) {
	s, _, err := load(path)
	if err != nil {
		return nil, err
	}
	return &Submission{Name: s.Name, Model: s.Model, Deploy: Deploy{Namespace: s.Deploy.Namespace, Storage: s.Deploy.Storage}}, nil
}

func load(path string) (s *Submission, slip, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the submission: %w", err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	if s, slip, err = decode(data); err != nil {
		return nil, nil, textfile.InFile(path, err)
	}
	s.Model, s.RewardModel = resolve(dir, s.Model), resolve(dir, s.RewardModel)
	if file := resolve(dir, s.Gates.Conversations); file == "" || filepath.IsAbs(file) {
		s.Gates.Conversations = file
	} else {
		s.Gates.Conversations = filepath.Join(dir, file)
	}
	return s, slip, nil
}

func decode(data []byte) (s *Submission, slip, err error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, nil, err
	}
	if !bytes.HasSuffix(text, []byte("\n")) && bytes.ContainsAny(text, "|>") { // or a block that ends the file would lose its newline
		text = append(text, '\n')
	}
	root, err := parse(text)
	if err != nil {
		return nil, nil, err
	}
	c := checker{text: text, seen: map[visit]bool{}}
	if err := c.check(root, place{into: reflect.TypeFor[Submission]()}); err != nil {
		return nil, nil, err
	}
	s = &Submission{}
	return s, c.slip, libraryError(root.Load(s, yaml.WithKnownFields()), text)
}

func (s *Submission) check() error {
	if s.RewardModel != "" && s.RewardURL != "" {
		return errors.New("reward_model and reward_url are both set: keep the one that should score")
	}
	if err := s.GenerationParams.Check(); err != nil {
		return fmt.Errorf("generation_params.%w", err)
	}
	return s.checkNames()
}

// checkNames refuses those that a request could not be expected to spell.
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

func errorAt(line int, format string, args ...any) error {
	return &textfile.Error{Line: line, Cause: fmt.Sprintf(format, args...)}
}
