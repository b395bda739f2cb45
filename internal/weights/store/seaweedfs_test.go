package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/penstock-llm/penstock/internal/testing/servers"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const identities = `{"identities": [
	{"name": "writer", "credentials": [{"accessKey": "` + testKey + `", "secretKey": "` + testSecret + `"}], "actions": ["Admin"]},
	{"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "` + testSecret + `"}], "actions": ["Read", "List"]},
	{"name": "anonymous", "actions": ["Read:public", "List:public"]}]}`

// startSeaweedFS runs a real S3 server on loopback, with the buckets "models" and "public".
func startSeaweedFS(t *testing.T) {
	weed := os.Getenv("PENSTOCK_TEST_WEED")
	if weed == "" {
		t.Skip("PENSTOCK_TEST_WEED does not name SeaweedFS's weed program; make integration installs it")
	}
	useStore(t, servers.StartSeaweedFS(t, weed, identities))
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	client := smallBucket(t, testAddress).client
	for _, name := range []string{"models", "public"} {
		for {
			_, err := client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &name})
			if err == nil {
				break
			}
			if time.Sleep(200 * time.Millisecond); ctx.Err() != nil {
				t.Fatalf("SeaweedFS did not start: %v", err)
			}
		}
	}
}

func TestSeaweedFS(t *testing.T) {
	toolchain := os.Environ() // while HOME still leads to Go's caches
	startSeaweedFS(t)
	const large = 17 << 20 // three parts
	old, next, force := newModel(1, large), newModel(2, large), PublishOptions{Force: true}
	old["added_tokens.json"] = nil
	open := func(t *testing.T, address string) *bucket {
		b, err := openBucket(t.Context(), address)
		testutil.NoError(t, err)
		return b
	}
	wantTidy := func(t *testing.T, b *bucket, model files) {
		t.Helper()
		all, err := b.client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &b.prefix})
		testutil.NoError(t, err)
		if uploads := b.unfinished(t.Context(), ""); len(all.Contents) != len(model)+1 || len(uploads) != 0 {
			t.Errorf("%d objects and %d uploads remain for a model of %d files", len(all.Contents), len(uploads), len(model))
		}
		wantResolved(t, b.String(), model)
	}

	t.Run("publish and replace", func(t *testing.T) {
		b := open(t, "s3://models/a team/chat+é")
		testutil.NoError(t, Publish(t.Context(), b.String(), PublishOptions{}, old.write))
		wantTidy(t, b, old)
		testutil.ErrorContains(t, Publish(t.Context(), b.String(), PublishOptions{}, neverWrite(t)), "--force")
		b.copyLimit = b.partSize
		testutil.NoError(t, b.publish(t.Context(), force, next.fill))
		wantTidy(t, b, next)
	})
	t.Run("interrupted upload", func(t *testing.T) {
		b := open(t, "s3://models/interrupted")
		path := fmt.Sprintf("%s%x", stagedFolder, sha256.Sum256(next[weightsFile]))
		id, err := b.startUpload(t.Context(), path)
		testutil.NoError(t, err)
		part, err := newPayload(bytes.NewReader(next[weightsFile]), 0, b.partSize)
		testutil.NoError(t, err)
		_, err = b.putPart(t.Context(), path, id, 1, part)
		_, staleErr := b.startUpload(t.Context(), stagedFolder+"stale")
		testutil.NoError(t, err, staleErr, b.put(t.Context(), stagedFolder+"left", []byte("over")))
		if _, parts := b.findUpload(t.Context(), path); len(parts) != 1 {
			t.Errorf("%d parts can be resumed, want 1", len(parts))
		}
		_, err = Resolve(t.Context(), b.String(), Options{})
		testutil.ErrorContains(t, err, "no complete model")
		testutil.NoError(t, Publish(t.Context(), b.String(), PublishOptions{}, next.write))
		wantTidy(t, b, next)
	})
	t.Run("another tool's prefix", func(t *testing.T) {
		b := open(t, "s3://models/synced")
		for name, data := range old {
			testutil.NoError(t, b.put(t.Context(), name, data))
		}
		wantResolved(t, b.String(), old)
		listed, err := b.list(t.Context(), "")
		testutil.ErrorContains(t, Publish(t.Context(), b.String(), force, neverWrite(t)), "did not publish")
		testutil.NoError(t, err, b.put(t.Context(), weightsFile, next[weightsFile]))
		_, err = b.readRange(t.Context(), listed[weightsFile], 0, 10)
		testutil.ErrorContains(t, err, "changing the prefix")
	})
	t.Run("corruption", func(t *testing.T) {
		b := open(t, "s3://models/corrupt")
		testutil.NoError(t, Publish(t.Context(), b.String(), PublishOptions{}, newModel(3, 100).write), b.put(t.Context(), weightsFile, make([]byte, 100)))
		_, err := Resolve(t.Context(), b.String(), Options{})
		testutil.ErrorContains(t, err, "model.safetensors does not match its checksum")
	})
	t.Run("plain objects", func(t *testing.T) { checkPrefix(t, "s3://models/record") })
	t.Run("quantize and serve", func(t *testing.T) { checkQuantizeAndServe(t, toolchain) })
	t.Run("access", func(t *testing.T) {
		model := newModel(4, 100)
		testutil.NoError(t, Publish(t.Context(), "s3://public/chat", PublishOptions{}, model.write))
		testutil.ErrorContains(t, Publish(t.Context(), "s3://misspelled/chat", force, neverWrite(t)), "has no bucket")
		for key, want := range map[string]string{"reader": "trial upload", "unknown": "are valid", "": "without keys"} {
			t.Setenv("AWS_ACCESS_KEY_ID", key)
			testutil.ErrorContains(t, Publish(t.Context(), "s3://models/new", force, neverWrite(t)), want)
		}
		t.Setenv("AWS_ACCESS_KEY_ID", "")
		wantResolved(t, "s3://public/chat", model)
	})
}
