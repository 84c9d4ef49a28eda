/* A job ends when its tasks are done, not when every thread has reported in, so a worker that the
 * system has put aside (the project's tests run beside the engine) delays nobody unless it holds a
 * task. Workers spin across the short gaps within a step, and sleep when there is no work. */
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

/* Gaps within a step last microseconds, and waking a sleeper costs about fifty. These make roughly
 * 20 microseconds of spinning, then up to a millisecond of offering the core to others. */
enum { SPINS = 1000, YIELDS = 1000 };

struct thread_pool {
    /* Read only by a thread that has claimed a task, and so stable while it is read. */
    task_function *function;
    const void *job;
    int n_tasks;

    _Alignas(64) atomic_int unclaimed;
    _Alignas(64) atomic_int unfinished;
    _Alignas(64) atomic_int sleepers;
    atomic_int started;
    atomic_bool closing;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int n_workers;
    pthread_t *workers;
};

static void relax(int waited) {
    if (waited >= SPINS) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool run_one(thread_pool *pool, int thread) {
    int left = atomic_load_explicit(&pool->unclaimed, memory_order_relaxed);
    while (left > 0 && !atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1)) {
    }
    if (left == 0) return false;
    pool->function(pool->job, pool->n_tasks - left, thread);
    atomic_fetch_sub(&pool->unfinished, 1);
    return true;
}

static void sleep_until_needed(thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    if (!pool->unclaimed && !pool->closing) pthread_cond_wait(&pool->wake, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void wake_all(thread_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
    thread_pool *pool = argument;
    int thread = ++pool->started;
    for (int waited = 0; !pool->closing;) {
        if (run_one(pool, thread)) {
            waited = 0;
        } else if (waited < SPINS + YIELDS) {
            relax(waited++);
        } else {
            sleep_until_needed(pool);
            waited = 0;
        }
    }
    return NULL;
}

void threads_run(thread_pool *pool, task_function *function, const void *job, int n_tasks) {
    if (n_tasks == 1) {
        function(job, 0, 0);
        return;
    }
    pool->function = function;
    pool->job = job;
    pool->unfinished = pool->n_tasks = n_tasks;
    pool->unclaimed = n_tasks;
    if (pool->sleepers) wake_all(pool);
    while (run_one(pool, 0)) {
    }
    for (int waited = 0; pool->unfinished; waited += waited < SPINS) relax(waited);
}

thread_pool *threads_create(int count) {
    thread_pool *pool = aligned_alloc(_Alignof(thread_pool), sizeof *pool);
    if (!pool) return NULL;
    *pool = (thread_pool){.workers = calloc((size_t)count, sizeof *pool->workers)};
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);

    /* Signals belong to the host program's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (pool->workers && pool->n_workers < count - 1 &&
           pthread_create(&pool->workers[pool->n_workers], NULL, work, pool) == 0)
        pool->n_workers++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (pool->n_workers == count - 1) return pool;
    threads_free(pool);
    return NULL;
}

void threads_free(thread_pool *pool) {
    if (!pool) return;
    pool->closing = true;
    wake_all(pool);
    for (int i = 0; i < pool->n_workers; i++) pthread_join(pool->workers[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}
