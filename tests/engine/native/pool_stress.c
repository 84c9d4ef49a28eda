/* Works the thread pool hard, for ThreadSanitizer. All that the tasks touch is plain memory, so only
 * the pool's own ordering keeps them from racing. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base.h"
#include "cpu/threads.h"

enum { MAX_TASKS = 24, MAX_THREADS = 5, JOBS = 150 };

typedef struct {
    const int *before; /* what the job before wrote, on other threads */
    int *after;
    int n_before;
    int *done_by; /* [threads] */
} job;

static void task(const void *argument, int index, int thread) {
    const job *j = argument;
    if (index % 8 == 0) sched_yield(); /* lets the workers in, even on a single core */
    j->after[index] = j->before[(index + 1) % j->n_before] + 1;
    j->done_by[thread]++;
}

/* Returns how many tasks the workers took from the caller. */
static int use_a_pool(int threads, uint64_t seed) {
    int values[2][MAX_TASKS] = {{0}}, done_by[MAX_THREADS] = {0}, n_before = 1, asked = 0, done = 0;
    thread_pool *pool = threads_create(threads);
    for (int i = 0; i < JOBS; i++) {
        int n = 1 + (int)(mix_bits(seed * JOBS + (uint64_t)i) % MAX_TASKS);
        threads_run(pool, task, &(job){values[i % 2], values[1 - i % 2], n_before, done_by}, n);
        for (int t = 0; t < n; t++)
            if (values[1 - i % 2][t] != i + 1) abort();
        asked += n_before = n;
        if (i % 50 == 25) usleep(20000); /* long enough for idle workers to fall asleep */
    }
    if (seed % 2) usleep(20000);
    threads_free(pool);
    for (int t = 0; t < threads; t++) done += done_by[t];
    if (done != asked) abort();
    return done - done_by[0];
}

int main(void) {
    int by_workers = 0;
    for (int round = 0; round < 2 * MAX_THREADS; round++) {
        by_workers += use_a_pool(1 + round % MAX_THREADS, (uint64_t)round);
        threads_free(threads_create(MAX_THREADS)); /* closed while its workers are starting */
    }
    printf("%d\n", by_workers);
    return 0;
}
