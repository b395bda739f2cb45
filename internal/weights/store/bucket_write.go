package store

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/penstock-llm/penstock/internal/base/progress"
)

const (
	// writeTimeout allows for a part on a slow link, and for a copy of gigabytes inside the store.
	writeTimeout = 10 * time.Minute
	// maxParts fits one page of a listing of parts.
	maxParts = 1000
)

// payload is the body of an upload, with its MD5. The store checks that on arrival, and check compares it with the ETag
// in the answer.
type payload struct {
	data     io.ReaderAt
	from, to int64
	sum      []byte
}

func newPayload(data io.ReaderAt, from, to int64) (payload, error) {
	p, digest := payload{data: data, from: from, to: to}, md5.New()
	_, err := io.CopyN(digest, p.reader(), to-from)
	p.sum = digest.Sum(nil)
	return p, err
}

func (p payload) reader() io.ReadSeeker { return io.NewSectionReader(p.data, p.from, p.to-p.from) }

func (p payload) header() *string { return new(base64.StdEncoding.EncodeToString(p.sum)) }

func (p payload) check(etag *string, encryption types.ServerSideEncryption) error {
	if sum, isMD5 := asMD5(aws.ToString(etag), encryption); isMD5 && sum != hex.EncodeToString(p.sum) {
		return transientError{errAltered}
	}
	return nil
}

var errAltered = errors.New("what arrived does not match its checksum; check any proxy on the way")

func (b *bucket) put(ctx context.Context, path string, data []byte) error {
	body, err := newPayload(bytes.NewReader(data), 0, int64(len(data)))
	if err != nil {
		return err
	}
	_, err = retryWithin(ctx, b, writeTimeout, func(ctx context.Context) (*string, error) {
		answer, err := b.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &b.name, Key: b.key(path), Body: body.reader(), ContentMD5: body.header(),
		})
		if err != nil {
			return nil, b.explain(err)
		}
		return answer.ETag, body.check(answer.ETag, answer.ServerSideEncryption)
	})
	if errors.Is(err, errAltered) {
		err = errors.Join(err, b.remove(ctx, path)) // or the next run would skip it
	}
	return err
}

func (b *bucket) remove(ctx context.Context, path string) error {
	_, err := request(ctx, b, b.stallTimeout, b.client.DeleteObject, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.key(path)})
	if permanent, _ := errors.AsType[permanentError](err); permanent.gone {
		return nil
	}
	return err
}

// upload sends a large file in parts, and keeps those that an unfinished upload already has.
func (b *bucket) upload(ctx context.Context, local, path string, size int64, bar *progress.Bar) error {
	if size <= b.partSize {
		data, err := os.ReadFile(local)
		if err == nil {
			err = b.put(ctx, path, data)
		}
		if err == nil {
			bar.Set(size)
		}
		return err
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	id, earlier := b.findUpload(ctx, path)
	if id == nil {
		if id, err = b.startUpload(ctx, path); err != nil {
			return err
		}
	}
	return b.assemble(ctx, path, id, size, func(ctx context.Context, number int32, from, to int64) (*string, error) {
		body, err := newPayload(file, from, to)
		if err != nil {
			return nil, err
		}
		etag := earlier[number]
		if strings.Trim(aws.ToString(etag), `"`) != hex.EncodeToString(body.sum) {
			if etag, err = b.putPart(ctx, path, id, number, body); err != nil {
				return nil, err
			}
		}
		bar.Advance(int(to - from))
		return etag, nil
	})
}

func (b *bucket) putPart(ctx context.Context, path string, id *string, number int32, body payload) (etag *string, err error) {
	return retryWithin(ctx, b, writeTimeout, func(ctx context.Context) (*string, error) {
		answer, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
			Bucket: &b.name, Key: b.key(path), UploadId: id, PartNumber: &number,
			Body: body.reader(), ContentMD5: body.header(),
		})
		if err != nil {
			return nil, b.explain(err)
		}
		return answer.ETag, body.check(answer.ETag, answer.ServerSideEncryption)
	})
}

