package deploy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/penstock-llm/penstock/internal/loader/device"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/quantize"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
)

// store runs the stages quantize and upload. It switches between them, because the bucket is tested before hours are
// spent on quantizing.
func (r *run) store(ctx context.Context, a *artifact) error {
	quantizing, uploading := "quantize "+a.role, "upload "+a.role
	if a.inPlace() {
		r.begin(uploading)
		r.end("skipped: the pods read what is at " + a.address())
		return nil
	}
	r.begin(quantizing)
	if err := a.identify(ctx); err != nil {
		return err
	}
	r.stage = uploading
	stored, err := store.IsPublished(ctx, a.address())
	if err != nil {
		return err
	}
	if stored {
		r.stage = quantizing
		r.end("skipped")
		r.begin(uploading)
		r.end("skipped: already at " + a.address())
		return nil
	}
	// Force replaces what an interrupted run left.
	o := store.PublishOptions{Force: true, Progress: r.Progress, Source: a.source, SourceRevision: a.revision, Profile: a.profile()}
	err = store.Publish(ctx, a.address(), o, func(dir string) error {
		r.stage = quantizing
		if err := a.write(ctx, dir, r.Progress); err != nil {
			return err
		}
		r.end(fmt.Sprintf("%s at %.10s, profile %s", a.source, a.revision, a.profile()))
		r.begin(uploading)
		return nil
	})
	if err == nil {
		r.end(a.address())
	}
	return err
}

// write fills an empty folder with the source in the artifact's profile.
func (a *artifact) write(ctx context.Context, dir string, progress io.Writer) error {
	source, err := store.Resolve(ctx, a.source, store.Options{Progress: progress})
	if err != nil {
		return err
	}
	if err := a.readConfig(source.Dir); err != nil { // a value head shows only in the weights
		return err
	}
	if a.format == kernels.AsStored || a.format == a.config.Quantization.Format {
		err = copyModel(ctx, dir, source.Dir)
	} else {
		o := quantize.Options{Format: a.format, Progress: progress}
		if a.format == kernels.Int4 && a.config.Task == model.Generate { // a classifier cannot write its calibration text
			o.Calibration = &quantize.Calibration{OpenBackend: openBackend}
		}
		err = quantize.Write(ctx, dir, source.Dir, o)
	}
	if err != nil {
		return err
	}
	// The address is a hash of the revision, so the source must not have changed while it was read.
	now := *a
	if err := now.identifyOffline(ctx); err != nil {
		return err
	}
	if cmp.Or(now.revision, source.Revision) != a.revision {
		return fmt.Errorf("%s changed while it was being read; run again", a.source)
	}
	return nil
}

func openBackend() (kernels.Backend, error) { return device.Name("auto").Open(device.Options{}) }

func copyModel(ctx context.Context, dest, dir string) error {
	return eachModelFile(ctx, dir, func(name string, content io.Reader) error {
		file, err := os.Create(filepath.Join(dest, name))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return cmp.Or(err, file.Close())
	})
}
