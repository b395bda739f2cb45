package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
)

// PublishOptions adjust [Publish].
type PublishOptions struct {
	// Force replaces a model that Publish made at the destination, if nobody has added to it or changed it.
	Force bool
	// Progress is as in [Options].
	Progress io.Writer
	// Source is the model that the result is made from, as it was given to [Resolve]. The
	// destination may not overlap it. It and the next two are recorded in the manifest.
	Source         string
	SourceRevision string
	Profile        string
	// SourceDir is the folder that Source was resolved to. A folder is published no more readable than that.
	SourceDir string
}

// Publish makes a model at dest, a folder or s3://bucket/prefix. It checks the destination, has
// write fill an empty folder with plain files, config.json among them, and adds a manifest. The
// model appears whole or not at all. An error from write is returned as it is.
func Publish(ctx context.Context, dest string, o PublishOptions, write func(dir string) error) error {
	var writeErr error
	fill := func(dir string) ([]string, error) {
		if writeErr = write(dir); writeErr != nil {
			return nil, writeErr
		}
		return writtenFiles(dir)
	}
	var err error
	switch {
	case dest == "":
		return errors.New("the destination is empty; give a folder or s3://bucket/prefix")
	case IsBucket(dest):
		var b *bucket
		if b, err = openBucket(ctx, dest); err == nil {
			err = b.publish(ctx, o, fill)
		}
	case strings.Contains(dest, "://"):
		err = errors.New("give a folder or s3://bucket/prefix")
	default:
		err = publishFolder(ctx, dest, o, fill)
	}
	switch {
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("cannot publish to %s: %w; make room on that disk, and run again", dest, err)
	case err == nil || writeErr != nil:
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fmt.Errorf("cannot publish to %s: %w", dest, err)
}

// IsPublished says whether s3://bucket/prefix holds a model that any reader can load. It looks for
// config.json, which [Publish] writes last: the manifest comes earlier, and is enough only for [Resolve].
func IsPublished(ctx context.Context, address string) (bool, error) {
	var objects map[string]object
	b, err := openBucket(ctx, address)
	if err == nil {
		objects, err = b.contents(ctx)
	}
	if err != nil {
		return false, fmt.Errorf("cannot look into %s: %w", address, err)
	}
	_, found := objects[configFile]
	return found, nil
}

// writeFunc writes a model into an empty folder, and names its files.
type writeFunc func(dir string) (names []string, err error)

func writtenFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !isModelFile(dir, entry.Name()) && !slices.Contains(metadataFiles, entry.Name()) {
			return nil, fmt.Errorf("the result holds %q, which is not a plain file of a model", entry.Name())
		}
		if entry.Name() != manifestFile { // one copied from the source is overwritten
			names = append(names, entry.Name())
		}
	}
	if !slices.Contains(names, configFile) {
		return nil, fmt.Errorf("the result has no %s", configFile)
	}
	return names, nil
}
