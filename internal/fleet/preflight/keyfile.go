package preflight

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/penstock-llm/penstock/internal/submission"
)

// KeyFileVariable gives a pod the path of a file of API keys.
const KeyFileVariable = "PENSTOCK_API_KEYS"

// CheckKeyFile refuses, without quoting it, a value that may be the keys themselves. An error continues a sentence
// that starts with the value's place.
func CheckKeyFile(value string) error {
	if !path.IsAbs(value) {
		return errors.New("must be the absolute path of a file of keys in the pod, and not a secret itself")
	}
	return nil
}

// HasKeyFile is true if serve_args or env give the pods a file of keys.
func HasKeyFile(d submission.Deploy) bool { return len(keyFiles(d)) > 0 }

type keyFile struct{ place, value string }

// keyFiles does without the flags' parser, whose errors quote values.
func keyFiles(d submission.Deploy) (files []keyFile) {
	for i, arg := range d.ServeArgs {
		flag, value, joined := strings.Cut(strings.Replace(string(arg), " ", "=", 1), "=")
		if !joined && i+1 < len(d.ServeArgs) {
			value = string(d.ServeArgs[i+1])
		}
		if flag == "--api-keys" {
			files = append(files, keyFile{"--api-keys in deploy.serve_args", value})
		}
	}
	for _, v := range d.Env {
		if v.Name == KeyFileVariable {
			files = append(files, keyFile{KeyFileVariable + " in deploy.env", string(v.Value)})
		}
	}
	return files
}

func checkKeyFiles(d submission.Deploy) error {
	for _, file := range keyFiles(d) {
		if err := CheckKeyFile(file.value); err != nil {
			return fmt.Errorf("%s %w", file.place, err)
		}
		if d.NoAuth {
			return fmt.Errorf("%s gives the service keys, but deploy.no_auth says that it has none: remove one", file.place)
		}
	}
	return nil
}
