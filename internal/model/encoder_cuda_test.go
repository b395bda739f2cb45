//go:build cuda

package model

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestCUDAEncodersMatchTransformers(t *testing.T) { checkEncoders(t, testutil.Must(gpu()), 0.04) }
