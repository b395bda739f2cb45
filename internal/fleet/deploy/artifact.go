package deploy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	// artifactFormat rises when the same source and profile should no longer reuse what is stored.
	artifactFormat = "1"
	artifactDigits = 20
	unresolved     = "UNRESOLVED"
	volumeScheme   = "pvc://"
)

// artifact is a model as it is stored for the pods to fetch: a source in a profile.
type artifact struct {
	role, source, storage string
	format                kernels.Format
	atLoad                kernels.Format // what serve_args have the pods convert it to
	ranked                bool           // a reward model will rank its replies
	// scorers are those that use it, if it is a reward model.
	scorers []submission.Reward
	// lengths are settings in tokens that must fit its context, by their keys in the submission.
	lengths map[string]int64
	// revision is a hub's commit, or a digest of a folder or a prefix. It is empty until it is identified.
	revision string
	config   *model.Config
}

// artifacts checks for what only shipping needs, and lists the generator and then each reward model once.
func (s Service) artifacts() ([]*artifact, error) {
	sub, storage := s.submission, strings.TrimSuffix(s.submission.Deploy.Storage, "/")
	flags, _, err := preflight.ServeFlags(sub.Deploy)
	switch {
	case sub.Model == "" && !isInPlace(sub.Deploy.Storage):
		return nil, errors.New("the submission names no model: add a line such as `model: org/name`")
	case sub.Deploy.Image == "":
		return nil, errors.New("deploy.image is missing: name the penstock image that the cluster should pull")
	case err != nil:
		return nil, err
	}
	models := []*artifact{{role: "generator", source: sub.Model, format: sub.Quantize.Format(), storage: storage}}
	models[0].atLoad, models[0].ranked = flags.Quantize.Format(), len(sub.Scorers()) > 0 || flags.RewardURL != ""
	models[0].lengths = map[string]int64{
		"--max-context in deploy.serve_args":  int64(flags.MaxContext),
		"generation_params.max_output_tokens": params.Or(sub.GenerationParams.MaxOutputTokens, 0),
	}
	for name, v := range sub.Variants {
		models[0].lengths["variants."+name+".generation_params.max_output_tokens"] = params.Or(v.GenerationParams.MaxOutputTokens, 0)
	}
	if isInPlace(storage) {
		if isInPlace(sub.Model) && strings.TrimSuffix(sub.Model, "/") != storage {
			return nil, errors.New("model and deploy.storage name two places for the weights: remove one")
		}
		models[0].source = storage
	}
	for _, r := range sub.Scorers() {
		if r.Model == "" {
			continue
		}
		a := artifactOf(models, r)
		if a == nil {
			a = &artifact{role: roleOf(r), source: r.Model, format: r.Quantize.Format(), storage: storage}
			models = append(models, a)
		}
		if !r.Listed() { // the flags leave a variant's list alone
			a.atLoad, r.Label = flags.RewardQuantize.Format(), cmp.Or(flags.RewardLabel, r.Label)
		}
		a.scorers = append(a.scorers, r)
	}
	for _, a := range models {
		if err := a.check(); err != nil {
			return nil, err
		}
	}
	return models, nil
}

// artifactOf finds a scorer's model, or gives nil.
func artifactOf(models []*artifact, r submission.Reward) *artifact {
	for _, a := range models[1:] {
		if a.source == r.Model && a.format == r.Quantize.Format() {
			return a
		}
	}
	return nil
}

// roleOf names a reward model's stages, its line in the status and its folder in a pod. No scorer's name has a "+",
// which sets off a variant's.
func roleOf(r submission.Reward) string {
	if r.Listed() {
		return "reward-" + strings.Replace(r.ID(), "/", "+", 1)
	}
	return "reward"
}

// isInPlace is true of an address that only the cluster can read. Nothing is uploaded there: the pods use what it
// holds.
func isInPlace(address string) bool {
	return strings.HasPrefix(address, volumeScheme) || strings.HasPrefix(address, "gs://")
}

func (a *artifact) inPlace() bool { return isInPlace(a.source) }

