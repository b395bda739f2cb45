package deploy

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// markLabel is on a mark: an empty ConfigMap that names a service which is being retired. It is made before the rivals
// are looked at, so of two runs that would remove each other's rival, at least one sees the other's mark. It is deleted
// last, so the next run finds a removal that stopped half way.
const markLabel = "penstock/retiring"

func markedService(mark *object) string { return mark.GetLabels()[markLabel] }

func (c *Cluster) listMarks(ctx context.Context) ([]object, error) {
	list, err := c.api(configMaps).List(ctx, metav1.ListOptions{LabelSelector: labels.Set{managerLabel: manager}.String() + "," + markLabel})
	if err != nil {
		return nil, explain(err)
	}
	return list.Items, nil
}

// mark gives the mark as the API server stored it.
func (c *Cluster) mark(ctx context.Context) (*object, error) {
	mark := &object{Object: fields{"apiVersion": "v1", "kind": "ConfigMap"}}
	mark.SetGenerateName(c.Name + "-retiring-")
	mark.SetLabels(labels.Set{managerLabel: manager, markLabel: c.Name})
	mark, err := c.api(configMaps).Create(context.WithoutCancel(ctx), mark, metav1.CreateOptions{})
	return mark, explain(err)
}

// checkUnmarked fails if another run is removing a rival, or has removed a part of one.
func (c *Cluster) checkUnmarked(ctx context.Context, rivals []string) error {
	marks, err := c.listMarks(ctx)
	for _, mark := range marks {
		if slices.Contains(rivals, markedService(&mark)) {
			return fmt.Errorf("another retire has begun to remove its rival %s; if that one has stopped and %[1]s should stay, "+
				"ship %[1]s again and delete the ConfigMap %s", markedService(&mark), mark.GetName())
		}
	}
	return err
}

func (c *Cluster) unmark(ctx context.Context, mark *object) error {
	err := c.api(configMaps).Delete(context.WithoutCancel(ctx), mark.GetName(), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return explain(err)
}

// unmarkAll deletes the service's marks, whichever runs made them.
func (c *Cluster) unmarkAll(ctx context.Context) error {
	marks, err := c.listMarks(ctx)
	for _, mark := range marks {
		if err == nil && markedService(&mark) == c.Name {
			err = c.unmark(ctx, &mark)
		}
	}
	return err
}
