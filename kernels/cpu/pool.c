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

typedef struct {
  _Alignas(8) int next;
  int end;
} task_range;

// Each thread starts on its own run of tasks, so that it streams through memory, and then takes the later
// half of what another has left. So the others do most of the work of a thread that the system has paused.
typedef struct {
  _Alignas(CACHE_LINE) _Atomic task_range left;
  pool *pool;
  pthread_t thread;
  const char *expected;  // as this thread last saw it
  size_t prefetched;
} worker;

struct pool {
  // Odd while a job is open. The job may change only when it is even and no worker is inside.
  _Alignas(CACHE_LINE) atomic_uint epoch;
  task_fn run;
  const void *job;
  int threads;
  atomic_bool stopping;
  // A thread may see one of these before the other, which only wastes some prefetches.
  const char *_Atomic expected;
  atomic_size_t expected_bytes;  // for each thread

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

// Takes the first of a worker's tasks, or the later half. It gives none if there are none.
static task_range take_tasks(worker *from, bool half) {
  task_range left = atomic_load_explicit(&from->left, memory_order_relaxed);
  while (left.next < left.end) {
    int middle = half ? left.next + (left.end - left.next) / 2 : left.next + 1;
    task_range earlier = {left.next, middle}, later = {middle, left.end};
    if (atomic_compare_exchange_weak(&from->left, &left, half ? earlier : later)) return half ? later : earlier;
  }
  return left;
}

static void run_tasks(pool *p, int self) {
  worker *own = &p->workers[self];
  for (int other = 1;;) {
    for (task_range one; one = take_tasks(own, false), one.next < one.end;) p->run(p->job, one.next, self);
    if (other == p->threads) return;
    task_range taken = take_tasks(&p->workers[(self + other) % p->threads], true);
    if (taken.next < taken.end) {
      atomic_store(&own->left, taken);
      other = 1;
    } else {
      other++;
    }
  }
}

// Between a decoding step's matmuls, memory would otherwise be idle. Returns false once the thread has what fits its L2 cache.
static bool prefetch_expected(pool *p, worker *self) {
  enum { LINE = 64, PAGE = 4096, PAGES = 8, MOST_BYTES = 256 << 10 };
  const char *memory = atomic_load_explicit(&p->expected, memory_order_relaxed);
  size_t share = atomic_load_explicit(&p->expected_bytes, memory_order_relaxed);
  if (memory != self->expected) self->expected = memory, self->prefetched = 0;
  size_t within = self->prefetched % (PAGES * PAGE), start = self->prefetched - within;
  if (start >= share || start >= MOST_BYTES) return false;
  // A line from each of several pages, for the reason in prefetch.h.
  memory += (self - p->workers) * share + start + within / PAGES;
  for (int i = 0; i < PAGES; i++) __builtin_prefetch(memory + i * PAGE, 0, 2);
  self->prefetched += PAGES * LINE;
  return true;
}

static unsigned await_change(pool *p, worker *self, unsigned seen) {
  unsigned epoch;
  for (unsigned attempt = 0; attempt < SPINS + YIELDS; attempt++) {
    if ((epoch = atomic_load(&p->epoch)) != seen) return epoch;
    if (!prefetch_expected(p, self)) relax(attempt);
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
    epoch = await_change(p, self, epoch);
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
    task_range share = {(int)(i * tasks / p->threads), (int)((i + 1) * tasks / p->threads)};
    atomic_store_explicit(&p->workers[i].left, share, memory_order_relaxed);
  }
  announce(p);
  run_tasks(p, 0);
  atomic_fetch_add(&p->epoch, 1);
  for (unsigned attempt = 0; atomic_load(&p->inside) > 0; attempt++) relax(attempt);
}

void pool_expect(pool *p, const char *memory, size_t bytes) {
  atomic_store_explicit(&p->expected_bytes, bytes / p->threads, memory_order_relaxed);
  atomic_store_explicit(&p->expected, memory, memory_order_relaxed);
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
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);  // AMX's matmuls take 100 KB, which is most of musl's default
  for (p->threads = 1; p->threads < threads; p->threads++) {
    worker *w = &p->workers[p->threads];
    w->pool = p;
    if (pthread_create(&w->thread, &attributes, work, w) != 0) break;
  }
  pthread_attr_destroy(&attributes);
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
