package main

import (
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/internal/engine"
)

// requestMemory is the bound on open requests' bodies: the flag's, or what a container can afford.
func (c *serveCommand) requestMemory() int64 {
	if c.RequestMemory > 0 {
		return min(int64(c.RequestMemory), 1<<30) << 20
	}
	return min(256<<20, memory.Read().Limit/16)
}

// limitHeap makes the collector work harder before the container's limit ends the process.
func limitHeap(e *engine.Engine, logger *slog.Logger) {
	container := memory.Read().Limit
	if container == memory.Unbounded || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	models := []engine.Info{e.Info()}
	if reward := e.Reward(); reward != nil {
		models = append(models, reward.Info())
	}
	limit := heapLimit(container, models)
	debug.SetMemoryLimit(limit)
	logger.Info("memory limit", "container_bytes", container, "heap_bytes", limit)
}

// heapLimit leaves room for what Go doesn't count: the CPU's weights and pages, and a fifth of the
// rest for scratch memory, libraries and sockets. Below the floor, the collector would never rest.
func heapLimit(container int64, models []engine.Info) int64 {
	for _, m := range models {
		if m.Device == "cpu" {
			container -= m.WeightBytes + int64(m.Pages)*m.PageBytes
		}
	}
	return max(container-container/5, 128<<20)
}
