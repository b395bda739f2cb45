package main

import (
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/server"
)

// requestMemory is the budget for what clients make the server hold: the flag's, or what a container can afford.
func (c *serveCommand) requestMemory() int64 {
	bytes := min(server.DefaultRequestMemory, memory.Read().Limit/4)
	if c.RequestMemory > 0 {
		bytes = min(int64(c.RequestMemory), 1<<30) << 20
	}
	return max(bytes, server.MinRequestMemory)
}

// limitHeap makes the collector work harder before garbage takes the process past its budget or its container's limit.
func limitHeap(e *engine.Engine, budget int64, logger *slog.Logger) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	models := []engine.Info{e.Info()}
	for _, reward := range e.Rewards() {
		models = append(models, reward.Info())
	}
	var ready runtime.MemStats
	runtime.ReadMemStats(&ready)
	// The limit is soft, so it stays an eighth of the budget short.
	limit := min(int64(ready.Sys-ready.HeapReleased)+budget-budget/8, heapLimit(memory.Read().Limit, models))
	debug.SetMemoryLimit(limit)
	logger.Info("memory limit", "request_bytes", budget, "heap_bytes", limit)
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