// copy copies an object inside the store, in parts if it is large.
func (b *bucket) copy(ctx context.Context, fromPath, toPath string, size int64) error {
	origin := httpbinding.EscapePath(b.name+"/"+*b.key(fromPath), false)
	if size <= b.copyLimit {
		_, err := request(ctx, b, writeTimeout, b.client.CopyObject, &s3.CopyObjectInput{Bucket: &b.name, Key: b.key(toPath), CopySource: &origin})
		return err
	}
	b.abortUploads(ctx, toPath)
	id, err := b.startUpload(ctx, toPath)
	if err != nil {
		return err
	}
	return b.assemble(ctx, toPath, id, size, func(ctx context.Context, number int32, from, to int64) (*string, error) {
		answer, err := request(ctx, b, writeTimeout, b.client.UploadPartCopy, &s3.UploadPartCopyInput{
			Bucket: &b.name, Key: b.key(toPath), UploadId: id, PartNumber: &number,
			CopySource: &origin, CopySourceRange: new(fmt.Sprintf("bytes=%d-%d", from, to-1)),
		})
		if err != nil {
			return nil, err
		}
		if answer.CopyPartResult == nil {
			return nil, fmt.Errorf("%s cannot copy a file in parts; write shards of under 5 GB", b.server)
		}
		return answer.CopyPartResult.ETag, nil
	})
}

func (b *bucket) startUpload(ctx context.Context, path string) (id *string, err error) {
	answer, err := request(ctx, b, b.stallTimeout, b.client.CreateMultipartUpload, &s3.CreateMultipartUploadInput{Bucket: &b.name, Key: b.key(path)})
	if err != nil {
		return nil, err
	}
	return answer.UploadId, nil
}

// assemble calls send for each part of a multipart upload, and then completes the upload.
func (b *bucket) assemble(ctx context.Context, path string, id *string, size int64,
	send func(ctx context.Context, number int32, from, to int64) (etag *string, err error),
) error {
	step := max(b.partSize, (size+maxParts-1)/maxParts)
	parts := make([]types.CompletedPart, (size+step-1)/step)
	err := inParallel(ctx, parallelParts, len(parts), func(ctx context.Context, i int) (err error) {
		number, from := int32(i+1), int64(i)*step
		parts[i].PartNumber = &number
		parts[i].ETag, err = send(ctx, number, from, min(from+step, size))
		return err
	})
	if err != nil {
		return err
	}
	input := &s3.CompleteMultipartUploadInput{Bucket: &b.name, Key: b.key(path), UploadId: id, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts}}
	attempts := 0
	_, err = retryWithin(ctx, b, writeTimeout, func(ctx context.Context) (any, error) {
		attempts++
		answer, err := b.client.CompleteMultipartUpload(ctx, input)
		return answer, b.explain(err)
	})
	if permanent, _ := errors.AsType[permanentError](err); attempts > 1 && permanent.code == "NoSuchUpload" {
		return nil // an earlier attempt worked, and its answer was lost
	}
	return err
}

// unfinished lists the multipart uploads whose paths have a prefix. Errors are ignored: without permission to list, a
// file is only uploaded again.
func (b *bucket) unfinished(ctx context.Context, start string) []types.MultipartUpload {
	answer, err := request(ctx, b, b.metadataTimeout, b.client.ListMultipartUploads, &s3.ListMultipartUploadsInput{Bucket: &b.name, Prefix: b.key(start)})
	if err != nil {
		return nil
	}
	return answer.Uploads
}

// findUpload gives an unfinished upload of a staged file, if there is one, and the ETags of its parts.
func (b *bucket) findUpload(ctx context.Context, path string) (id *string, etags map[int32]*string) {
	for _, upload := range b.unfinished(ctx, path) {
		answer, err := request(ctx, b, b.metadataTimeout, b.client.ListParts, &s3.ListPartsInput{Bucket: &b.name, Key: b.key(path), UploadId: upload.UploadId})
		if err == nil && len(answer.Parts) > len(etags) {
			id, etags = upload.UploadId, map[int32]*string{}
			for _, part := range answer.Parts {
				etags[aws.ToInt32(part.PartNumber)] = part.ETag
			}
		}
	}
	return id, etags
}

// abortUploads frees the parts of unfinished uploads, which a store charges for. Errors are ignored.
func (b *bucket) abortUploads(ctx context.Context, start string) {
	for _, upload := range b.unfinished(ctx, start) {
		if strings.HasPrefix(aws.ToString(upload.Key), *b.key(start)) {
			_, _ = request(ctx, b, b.metadataTimeout, b.client.AbortMultipartUpload,
				&s3.AbortMultipartUploadInput{Bucket: &b.name, Key: upload.Key, UploadId: upload.UploadId})
		}
	}
}
