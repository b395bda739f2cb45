package deploy

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/penstock-llm/penstock/internal/fleet/preflight"
)

// checkBucketKeys looks in env_from for the keys of the record's bucket. A source that may not be read may have them.
func (c *Cluster) checkBucketKeys(ctx context.Context) error {
	d := c.submission.Deploy
	if !preflight.NeedsBucketKeys(d) {
		return nil
	}
	for _, source := range d.EnvFrom {
		o, err := c.get(ctx, resourceOf(source), cmp.Or(source.SecretRef, source.ConfigMapRef).Name)
		switch {
		case apierrors.IsForbidden(err):
			return nil
		case err != nil:
			return err
		case o == nil:
			continue
		}
		for name := range dataOf(o) {
			if preflight.IsBucketSetting(source.Prefix + name) {
				return nil
			}
		}
	}
	return preflight.ErrNoBucketKeys
}
