// SPDX-License-Identifier: GPL-2.0-or-later
/* A first-in, first-out queue between threads, and the starting of such threads. */
#pragma once

#include <pthread.h>

#include "libop/base/error.h"

// The first member of whatever is queued.
struct queue_link {
	struct queue_link *next;
};

struct queue {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct queue_link *first, *last;
	size_t unfinished; // pushed, and not yet reported done
	bool closed;
};

#define QUEUE_INIT \
	((struct queue){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER})

void queue_push(struct queue *queue, struct queue_link *item);
// The oldest item or NULL; with `wait`, NULL only once the queue is closed and empty.
void *queue_pop(struct queue *queue, bool wait);
// Reports a popped item as dealt with.
void queue_done(struct queue *queue);
// Waits until no more than `most` items are unfinished.
void queue_wait(struct queue *queue, size_t most);
void queue_close(struct queue *queue);

// Starts a thread that takes no signals but those of its own faults. The name is a constant.
struct error *thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
			   void *argument);
// Calls `run` on this thread and others at once: one for each CPU, and no more than `most`.
void run_in_parallel(size_t most, const char *name, void *(*run)(void *), void *argument);
