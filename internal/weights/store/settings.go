package store

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

// settings are what the environment says, read as huggingface_hub reads it.
type settings struct {
	endpoint *url.URL
	token    string
	cacheDir string
	offline  bool

	metadataTimeout time.Duration // for a listing or a file's headers
	cachedTimeout   time.Duration // for a listing, when the cache could stand in
	stallTimeout    time.Duration // for the next bytes of a download
	retryWait       time.Duration // before the first retry; later ones double it
}

func readSettings() (settings, error) {
	endpoint, ok := parseEndpoint(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if !ok {
		return settings{}, fmt.Errorf("HF_ENDPOINT is %q; it must be an address such as https://huggingface.co",
			os.Getenv("HF_ENDPOINT"))
	}
	home := homeDir()
	cacheDir := cmp.Or(pathVariable("HF_HUB_CACHE"), pathVariable("HUGGINGFACE_HUB_CACHE"))
	if cacheDir == "" {
		if home == "" {
			return settings{}, fmt.Errorf("there is no home folder to hold downloaded models; set HF_HOME")
		}
		cacheDir = filepath.Join(home, "hub")
	}
	cacheDir, err := filepath.Abs(cacheDir)
	if err != nil {
		return settings{}, err
	}
	return settings{
		endpoint:        endpoint,
		token:           readToken(home),
		cacheDir:        cacheDir,
		offline:         slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE"))),
		metadataTimeout: secondsVariable("HF_HUB_ETAG_TIMEOUT", 10*time.Second),
		cachedTimeout:   3 * time.Second,
		stallTimeout:    secondsVariable("HF_HUB_DOWNLOAD_TIMEOUT", 30*time.Second),
		retryWait:       500 * time.Millisecond,
	}, nil
}

func parseEndpoint(text string) (*url.URL, bool) {
	endpoint, err := url.Parse(strings.TrimRight(text, "/"))
	return endpoint, err == nil && endpoint.Host != "" && (endpoint.Scheme == "http" || endpoint.Scheme == "https")
}

// OwnFolder is for what penstock keeps in the cache besides models. It is empty if the user has no home folder.
func OwnFolder() string {
	if home := homeDir(); home != "" {
		return filepath.Join(home, "penstock")
	}
	return ""
}

// homeDir is the value of HF_HOME or its default, or empty if the user has no home folder.
func homeDir() string {
	if home := pathVariable("HF_HOME"); home != "" {
		return home
	}
	if cache := pathVariable("XDG_CACHE_HOME"); cache != "" {
		return filepath.Join(cache, "huggingface")
	}
	if user, err := os.UserHomeDir(); err == nil {
		return filepath.Join(user, ".cache", "huggingface")
	}
	return ""
}

// readToken prefers the variables to the file that `hf auth login` saves.
func readToken(home string) string {
	token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))
	path := pathVariable("HF_TOKEN_PATH")
	if path == "" && home != "" {
		path = filepath.Join(home, "token")
	}
	if token == "" && path != "" {
		saved, _ := textfile.Read(path) // most users have never logged in
		token = string(saved)
	}
	return strings.TrimSpace(token)
}

func pathVariable(name string) string { return ExpandHome(os.Getenv(name)) }

// ExpandHome expands a leading "~", which a service file, a quoted export or --flag=~/path leaves in place.
func ExpandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if user, err := os.UserHomeDir(); err == nil {
			return filepath.Join(user, rest)
		}
	}
	return path
}

func secondsVariable(name string, fallback time.Duration) time.Duration {
	seconds, err := strconv.ParseFloat(os.Getenv(name), 64)
	if err != nil || !(seconds > 0) {
		return fallback
	}
	return time.Duration(min(seconds, (24*time.Hour).Seconds()) * float64(time.Second))
}
