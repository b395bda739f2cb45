// A persistent pool of threads that run the tasks of one job at a time. They are system threads, not
// goroutines, and yield while they wait, so the server still gets a core on a small machine.
#pragma once

#include <stddef.h>

// A task function does one independent part of a job. Thread is below the pool's size, and picks
// the scratch space to use.
typedef void (*task_fn)(const void *job, int task, int thread);

typedef struct pool pool;

// pool_new returns NULL if the threads can't be started. The caller of pool_run is one of them.
pool *pool_new(int threads);
void pool_free(pool *p);

// pool_run returns when all the tasks are done. A lone task runs on the caller without touching
// the pool, so such calls may be concurrent.
void pool_run(pool *p, task_fn run, const void *job, int tasks);

// pool_expect names memory that a later job's tasks will read in order. Threads prefetch their parts while they wait.
void pool_expect(pool *p, const char *memory, size_t bytes);
