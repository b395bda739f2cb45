package store

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestBadAddresses(t *testing.T) {
	s := newFakeS3(t)
	for address, want := range map[string]string{
		"s3://":                "must be s3://bucket/prefix",
		"s3:///prefix":         "must be s3://bucket/prefix",
		"s3://key:x@models/a":  "must be s3://bucket/prefix",
		"s3://models/a/../b":   "must be s3://bucket/prefix",
		"s3://models/a//b":     "must be s3://bucket/prefix",
		"s3://misspelled/chat": `has no bucket "misspelled"`,
	} {
		_, err := Resolve(t.Context(), address, Options{})
		testutil.ErrorContains(t, err, want)
		testutil.ErrorContains(t, Publish(t.Context(), address, PublishOptions{}, neverWrite(t)), want)
		_, err = IsPublished(t.Context(), address)
		testutil.ErrorContains(t, err, want)
	}
	t.Setenv("AWS_ENDPOINT_URL", strings.TrimPrefix(s.URL, "http://"))
	_, err := openBucket(t.Context(), testAddress)
	testutil.ErrorContains(t, err, "AWS_ENDPOINT_URL must be an address")
}

func TestAWSSettings(t *testing.T) {
	setFile := func(t *testing.T, variable, text string) {
		path := filepath.Join(t.TempDir(), "file")
		testutil.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		t.Setenv(variable, path)
	}
	withoutKeys := func(t *testing.T) {
		t.Setenv("AWS_ACCESS_KEY_ID", "")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	}
	for name, c := range map[string]struct {
		set                func(t *testing.T, s *fakeS3)
		key, region, token string
	}{
		"variables": {key: testKey, region: "eu-west-3", token: "session", set: func(t *testing.T, _ *fakeS3) {
			t.Setenv("AWS_DEFAULT_REGION", "eu-west-3")
			t.Setenv("AWS_SESSION_TOKEN", "session")
		}},
		"profile": {key: "work-key", region: "ap-south-1", set: func(t *testing.T, _ *fakeS3) {
			withoutKeys(t)
			t.Setenv("AWS_PROFILE", "work")
			setFile(t, "AWS_CONFIG_FILE", "[profile work]\nregion = ap-south-1\n")
			setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[work]\naws_access_key_id = work-key\naws_secret_access_key = x\n")
		}},
		"web identity": {key: "role-key", region: "us-east-1", token: "for-the-pod", set: func(t *testing.T, _ *fakeS3) {
			withoutKeys(t)
			sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintf(w, `<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>role-key</AccessKeyId>
					<SecretAccessKey>x</SecretAccessKey><SessionToken>for-%s</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
					</Credentials></AssumeRoleWithWebIdentityResult></R>`, r.FormValue("WebIdentityToken"))
			}))
			t.Cleanup(sts.Close)
			t.Setenv("AWS_ENDPOINT_URL_STS", sts.URL)
			t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
			setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "the-pod")
		}},
		"private certificate": {key: testKey, region: "us-east-1", set: func(t *testing.T, s *fakeS3) {
			secure := httptest.NewTLSServer(s)
			t.Cleanup(secure.Close)
			t.Setenv("AWS_ENDPOINT_URL_S3", secure.URL)
			testutil.ErrorContains(t, fetchError(t), "certificate", "AWS_CA_BUNDLE")
			setFile(t, "AWS_CA_BUNDLE", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
		}},
		"bucket in another region": {key: testKey, region: "eu-north-1", set: func(_ *testing.T, s *fakeS3) {
			s.on(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
				s.on(nil)
				w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
				fail(w, http.StatusMovedPermanently, "PermanentRedirect")
			})
		}},
		"anonymous": {set: func(t *testing.T, s *fakeS3) {
			withoutKeys(t)
			t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", s.URL) // where it would be counted, were it not disabled
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, model := newFakeS3(t), newModel(1, 100)
			s.sync(model)
			c.set(t, s)
			wantFetched(t, model)
			wrong := s.count(func(r *http.Request) bool {
				signature := r.Header.Get("Authorization")
				if c.key == "" {
					return signature != "" || !strings.HasPrefix(r.URL.Path, "/models")
				}
				return !strings.Contains(signature, "="+c.key+"/") || !strings.Contains(signature, "/"+c.region+"/") ||
					r.Header.Get("X-Amz-Security-Token") != c.token
			})
			if wrong != 0 {
				t.Errorf("%d requests were not signed as the settings say", wrong)
			}
		})
	}
}

func TestKeysAreRenewedBeforeTheyExpire(t *testing.T) {
	s, dir := newFakeS3(t), t.TempDir()
	issue := func(key string) {
		testutil.NoError(t, files{"keys": fmt.Appendf(nil, `{"Version": 1, "AccessKeyId": %q, "SecretAccessKey": "x", "Expiration": %q}`,
			key, time.Now().Add(time.Minute).Format(time.RFC3339))}.write(dir))
	}
	testutil.NoError(t, files{"config": fmt.Appendf(nil, "[default]\ncredential_process = cat %q\n", filepath.Join(dir, "keys"))}.write(dir))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	issue("first")
	b := smallBucket(t, testAddress)
	issue("second")
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if strings.Contains(r.Header.Get("Authorization"), "=second/") {
			serve(w, r)
		} else {
			fail(w, http.StatusBadRequest, "ExpiredToken") // as Amazon does
		}
	})
	_, err := b.contents(t.Context())
	testutil.NoError(t, err)
	issue("stale")
	testutil.ErrorContains(t, fetchError(t), "ExpiredToken", "renew")
}
