package cpu

// #include "jobs.h"
import "C"

import (
	"errors"
	"runtime"
	"time"
)

// Peak is the most that the processor was seen to do in a second.
type Peak struct {
	Bytes float64 // read from memory
	// Int8 and Int4 are multiplications and additions of such weights with 8-bit inputs.
	Int8, Int4 float64
	// Float is those of float32, in which attention and the other formats compute.
	Float float64
}

// MeasurePeak takes about a second, and needs up to 1 GiB of memory while it runs.
func MeasurePeak(options Options) (Peak, error) {
	b, err := New(options)
	if err != nil {
		return Peak{}, err
	}
	// Far more than any cache holds, unless that would get a small container killed.
	bytes := max(min(1<<30, b.Device().FreeMemory/2), 16<<20)
	peak, err := b.(*backend).measurePeak(int(bytes), 1<<20)
	return peak, errors.Join(err, b.Close())
}

func (b *backend) measurePeak(bytes, rounds int) (peak Peak, err error) {
	memory, err := b.working.allocate(bytes)
	if err != nil {
		return peak, err
	}
	const page = 4096
	for i := 0; i < bytes; i += page {
		memory[i] = 1 // or every page would be the system's one page of zeros
	}
	// An odd number of pages, so that places which are read together fall in different cache sets.
	share := ((bytes/b.threads/page - 1) | 1) * page
	// The loops take turns, so that a burst of other load cannot spoil every run of one of them.
	const turns = 5
	for range turns {
		for loop := range C.int(C.PEAK_READS) {
			peak.Bytes = max(peak.Bytes, b.rate(C.peak_job{loop: loop, memory: start[C.char](memory), size: C.size_t(share)}))
			peak.Int8 = max(peak.Int8, b.rate(C.peak_job{loop: C.PEAK_INT8, size: C.size_t(rounds)}))
			peak.Int4 = max(peak.Int4, b.rate(C.peak_job{loop: C.PEAK_INT4, size: C.size_t(rounds)}))
			peak.Float = max(peak.Float, b.rate(C.peak_job{loop: C.PEAK_FLOAT, size: C.size_t(rounds)}))
		}
	}
	return peak, nil
}

// rate runs a loop once on each thread, and returns their total work per second.
func (b *backend) rate(job C.peak_job) float64 {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	work := make([]float64, b.threads)
	job.work = pin[C.double](&pinner, work)
	began := time.Now()
	run(b, b.set.peak, &job, b.threads)
	return work[0] * float64(b.threads) / time.Since(began).Seconds()
}
