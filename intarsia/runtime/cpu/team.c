/* Runs a list of launches on a team of threads. The helpers spin while a list runs, and sleep between lists.
 * When lists follow one another closely, as in a loop of calls, they linger a moment before they sleep.
 *
 * A launch's tasks are dealt out in equal ranges, which keeps data in the core that made it. A thread that runs
 * out takes tasks from the far end of another's range, so a late or descheduled helper holds nobody up.
 *
 * Callers share a team. One has the helpers at a time, and the others work alone until they can get them.
 * intarsia/runtime/kernel.py gives the calling convention of a launch. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LINE 128 /* cache lines are fetched in pairs */
#define SPINS_BEFORE_YIELD 2048
#define LINGER_NANOSECONDS 300000 /* a few times what it takes to wake a thread in a virtual machine */
#define STACK_BYTES (4 << 20)

typedef struct {
  void (*run)(void *const *args, long task);
  void *const *args;
  long tasks;
} launch;

typedef struct {
  _Alignas(LINE) _Atomic uint64_t range; /* the end in the high half, the next task in the low half */
  struct team *team;
  pthread_t thread;
} member;

typedef struct team {
  _Alignas(LINE) _Atomic unsigned long round;
  _Atomic int awake;
  const launch *_Atomic current;
  _Alignas(LINE) _Atomic long done;
  _Alignas(LINE) _Atomic int taken; /* by a caller, until its list ends */
  pthread_mutex_t lock;
  pthread_cond_t wake;
  int size, closing;
  member members[];
} team;

static void relax(unsigned *spins) {
  if (++*spins % SPINS_BEFORE_YIELD == 0) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static long claim(member *owner, int own) {
  uint64_t range = atomic_load(&owner->range);
  while ((uint32_t)range < range >> 32)
    if (atomic_compare_exchange_weak(&owner->range, &range, own ? range + 1 : range - (1ULL << 32)))
      return own ? (long)(uint32_t)range : (long)(range >> 32) - 1;
  return -1;
}

static void work(team *t, int self) {
  long finished = 0, task;
  for (int step = 0; step < t->size; step++)
    while ((task = claim(&t->members[(self + step) % t->size], step == 0)) >= 0) {
      /* Read after the claim: a launch cannot end while one of its tasks is held. */
      const launch *current = atomic_load(&t->current);
      current->run(current->args, task);
      finished++;
    }
  if (finished) atomic_fetch_add(&t->done, finished);
}

static void *help(void *argument) {
  member *self = argument;
  team *t = self->team;
  int64_t pause = INT64_MAX;
  for (unsigned long seen = 0;;) {
    const int64_t idle = nanoseconds(), until = pause < 2 * LINGER_NANOSECONDS ? idle + LINGER_NANOSECONDS : 0;
    for (unsigned spins = 0; !atomic_load(&t->awake) && nanoseconds() < until;) relax(&spins);
    if (!atomic_load(&t->awake)) {
      pthread_mutex_lock(&t->lock);
      while (!atomic_load(&t->awake) && !t->closing) pthread_cond_wait(&t->wake, &t->lock);
      const int closing = t->closing;
      pthread_mutex_unlock(&t->lock);
      if (closing) return NULL;
    }
    pause = nanoseconds() - idle;
    for (unsigned spins = 0; atomic_load(&t->awake); relax(&spins)) {
      const unsigned long round = atomic_load(&t->round);
      if (round != seen) {
        seen = round;
        work(t, (int)(self - t->members));
      }
    }
  }
}

team *ix_team_open(int size) {
  const size_t bytes = sizeof(team) + size * sizeof(member);
  team *t = aligned_alloc(LINE, bytes);
  if (!t) return NULL;
  memset(t, 0, bytes);
  pthread_mutex_init(&t->lock, NULL);
  pthread_cond_init(&t->wake, NULL);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  /* If the system refuses a thread, the team is smaller. */
  for (t->size = 1; t->size < size; t->size++) {
    member *helper = &t->members[t->size];
    helper->team = t;
    if (pthread_create(&helper->thread, &attributes, help, helper)) break;
  }
  pthread_attr_destroy(&attributes);
  return t;
}

void ix_team_close(team *t) {
  pthread_mutex_lock(&t->lock);
  t->closing = 1;
  pthread_cond_broadcast(&t->wake);
  pthread_mutex_unlock(&t->lock);
  for (int i = 1; i < t->size; i++) pthread_join(t->members[i].thread, NULL);
  free(t);
}

/* Runs the tasks from `first` on. */
static void share(team *t, const launch *item, long first) {
  const long tasks = item->tasks - first;
  if (!atomic_load(&t->awake)) {
    pthread_mutex_lock(&t->lock);
    atomic_store(&t->awake, 1);
    pthread_mutex_unlock(&t->lock);
    pthread_cond_broadcast(&t->wake);
  }
  atomic_store(&t->done, 0);
  atomic_store(&t->current, item);
  for (int i = t->size - 1; i >= 0; i--) {
    const uint64_t next = first + (tasks * i + t->size - 1) / t->size;
    const uint64_t end = first + (tasks * (i + 1) + t->size - 1) / t->size;
    atomic_store(&t->members[i].range, end << 32 | next);
  }
  atomic_fetch_add(&t->round, 1);
  work(t, 0);
  for (unsigned spins = 0; atomic_load(&t->done) < tasks;) relax(&spins);
}

static int take(team *t) { return !atomic_load(&t->taken) && !atomic_exchange(&t->taken, 1); }

const int ix_team_is_shared = 1;

/* `clock` is null, or receives the time before the first launch and after each. */
void ix_run(team *t, const launch *launches, long count, int64_t *clock) {
  if (clock) *clock++ = nanoseconds();
  int has_helpers = 0;
  for (const launch *item = launches; item < launches + count; item++) {
    for (long task = 0; task < item->tasks; task++) {
      if (t->size > 1 && item->tasks - task > 1 && (has_helpers || (has_helpers = take(t)))) {
        share(t, item, task);
        break;
      }
      item->run(item->args, task);
    }
    if (clock) *clock++ = nanoseconds();
  }
  if (has_helpers) {
    atomic_store(&t->awake, 0);
    atomic_store(&t->taken, 0);
  }
}

/* A launch that pulls memory into the caches. Its arguments are an address and the bytes for each task. */
void ix_touch(void *const *args, long task) {
  const long bytes = (long)args[1];
  const volatile char *start = (const char *)args[0] + task * bytes;
  for (long i = 0; i < bytes; i += 64) (void)start[i];
}
