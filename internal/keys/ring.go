package keys

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

const (
	maxFileBytes = 16 << 20
	pollInterval = 500 * time.Millisecond
)

var fileName = regexp.MustCompile(`^[^\n:]*\.(ya?ml|json|txt)$`)

// mayQuote is false of what may be keys, given in their file's place. One in base64 can start with a slash.
func mayQuote(path string) bool {
	_, err := os.Lstat(path)
	return err == nil || fileName.MatchString(path)
}

// Ring has the keys in force. It is safe for concurrent use.
type Ring struct {
	fixed   []*Key
	path    string
	first   reading
	inForce atomic.Pointer[map[Digest]*Key]
}

// NewRing has the admin key whose secret is given, and those in a file. Either may be empty, and the ring is nil
// if both are. A broken file gives an error, and a ring that lets nobody in.
func NewRing(secret, path string) (*Ring, error) {
	if secret == "" && path == "" {
		return nil, nil
	}
	r := &Ring{path: path}
	r.inForce.Store(&map[Digest]*Key{})
	if secret != "" {
		r.fixed = []*Key{{Name: "api-key", Weight: 1, Admin: true, Digest: DigestOf(secret)}}
	}
	if path == "" {
		r.replace(r.fixed)
		return r, nil
	}
	if r.first = read(path); r.first.err != nil && !mayQuote(path) {
		return r, errors.New("--api-keys names no file that can be read: give the path of a list of keys, or give one key to --api-key")
	}
	return r, r.apply(r.first)
}

// Find is nil for a key that is not in force. Its time depends on the digest alone, which says nothing
// of how near a guess came to a secret.
func (r *Ring) Find(digest Digest) *Key { return (*r.inForce.Load())[digest] }

// All gives the keys in force, in no order.
func (r *Ring) All() iter.Seq[*Key] { return maps.Values(*r.inForce.Load()) }

// Watch follows the file until ctx ends, and logs each change once. It compares contents, since neither times nor
// notifications show every change. A change counts once two polls agree, so that a file being written is left alone.
func (r *Ring) Watch(ctx context.Context, logger *slog.Logger) {
	if r == nil || !r.first.regular { // a pipe can be read only once
		return
	}
	polls := time.NewTicker(pollInterval)
	defer polls.Stop()
	for settled, last := r.first, r.first; ; {
		select {
		case <-ctx.Done():
			return
		case <-polls.C:
		}
		now := read(r.path)
		if now.equal(last) && !now.equal(settled) {
			settled = now
			r.reload(now, logger)
		}
		last = now
	}
}

func (r *Ring) reload(file reading, logger *slog.Logger) {
	if err := r.apply(file); err != nil {
		logger.Warn("the file of API keys is broken, so the last good one stays in force", "error", err)
		return
	}
	logger.Info("API keys reloaded", "file", r.path, "keys", len(*r.inForce.Load())-len(r.fixed))
}

func (r *Ring) apply(file reading) error {
	if file.err != nil {
		return fmt.Errorf("cannot read the API keys: %w", file.err)
	}
	all, err := parse(file.data, r.fixed)
	if err == nil {
		r.replace(all)
	}
	return textfile.InFile(r.path, err)
}

// replace hands each name's usage on to its new key.
func (r *Ring) replace(all []*Key) {
	usage, next := map[string]*Usage{}, map[Digest]*Key{}
	for k := range r.All() {
		usage[k.Name] = k.Usage
	}
	for _, k := range all {
		key := *k
		key.Usage = cmp.Or(usage[k.Name], newUsage())
		next[k.Digest] = &key
	}
	r.inForce.Store(&next)
}

// reading is what one look at the file found.
type reading struct {
	data    []byte
	regular bool
	err     error
}

func read(path string) reading {
	file, err := os.Open(path)
	if err != nil {
		return reading{err: err}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return reading{err: err}
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return reading{err: fmt.Errorf("%s is above the limit of %d MiB", path, maxFileBytes>>20)}
	}
	return reading{data, info.Mode().IsRegular(), err}
}

func (r reading) equal(other reading) bool {
	return bytes.Equal(r.data, other.data) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}
