package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/penstock-llm/penstock/internal/base/progress"
)

// download writes a blob, whose lock the caller holds. The blob appears only once it is whole and
// verified; until then its bytes wait in a file that a later run resumes.
func (f *fetcher) download(ctx context.Context, from source, file remoteFile) error {
	blob := f.cache.blob(file.etag)
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return err
	}
	out, err := os.OpenFile(blob+".incomplete", os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer out.Close()
	part := &partial{file: file, out: out, digest: newDigest(file.checksum(), file.size)}
	if err := part.resume(ctx); err != nil {
		return err
	}
	bar := f.progress.Transfer("downloading "+file.name, part.written, file.size)
	defer bar.Finish()

	if err := f.transferAll(ctx, from, part, bar); err != nil {
		return err
	}
	if err := out.Sync(); err != nil {
		return err
	}
	// A blob is named by its checksum even if the source gave none, so that later damage shows.
	named := f.cache.blob(part.checksum())
	if err := os.Rename(out.Name(), named); err != nil || named == blob {
		return err
	}
	return symlink(named, blob)
}

// transferAll retries for as long as that gets further into the file, so a long download survives
// any number of dropped connections.
func (f *fetcher) transferAll(ctx context.Context, from source, part *partial, bar *progress.Bar) error {
	for furthest := part.written; ; {
		reached, err := retry(ctx, f.retryWait, func() (int64, error) {
			err := f.transfer(ctx, from, part, bar)
			if err == nil {
				err = part.verify()
			}
			return part.written, err
		})
		if !isTransient(err) || reached <= furthest {
			return err
		}
		furthest = reached
	}
}

// transfer appends the rest of the file, or as much as one connection gives.
func (f *fetcher) transfer(ctx context.Context, from source, part *partial, bar *progress.Bar) error {
	file := part.file
	if part.written == file.size {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(f.stallTimeout, func() { cancel(context.DeadlineExceeded) })
	defer stall.Stop()

	body, resumed, err := from.open(ctx, file, part.written)
	if err != nil {
		return err
	}
	defer body.Close()
	if !resumed {
		if err := part.restart(); err != nil {
			return err
		}
	}
	buffer := make([]byte, 256<<10)
	for part.written < file.size {
		stall.Reset(f.stallTimeout)
		n, readErr := body.Read(buffer[:min(int64(len(buffer)), file.size-part.written)])
		if err := part.append(buffer[:n]); err != nil {
			return err
		}
		bar.Set(part.written)
		if _, permanent := errors.AsType[permanentError](readErr); permanent {
			return readErr
		}
		if readErr != nil && part.written < file.size {
			return transientError{fmt.Errorf("the download of %s broke off after %s of %s (%w); run again to resume it",
				file.name, progress.Megabytes(part.written), progress.Megabytes(file.size), readErr)}
		}
	}
	if extra, _ := body.Read(buffer[:1]); extra > 0 {
		return cmp.Or(part.restart(), fmt.Errorf("%s is longer than its %d bytes; %s", file.name, file.size, file.mismatchRemedy))
	}
	return nil
}

// partial is a file that is being downloaded, with the digest of its bytes so far.
type partial struct {
	file    remoteFile
	out     *os.File
	written int64
	digest  hash.Hash
}

// resume hashes what an earlier run downloaded, which may be gigabytes.
func (p *partial) resume(ctx context.Context) (err error) {
	defer context.AfterFunc(ctx, func() { p.out.Close() })()
	if p.written, err = io.Copy(p.digest, io.LimitReader(p.out, p.file.size+1)); p.written > p.file.size {
		err = p.restart()
	}
	return cmp.Or(ctx.Err(), err)
}

func (p *partial) append(data []byte) error {
	n, err := p.out.Write(data)
	p.written += int64(n)
	p.digest.Write(data[:n])
	return err
}

func (p *partial) restart() error {
	p.written, p.digest = 0, newDigest(p.file.checksum(), p.file.size)
	return p.out.Truncate(0)
}

// verify discards a complete file that doesn't match its checksum.
func (p *partial) verify() error {
	if want := p.file.checksum(); want == "" || want == p.checksum() {
		return nil
	}
	if err := p.restart(); err != nil {
		return err
	}
	return transientError{fmt.Errorf("%s does not match its checksum; %s", p.file.name, p.file.mismatchRemedy)}
}

func (p *partial) checksum() string { return hex.EncodeToString(p.digest.Sum(nil)) }
