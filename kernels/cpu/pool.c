#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// A waiting thread spins for some microseconds, then offers its core to whoever wants it (the
// server's threads, on a small machine), and after about a millisecond goes to sleep.
enum { SPINS = 1 << 10, YIELDS = 1 << 11, CACHE_LINE = 128 };

// Each thread starts on its own run of tasks, so that it streams through memory, and then helps
// the others with theirs. A thread that the system has paused therefore delays at most one task.
typedef struct {
  _Alignas(CACHE_LINE) atomic_int next;
  int end;
  pool *pool;
  pthread_t thread;
} worker;

struct pool {
  // Odd while a job is open. The job may change only when it is even and no worker is inside.
  _Alignas(CACHE_LINE) atomic_uint epoch;
  task_fn run;
  const void *job;
  int threads;
  atomic_bool stopping;

  _Alignas(CACHE_LINE) atomic_int inside;
  atomic_int sleeping;
  pthread_mutex_t mutex;
  pthread_cond_t wake;

  worker workers[];
};

static void relax(unsigned attempt) {
  if (attempt >= SPINS) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void run_tasks(pool *p, int self) {
  for (int i = 0; i < p->threads; i++) {
    worker *owner = &p->workers[(self + i) % p->threads];
    while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
      int task = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
      if (task < owner->end) p->run(p->job, task, self);
    }
  }
}

static unsigned await_change(pool *p, unsigned seen) {
  unsigned epoch;
  for (unsigned attempt = 0; attempt < SPINS + YIELDS; attempt++) {
    if ((epoch = atomic_load(&p->epoch)) != seen) return epoch;
    relax(attempt);
  }
  pthread_mutex_lock(&p->mutex);
  atomic_fetch_add(&p->sleeping, 1);
  while ((epoch = atomic_load(&p->epoch)) == seen) pthread_cond_wait(&p->wake, &p->mutex);
  atomic_fetch_sub(&p->sleeping, 1);
  pthread_mutex_unlock(&p->mutex);
  return epoch;
}

static void *work(void *argument) {
  worker *self = argument;
  pool *p = self->pool;
  for (unsigned epoch = 0;;) {
    epoch = await_change(p, epoch);
    if (atomic_load(&p->stopping)) return NULL;
    if (epoch % 2 == 0) continue;
    atomic_fetch_add(&p->inside, 1);
    if (atomic_load(&p->epoch) == epoch) run_tasks(p, (int)(self - p->workers));
    atomic_fetch_sub(&p->inside, 1);
  }
}

static void announce(pool *p) {
  atomic_fetch_add(&p->epoch, 1);
  if (atomic_load(&p->sleeping) == 0) return;
  pthread_mutex_lock(&p->mutex);
  pthread_cond_broadcast(&p->wake);
  pthread_mutex_unlock(&p->mutex);
}

void pool_run(pool *p, task_fn run, const void *job, int tasks) {
  if (tasks <= 1) {
    if (tasks == 1) run(job, 0, 0);
    return;
  }
  p->run = run;
  p->job = job;
  for (long long i = 0; i < p->threads; i++) {
    atomic_store_explicit(&p->workers[i].next, (int)(i * tasks / p->threads), memory_order_relaxed);
    p->workers[i].end = (int)((i + 1) * tasks / p->threads);
  }
  announce(p);
  run_tasks(p, 0);
  atomic_fetch_add(&p->epoch, 1);
  for (unsigned attempt = 0; atomic_load(&p->inside) > 0; attempt++) relax(attempt);
}

pool *pool_new(int threads) {
  size_t size = sizeof(pool) + threads * sizeof(worker);
  pool *p = aligned_alloc(CACHE_LINE, size);
  if (p == NULL) return NULL;
  memset(p, 0, size);
  pthread_mutex_init(&p->mutex, NULL);
  pthread_cond_init(&p->wake, NULL);

  // Workers inherit a full signal mask, which leaves signals to Go's threads.
  sigset_t all, original;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &original);
  for (p->threads = 1; p->threads < threads; p->threads++) {
    worker *w = &p->workers[p->threads];
    w->pool = p;
    if (pthread_create(&w->thread, NULL, work, w) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &original, NULL);

  if (p->threads == threads) return p;
  pool_free(p);
  return NULL;
}

void pool_free(pool *p) {
  atomic_store(&p->stopping, true);
  announce(p);
  for (int i = 1; i < p->threads; i++) pthread_join(p->workers[i].thread, NULL);
  pthread_cond_destroy(&p->wake);
  pthread_mutex_destroy(&p->mutex);
  free(p);
}
