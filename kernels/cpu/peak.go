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
	// Int8 is multiplications and additions of bytes, in which 8-bit and 4-bit weights compute.
	Int8 float64
	// Float is those of float32, and BF16 is zero for an instruction set that has none of its own.
	Float, BF16 float64
}

// MeasurePeak measures the instruction set that [New] chooses. It takes about a second, and needs up
// to 1 GiB of memory while it runs.
func MeasurePeak(options Options) (Peak, error) {
	opened, err := New(options)
	if err != nil {
		return Peak{}, err
	}
	b := opened.(*backend)
	peaks, err := b.measurePeaks(b.beyondCaches(), loopTime, b.set)
	return peaks[0], errors.Join(err, b.Close())
}

// SetReport describes an instruction set that the processor has.
type SetReport struct {
	Key, Name string // in PENSTOCK_CPU_ISA, and for people
	Chosen    bool
	// Fault says why the set can't be used. Its Peak is then zero.
	Fault error
	Peak  Peak
}

// Survey is [MeasurePeak] for every instruction set, best first, in the same time. They share one measure of memory.
func Survey(options Options) ([]SetReport, error) {
	opened, err := New(options)
	if err != nil {
		return nil, err
	}
	b := opened.(*backend)
	reports, err := b.survey(presentOf(candidates), b.beyondCaches(), loopTime)
	return reports, errors.Join(err, b.Close())
}

func (b *backend) survey(present []*candidate, bytes int, length time.Duration) (reports []SetReport, err error) {
	var usable []instructionSet
	for _, c := range present {
		if c.vet() == nil {
			usable = append(usable, c.set)
		}
	}
	peaks, err := b.measurePeaks(bytes, length/time.Duration(len(usable)), usable...)
	for _, c := range present {
		report := SetReport{Key: c.key, Name: nameOf(c.set), Chosen: c.set == b.set, Fault: c.fault}
		if c.fault == nil {
			report.Peak, peaks = peaks[0], peaks[1:]
		}
		reports = append(reports, report)
	}
	return reports, err
}

// beyondCaches is far more bytes than any cache holds, unless that would get a small container killed.
func (b *backend) beyondCaches() int { return int(max(min(1<<30, b.Device().FreeMemory/2), 16<<20)) }

// loopTime is how long a run of an arithmetic loop should last.
const loopTime = 6 * time.Millisecond

// gauge is a loop, and the best rate that it has reached.
type gauge struct {
	kernel C.task_fn
	job    C.peak_job
	best   *float64
}

func arithmeticGauges(set instructionSet, peak *Peak) (gauges []gauge) {
	const firstRounds = 1 << 10
	for loop, best := range []*float64{C.PEAK_INT8: &peak.Int8, C.PEAK_FLOAT: &peak.Float, C.PEAK_BF16: &peak.BF16} {
		if best != nil {
			gauges = append(gauges, gauge{set.peak, C.peak_job{loop: C.int(loop), size: firstRounds}, best})
		}
	}
	return gauges
}

// memoryGauges has one for each way of reading.
func (b *backend) memoryGauges(bytes int, best *float64) (gauges []gauge, err error) {
	memory, err := b.working.allocate(bytes)
	if err != nil {
		return nil, err
	}
	const page = 4096
	for i := 0; i < bytes; i += page {
		memory[i] = 1 // or every page would be the system's one page of zeros
	}
	// An odd number of pages, so that places which are read together fall in different cache sets.
	share := ((bytes/b.threads/page - 1) | 1) * page
	for loop := range C.int(C.PEAK_READS) {
		gauges = append(gauges, gauge{b.set.peak, C.peak_job{loop: loop, memory: start[C.char](memory), size: C.size_t(share)}, best})
	}
	return gauges, nil
}

// measurePeaks gives a Peak for each set. Their speeds differ a thousandfold, so each arithmetic loop
// grows until a run of it lasts for length.
func (b *backend) measurePeaks(bytes int, length time.Duration, sets ...instructionSet) ([]Peak, error) {
	peaks, bandwidth := make([]Peak, len(sets)), 0.0
	reads, err := b.memoryGauges(bytes, &bandwidth)
	if err != nil {
		return peaks, err
	}
	var products []gauge
	for i, set := range sets {
		products = append(products, arithmeticGauges(set, &peaks[i])...)
	}
	// The loops take turns, so that a burst of other load cannot spoil every run of one of them.
	const turns = 20
	for turn := range turns {
		b.runGauge(reads[turn%len(reads)])
		for i, g := range products {
			if b.runGauge(g) < length {
				products[i].job.size *= 2
			}
		}
	}
	for i := range peaks {
		peaks[i].Bytes = bandwidth
	}
	return peaks, nil
}

// runGauge runs a loop once on each thread, and says how long that took.
func (b *backend) runGauge(g gauge) time.Duration {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	work, job := make([]float64, b.threads), g.job
	job.work = pin[C.double](&pinner, work)
	began := time.Now()
	run(b, g.kernel, &job, b.threads)
	took := time.Since(began)
	*g.best = max(*g.best, work[0]*float64(b.threads)/max(took, 1).Seconds())
	return took
}
