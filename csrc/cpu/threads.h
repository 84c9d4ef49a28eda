/* A persistent thread pool. The caller works too, as thread 0. */
#ifndef HI_CPU_THREADS_H
#define HI_CPU_THREADS_H

typedef struct thread_pool thread_pool;
typedef void task_function(const void *job, int task, int thread);

thread_pool *threads_create(int count); /* NULL when threads or memory run out */
void threads_free(thread_pool *pool);

/* Runs tasks 0 to n_tasks - 1, each on whichever thread is free, and returns when all are done. */
void threads_run(thread_pool *pool, task_function *function, const void *job, int n_tasks);

#endif
