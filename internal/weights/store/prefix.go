package store

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
)

// IsBucket is true of a location that starts with s3://. [CheckName] says whether the rest is well formed.
func IsBucket(location string) bool { return strings.HasPrefix(location, bucketScheme) }

// Prefix is the objects under s3://bucket/prefix, for files that are not a model's. Only
// [Prefix.Open] may run on several goroutines at once.
type Prefix struct{ b *bucket }

// OpenPrefix finds the store's address and keys as [Resolve] does, and sends it no request.
func OpenPrefix(ctx context.Context, address string) (*Prefix, error) {
	b, err := openBucket(ctx, address)
	if err != nil {
		return nil, err
	}
	return &Prefix{b}, nil
}

// Object is an entry of [Prefix.List].
type Object struct {
	Name string
	Size int64
	etag string
}

// List gives the objects, those in subfolders too, in the order of their names.
func (p *Prefix) List(ctx context.Context) (list []Object, _ error) {
	objects, err := p.b.listKeys(ctx, "", nil)
	if p.b.followRegion(err) {
		objects, err = p.b.listKeys(ctx, "", nil)
	}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		list = append(list, Object{name, objects[name].size, objects[name].etag})
	}
	return list, err
}

// Open reads an object, unless it has changed since it was listed. A transfer that breaks off or stalls is resumed.
func (p *Prefix) Open(ctx context.Context, o Object) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	body, pipe := io.Pipe()
	context.AfterFunc(ctx, func() { pipe.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer cancel()
		pipe.CloseWithError(p.copy(ctx, pipe, object{o.Name, o.etag, o.Size}))
	}()
	return body
}

// copy reads a part at a time, so that a slow writer is not taken for a stalled store.
func (p *Prefix) copy(ctx context.Context, w io.Writer, o object) error {
	buffer := make([]byte, min(o.size, p.b.partSize))
	for from := int64(0); from < o.size; from += p.b.partSize {
		part, done := buffer[:min(o.size-from, p.b.partSize)], 0
		_, err := retryWithin(ctx, p.b, p.b.stallTimeout, func(ctx context.Context) (int, error) {
			n, err := p.read(ctx, o, from+int64(done), part[done:])
			done += n
			return n, err
		})
		if err == nil {
			_, err = w.Write(part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Prefix) read(ctx context.Context, o object, from int64, into []byte) (int, error) {
	body, err := p.b.readRange(ctx, o, from, from+int64(len(into)))
	if err != nil {
		return 0, err
	}
	defer body.Close()
	n, err := io.ReadFull(body, into)
	return n, p.b.explain(err)
}

// Put writes a whole object. It needs no permission to list or to read.
func (p *Prefix) Put(ctx context.Context, name string, data []byte) error {
	err := p.b.put(ctx, name, data)
	if p.b.followRegion(err) {
		return p.b.put(ctx, name, data)
	}
	return err
}

// Remove deletes an object, if it is there.
func (p *Prefix) Remove(ctx context.Context, name string) error { return p.b.remove(ctx, name) }
