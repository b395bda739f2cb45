// Package filemode gives an output no wider permissions than its inputs have.
package filemode

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

const groupBits, otherBits fs.FileMode = 0o070, 0o007

// Limit is the group and other permissions that all of some inputs grant.
type Limit struct {
	file, folder fs.FileMode // the bits to clear in an output of each kind
	groups       []int       // of the inputs that their group may read, and others may not
}

// Of gives the limit of some files and folders. One that doesn't exist allows anything.
func Of(inputs ...string) (l Limit) {
	for _, path := range inputs {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		lacks, needed := &l.file, fs.FileMode(0o044)
		if info.IsDir() {
			lacks, needed = &l.folder, 0o011
		}
		*lacks |= ^info.Mode() & (groupBits | otherBits)
		for _, class := range []fs.FileMode{groupBits, otherBits} {
			if info.Mode()&needed&class == 0 { // they can't read this input at all
				l.file, l.folder = l.file|class, l.folder|class
			}
		}
		if info.Mode()&needed == needed&groupBits {
			l.groups = append(l.groups, groupOf(info))
		}
	}
	return l
}

// Within gives the mode for a new file, such that nobody can read it who can't read all the inputs.
func Within(inputs ...string) fs.FileMode {
	l := Of(inputs...)
	return 0o666 &^ (l.file | l.deniedTo(os.Getegid()))
}

// Apply removes permissions from a folder and its files. It ignores errors, since some file systems have no modes.
func (l Limit) Apply(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		l.narrow(filepath.Join(dir, entry.Name()), l.file)
	}
	l.narrow(dir, l.folder)
}

func (l Limit) narrow(path string, lacks fs.FileMode) {
	if len(l.groups) > 0 {
		_ = os.Chown(path, -1, l.groups[0]) // which only a member may do
	}
	if info, err := os.Stat(path); err == nil {
		_ = os.Chmod(path, info.Mode()&^(lacks|l.deniedTo(groupOf(info))))
	}
}

// deniedTo gives the group's bits if an input is restricted to a different group, and otherwise none.
func (l Limit) deniedTo(group int) fs.FileMode {
	if slices.ContainsFunc(l.groups, func(allowed int) bool { return allowed != group }) {
		return groupBits
	}
	return 0
}

func groupOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Gid) }
