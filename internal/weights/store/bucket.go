package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
)

const (
	bucketScheme = "s3://"
	// stagedFolder, inside a prefix, holds files under their SHA-256 while they are published.
	stagedFolder = stagingSuffix + "/"
	// parallelParts is how many ranges of one file move at once.
	parallelParts = 8
)

var bucketPattern = regexp.MustCompile(`^\w[\w.-]{0,200}$`)

// address is a place in a bucket. The prefix is empty or ends with a slash.
type address struct{ name, prefix string }

func parseAddress(text string) (address, error) {
	rest, ok := strings.CutPrefix(text, bucketScheme)
	elements := strings.Split(strings.TrimRight(rest, "/"), "/")
	// Some stores normalize such elements away, which would lead to another prefix.
	untidy := func(element string) bool { return element == "" || element == "." || element == ".." }
	if !ok || !bucketPattern.MatchString(elements[0]) || slices.ContainsFunc(elements, untidy) {
		return address{}, errors.New(`the address must be s3://bucket/prefix, with no empty, "." or ".." element`)
	}
	return address{name: elements[0], prefix: strings.Join(append(elements[1:], ""), "/")}, nil
}

func (a address) String() string { return strings.TrimSuffix(bucketScheme+a.name+"/"+a.prefix, "/") }

// bucket is one prefix in an S3-compatible store.
type bucket struct {
	address
	settings
	client    *s3.Client
	server    string
	noKeys    error // why requests are anonymous, if they are
	partSize  int64 // of a range that is read or uploaded
	copyLimit int64 // of an object that is copied by one request
}

func openBucket(ctx context.Context, text string) (*bucket, error) {
	place, err := parseAddress(text)
	if err != nil {
		return nil, err
	}
	s, err := readSettings()
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion("us-east-1"), config.WithLogger(logging.Nop{}),
		// By default keys are used up to their last instant, and so can expire on the way to the store.
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }))
	if err != nil {
		return nil, fmt.Errorf("%w; check the AWS_* variables and the files in ~/.aws", err)
	}
	b := &bucket{address: place, settings: s, server: "Amazon S3", partSize: 8 << 20, copyLimit: 5e9}
	ctx, cancel := context.WithTimeout(ctx, s.stallTimeout)
	defer cancel()
	if _, b.noKeys = cfg.Credentials.Retrieve(ctx); b.noKeys != nil {
		cfg.Credentials = aws.AnonymousCredentials{} // the bucket may be public
	}
	b.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0 // our own retries also cover a body that breaks off
		// Many stores lack the newer checksums. All of them know Content-MD5.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	if custom := b.client.Options().BaseEndpoint; custom != nil {
		endpoint, ok := parseEndpoint(*custom)
		if !ok {
			return nil, fmt.Errorf("the endpoint is %q; AWS_ENDPOINT_URL must be an address such as https://s3.example.com", *custom)
		}
		b.server = endpoint.Redacted()
	}
	return b, nil
}

func (b *bucket) cache() repoCache {
	return newRepoCache(b.cacheDir, fmt.Sprintf("%s%s--%.8x", bucketPrefix, b.name, sha256.Sum256([]byte(b.server+"\n"+b.prefix))))
}

func (b *bucket) key(path string) *string { return new(b.prefix + path) }

// object is an entry of a listing. Its path is relative to the prefix.
type object struct {
	path, etag string
	size       int64
}

// list gives the objects directly in a folder of the prefix, by name.
func (b *bucket) list(ctx context.Context, folder string) (map[string]object, error) {
	objects, err := b.listKeys(ctx, folder, new("/"))
	maps.DeleteFunc(objects, func(name string, _ object) bool { return strings.Contains(name, "/") })
	return objects, err
}

// listKeys goes into subfolders too if delimiter is nil.
func (b *bucket) listKeys(ctx context.Context, folder string, delimiter *string) (map[string]object, error) {
	objects := map[string]object{}
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.key(folder), Delimiter: delimiter}
	for {
		page, err := request(ctx, b, b.metadataTimeout, b.client.ListObjectsV2, input)
		if err != nil {
			return nil, err
		}
		for _, entry := range page.Contents {
			name, inside := strings.CutPrefix(aws.ToString(entry.Key), *input.Prefix)
			if size := aws.ToInt64(entry.Size); inside && size >= 0 && strings.Trim(name, ".") != "" && !strings.HasSuffix(name, "/") {
				objects[name] = object{path: folder + name, etag: aws.ToString(entry.ETag), size: size}
			}
		}
		if input.ContinuationToken = page.NextContinuationToken; aws.ToString(input.ContinuationToken) == "" {
			return objects, nil
		}
	}
}

// contents lists the prefix itself. It must be the first request, because it switches the client to the bucket's region.
func (b *bucket) contents(ctx context.Context) (map[string]object, error) {
	objects, err := b.list(ctx, "")
	if b.followRegion(err) {
		return b.list(ctx, "")
	}
	return objects, err
}

// followRegion switches the client to the region that a refusal names, and reports whether that is another.
func (b *bucket) followRegion(err error) bool {
	permanent, _ := errors.AsType[permanentError](err)
	if permanent.region == "" || permanent.region == b.client.Options().Region {
		return false
	}
	b.client = s3.New(b.client.Options(), func(o *s3.Options) { o.Region = permanent.region })
	return true
}

// request retries an S3 operation that has no body in either direction.
func request[In, Out any](ctx context.Context, b *bucket, timeout time.Duration,
	operation func(context.Context, In, ...func(*s3.Options)) (Out, error), input In,
) (Out, error) {
	return retryWithin(ctx, b, timeout, func(ctx context.Context) (Out, error) {
		output, err := operation(ctx, input)
		return output, b.explain(err)
	})
}

// retryWithin is [retry] with a time limit on each attempt.
func retryWithin[T any](ctx context.Context, b *bucket, timeout time.Duration, attempt func(context.Context) (T, error)) (T, error) {
	return retry(ctx, b.retryWait, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return attempt(ctx)
	})
}