// key gives this model's key in the submission for "model" or "quantize".
func (a *artifact) key(name string) string {
	if len(a.scorers) > 0 {
		return a.scorers[0].Key(name)
	}
	return name
}

// check refuses what can be found wrong without the network.
func (a *artifact) check() error {
	if a.inPlace() {
		return preflight.CheckAddress(a.key("model"), a.source)
	}
	if err := store.CheckName(a.source); err != nil {
		return fmt.Errorf("%s: %w", a.key("model"), err)
	}
	if !store.IsBucket(a.storage) {
		return fmt.Errorf("deploy.storage must be s3://bucket/prefix, to which ship can upload %s; or give that key the pvc:// or gs:// address at which its weights are", a.key("model"))
	}
	if info, err := os.Stat(a.source); err == nil && info.IsDir() {
		return a.readConfig(a.source)
	}
	return a.checkFormats(kernels.AsStored)
}

// checkFormats refuses to quantize twice. MXFP4 covers only the experts, so a pod can convert the rest.
func (a *artifact) checkFormats(source kernels.Format) error {
	clash := func(from, to kernels.Format) bool {
		return from != kernels.AsStored && to != kernels.AsStored && from != to
	}
	switch stored := cmp.Or(source, a.format); {
	case clash(source, a.format):
		return fmt.Errorf("%s is %v, but %s is already quantized to %v: remove that key, or give the unquantized model", a.key("quantize"), a.format, a.source, source)
	case clash(stored, a.atLoad) && stored != kernels.MXFP4:
		return fmt.Errorf("deploy.serve_args ask for %v, but the %s's weights are stored in %v: remove the flag", a.atLoad, a.role, stored)
	}
	return nil
}

// readConfig refuses a model that doesn't suit its role, its profile or the submission's lengths.
func (a *artifact) readConfig(dir string) (err error) {
	if a.config, err = model.ReadConfig(dir); err != nil {
		return fmt.Errorf("%s: %w", a.key("model"), err)
	}
	if a.ranked && a.config.Task == model.Classify {
		return fmt.Errorf("model is %s, %s, which has no replies to rank: give a model that generates text, or remove the reward model",
			a.source, a.config.ClassifierKind())
	}
	for _, key := range slices.Sorted(maps.Keys(a.lengths)) {
		if a.lengths[key] > int64(a.config.Context) {
			return fmt.Errorf("%s is %d, but the context of %s is %d tokens: lower it or leave it out", key, a.lengths[key], a.source, a.config.Context)
		}
	}
	for _, r := range a.scorers {
		if err := r.CheckModel(a.config); err != nil && !a.config.MayClassify { // which the weights will settle
			return err
		}
	}
	return a.checkFormats(a.config.Quantization.Format)
}

func (a *artifact) profile() string { return a.format.String() }

// address is where the pods fetch it. It ends in a hash of fixed length, so that it is no prefix of another model's:
// KServe fetches every key that starts with it.
func (a *artifact) address() string {
	if a.inPlace() {
		return strings.TrimSuffix(a.source, "/")
	}
	hash := unresolved
	if a.revision != "" {
		hash = digest(artifactFormat, a.revision, a.profile())[:artifactDigits]
	}
	return a.storage + "/" + a.profile() + "-" + hash
}

func (a *artifact) mountPath() string {
	if strings.HasPrefix(a.source, volumeScheme) { // nothing can be mounted inside KServe's read-only folder
		return volumesDir + "/" + a.role
	}
	return modelsDir + "/" + a.role
}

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
	a.revision = cmp.Or(a.revision, found.Revision)
	return a.readConfig(found.Dir)
}

// eachModelFile calls use for each of [store.ModelFiles], in order. A read fails once the context has ended.
func eachModelFile(ctx context.Context, dir string, use func(name string, content io.Reader) error) error {
	names, err := store.ModelFiles(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		stop := context.AfterFunc(ctx, func() { file.Close() })
		err = use(name, file)
		stop()
		file.Close()
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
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
