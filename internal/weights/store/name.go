package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
)

// CheckName refuses what is neither a folder, a hub name nor a bucket's address, without using the network.
func CheckName(model string) error {
	if IsBucket(model) {
		if _, err := parseAddress(model); err != nil {
			return fmt.Errorf("%s: %w", model, err)
		}
		return nil
	}
	if scheme, _, isURL := strings.Cut(model, "://"); isURL {
		return fmt.Errorf("%s: %s:// addresses are not supported; give a hub name such as "+
			"org/name or an s3:// address, or copy the model into a folder and give its path", model, scheme)
	}
	info, err := os.Stat(model)
	switch _, isName := parseName(model); {
	case err == nil && !info.IsDir():
		return fmt.Errorf("%s is a file; give the folder that holds the model's config.json "+
			"and safetensors files", model)
	case err == nil || isName:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no folder %q; check the path, or give a hub name "+
			"such as org/name or org/name@revision", model)
	}
	return fmt.Errorf("cannot open the model's folder: %w", err)
}

// Name is the name that [Resolve] would report, without using the network.
func Name(model string) string {
	if IsBucket(model) {
		return path.Base(model)
	}
	if name, isName := parseName(model); isName && !exists(model) {
		return name.repo
	}
	folder, _ := folderModel(model) // Resolve reports the failure
	return folder.Name
}

// hubName is a repository and a branch, tag or commit of it.
type hubName struct{ repo, revision string }

var (
	repoPattern     = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	revisionPattern = regexp.MustCompile(`^\w[\w.+-]*(/\w[\w.+-]*)*$`)
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	// filePattern admits one path element that is not hidden, so no name can leave its folder.
	filePattern = regexp.MustCompile(`^\w[\w.+=-]{0,199}$`)
)

func parseName(model string) (hubName, bool) {
	repo, revision, pinned := strings.Cut(model, "@")
	if !pinned {
		revision = "main"
	}
	// The cache spells a slash as "--", so the hub forbids that in names.
	ok := repoPattern.MatchString(repo) && !strings.Contains(repo, "--") && revisionPattern.MatchString(revision)
	return hubName{repo: repo, revision: revision}, ok
}
