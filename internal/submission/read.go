package submission

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
)

// Read reads and checks a submission. An error starts with the file and, where one is at fault,
// the line.
func Read(path string) (*Submission, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the submission: %w", err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	s, err := decode(data)
	if fault, ok := errors.AsType[*lineError](err); ok {
		return nil, fmt.Errorf("%s:%d: %w", path, fault.line, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	s.Model, s.RewardModel = resolve(dir, s.Model), resolve(dir, s.RewardModel)
	if file := resolve(dir, s.Gates.Conversations); file == "" || filepath.IsAbs(file) {
		s.Gates.Conversations = file
	} else {
		s.Gates.Conversations = filepath.Join(dir, file)
	}
	return s, nil
}

func decode(data []byte) (*Submission, error) {
	root, err := parse(data)
	if err != nil {
		return nil, err
	}
	var s Submission
	if err := (target{value: reflect.ValueOf(&s).Elem()}).decode(root); err != nil {
		return nil, err
	}
	if s.RewardModel != "" && s.RewardURL != "" {
		return nil, errors.New("reward_model and reward_url are both set: keep the one that should score")
	}
	return &s, s.checkNames()
}

// checkNames refuses those that a request could not be expected to spell.
func (s *Submission) checkNames() error {
	if s.Name != strings.TrimSpace(s.Name) {
		return fmt.Errorf("name is %q: remove the space around it", s.Name)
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

// lineError is a fault at a line of the file.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return e.message }

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Sprintf(format, args...)}
}
