package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// absolute is [filepath.Abs], except that ".." after a symbolic link goes to the parent of the link's target, as it
// does in the system.
func absolute(path string) (string, error) {
	last := strings.LastIndex("/"+path+"/", "/../")
	if last < 0 {
		return filepath.Abs(path)
	}
	head, tail := path[:last+len("..")], path[last+len(".."):]
	if !filepath.IsAbs(head) {
		current, err := os.Getwd()
		if err != nil {
			return "", err
		}
		head = current + "/" + head
	}
	head, err := filepath.EvalSymlinks(head)
	return filepath.Join(head, tail), err
}

// realPath makes a path absolute and resolves its links. Its last elements need not exist.
func realPath(path string) (string, error) {
	path, err := absolute(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	if target, err := os.Readlink(path); err == nil {
		return "", fmt.Errorf("%s is a link to %s, which does not exist; remove the link", path, target)
	}
	parent, err := realPath(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// isWithin reports whether path is dir or lies under it. It compares files and not names, which may differ in case or
// by a bind mount.
func isWithin(path, dir string) bool {
	outer, err := os.Stat(dir)
	if err != nil {
		return false
	}
	for ; ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}

func isMountPoint(dir string) bool {
	var inner, outer unix.Stat_t
	return unix.Stat(dir, &inner) == nil && unix.Stat(filepath.Dir(dir), &outer) == nil && inner.Dev != outer.Dev
}

// exists follows links, so a link whose blob was deleted does not exist.
func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}
