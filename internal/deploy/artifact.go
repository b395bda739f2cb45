package deploy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/penstock-llm/penstock/internal/checkpoint"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	// artifactFormat rises when the same source and profile should no longer reuse what is stored.
	artifactFormat = "1"
	artifactDigits = 20
	unresolved     = "UNRESOLVED"
)

// artifact is a model as the pods fetch it.
type artifact struct {
	role, source, storage string
	format                kernels.Format
	// revision is a hub's commit, or a digest of a folder or a prefix. It is empty until it is identified.
	revision string
	config   *checkpoint.Config
}

// artifacts checks the submission, and lists the generator and any reward model.
func (s Service) artifacts() ([]*artifact, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	sub, storage := s.submission, strings.TrimSuffix(s.submission.Deploy.Storage, "/")
	models := []*artifact{{role: "generator", source: sub.Model, format: sub.Quantize.Format(), storage: storage}}
	if sub.RewardModel != "" {
		models = append(models, &artifact{role: "reward", source: sub.RewardModel, format: sub.RewardQuantize.Format(), storage: storage})
	}
	return models, nil
}

func (a *artifact) profile() string { return a.format.String() }

// address ends in a hash of fixed length, since KServe fetches every key that starts with it.
func (a *artifact) address() string {
	hash := unresolved
	if a.revision != "" {
		hash = digest(artifactFormat, a.revision, a.profile())[:artifactDigits]
	}
	return a.storage + "/" + a.profile() + "-" + hash
}

func (a *artifact) mountPath() string { return modelsDir + "/" + a.role }

var pinnedCommit = regexp.MustCompile(`^[^:]+@([0-9a-f]{40})$`)

// identifyOffline finds the revision of a folder or a pinned commit, and leaves any other empty.
func (a *artifact) identifyOffline(ctx context.Context) (err error) {
	a.revision = ""
	if info, statErr := os.Stat(a.source); statErr == nil && info.IsDir() || filepath.IsAbs(a.source) {
		a.revision, err = digestFolder(ctx, a.source)
	} else if match := pinnedCommit.FindStringSubmatch(a.source); match != nil {
		a.revision = match[1]
	}
	return err
}

// identify finds what the source is now, without downloading its weights.
func (a *artifact) identify(ctx context.Context) error {
	if err := a.identifyOffline(ctx); err != nil {
		return err
	}
	found, err := store.Resolve(ctx, a.source, store.Options{ConfigOnly: true})
	if err != nil {
		return err
	}
	if a.revision == "" {
		// The store falls back on its cache, which suits a server, but the branch may have moved since.
		if found.Stale != nil {
			return fmt.Errorf("cannot tell whether %s has changed: %w; run again, or pin a commit", a.source, found.Stale)
		}
		a.revision = found.Revision
	}
	a.config, err = checkpoint.ReadConfig(found.Dir)
	return err
}

// eachModelFile goes in the order of the names, past what else a folder may hold, such as the
// submission or other formats' weights. Reading stops when the context ends.
func eachModelFile(ctx context.Context, dir string, use func(name string, content io.Reader) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("cannot read the model's folder: %w", err)
	}
	if err := checkShards(dir); err != nil {
		return err
	}
	for _, entry := range entries {
		if !store.IsModelFile(entry.Name()) {
			continue
		}
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, func() { file.Close() })
		err = use(entry.Name(), file)
		stop()
		file.Close()
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
	}
	return nil
}

// checkShards refuses weights that would be loaded, but neither hashed nor copied.
func checkShards(dir string) error {
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	path := filepath.Join(dir, "model.safetensors.index.json")
	if data, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(data, &index) // loading the model reports a damaged one
	}
	for _, shard := range index.Shards {
		if !store.IsModelFile(filepath.Clean(shard)) {
			return fmt.Errorf("%s names the shard %q, which cannot be shipped; put the shards beside it, "+
				"with names like model-00001-of-00002.safetensors", path, shard)
		}
	}
	return nil
}

func digestFolder(ctx context.Context, dir string) (string, error) {
	var parts []string
	err := eachModelFile(ctx, dir, func(name string, content io.Reader) error {
		sum := sha256.New()
		_, err := io.Copy(sum, content)
		parts = append(parts, name, fmt.Sprintf("%x", sum.Sum(nil)))
		return err
	})
	return digest(parts...)[:40], err
}
