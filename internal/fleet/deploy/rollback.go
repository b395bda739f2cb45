package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/penstock-llm/penstock/internal/submission"
)

// Rollback undoes the last ship: it removes the canary if there is one, and otherwise makes the previous version live
// again. The version that it replaces is not kept in the history.
func (c *Cluster) Rollback(ctx context.Context, o Options) error {
	before, err := c.getLive(ctx)
	if err != nil {
		return err
	}
	t, err := c.findTraffic(ctx)
	if err != nil {
		return err
	}
	if t.hasCanary() {
		if err := c.AbandonCanary(ctx, o); err != nil {
			return err
		}
		if t.canary == nil || versionOf(t.canary) != versionOf(before) { // or an interrupted promotion is still to be undone
			fmt.Fprintf(o.Out, "Version %s stays live. Another rollback would go back from it.\n", versionOf(before))
			return nil
		}
	}
	return c.goBack(ctx, before, o)
}

func (c *Cluster) goBack(ctx context.Context, before *object, o Options) error {
	previous, err := previousVersions(before)
	if err != nil {
		return err
	}
	if len(previous) == 0 {
		return fmt.Errorf("%s has no version before %s to go back to; ship another, or tear it down", c.Name, versionOf(before))
	}
	target, err := c.storedRelease(ctx, previous[0])
	if err != nil {
		return err
	}
	open, err := c.allowNoAuth(ctx, target)
	if err != nil {
		return err
	}
	current, err := c.getOwned(ctx, configMaps, settingsName(c.Name, versionOf(before)))
	if err != nil {
		return err
	}
	fmt.Fprint(o.Progress, target.imageWarning(), target.vetoWarning(current))
	r := &run{Cluster: c, Options: o}
	r.begin("rollback")
	setPreviousVersions(target.service, previous[1:])
	if err := c.rollOut(ctx, before, target, o.Timeout, r.printWait, func() error { return nil }); err != nil {
		return r.failure(ctx, err)
	}
	result := fmt.Sprintf("%s went from version %s back to %s", c.Name, versionOf(before), target.version)
	if open {
		result += ", which has no API key"
	}
	r.end(result)
	return nil
}

// storedRelease makes the live service of a version that has been shipped.
func (c *Cluster) storedRelease(ctx context.Context, version string) (release, error) {
	settings, err := c.getOwned(ctx, configMaps, settingsName(c.Name, version))
	if err != nil {
		return release{}, err
	}
	if settings == nil {
		return release{}, fmt.Errorf("the ConfigMap %s, which held that version, is gone; ship its submission again", settingsName(c.Name, version))
	}
	return c.releaseOf(c.Name, settings)
}

func submissionIn(settings *object) (*submission.Submission, error) {
	text, _, _ := unstructured.NestedString(settings.Object, "data", settingsKey)
	return submission.Parse([]byte(text))
}

// vetoesIn gives the IDs of a version's scorers that veto. It has none if its settings are gone or can't be read.
func vetoesIn(settings *object) (names []string) {
	if settings == nil {
		return nil
	}
	s, err := submissionIn(settings)
	if err != nil {
		return nil
	}
	for _, r := range s.Scorers() {
		if r.Vetoes() {
			names = append(names, r.ID())
		}
	}
	return names
}

// vetoWarning is empty unless the version lacks a veto that the live settings have.
func (r release) vetoWarning(live *object) string {
	kept := vetoesIn(r.settings)
	lost := slices.DeleteFunc(vetoesIn(live), func(id string) bool {
		return slices.Contains(kept, id) || slices.Contains(kept, path.Base(id)) // the submission's own holds in every variant
	})
	if len(lost) == 0 {
		return ""
	}
	return fmt.Sprintf("Version %s has no veto by %s, so callers will get replies that the live version withholds.\n", r.version, strings.Join(lost, ", "))
}

// imageWarning is empty unless the version has settings that only an earlier penstock accepts.
func (r release) imageWarning() string {
	_, refusal := submissionIn(r.settings)
	if refusal == nil {
		return ""
	}
	pod, _ := containerOf(r.service)
	return fmt.Sprintf("Version %s starts only if %s is still the image that it was shipped with, since today's penstock refuses its settings: %v\n"+
		"If that tag has moved, the rollback will be undone: move the tag back, or make that edit and ship.\n", r.version, pod.Image, refusal)
}

// allowNoAuth reports whether a version has no API key, and if so lets it start without one. It sets PENSTOCK_NO_AUTH
// and not the flag, which an older image would refuse.
func (c *Cluster) allowNoAuth(ctx context.Context, r release) (bool, error) {
	rec, recordErr := readRecord(r.settings)
	pod, podErr := containerOf(r.service)
	if err := cmp.Or(recordErr, podErr); err != nil || rec.Keyed || pod.hasFlag("--api-key") || pod.hasFlag("--no-auth") {
		return pod.hasFlag("--no-auth"), err
	}
	key, err := c.findKey(ctx, pod)
	if _, isKeyError := errors.AsType[keyError](err); err != nil && !isKeyError || key.source != "" {
		return false, err
	}
	containers, _, _ := unstructured.NestedFieldNoCopy(r.service.Object, "spec", "predictor", "containers")
	first := containers.([]any)[0].(fields)
	env, _ := first["env"].([]any)
	first["env"] = append(env, fields{"name": "PENSTOCK_NO_AUTH", "value": "true"})
	return true, nil
}
