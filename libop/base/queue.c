// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/queue.h"

#include <signal.h>

#include "libop/base/vec.h"

static void announce_and_unlock(struct queue *queue)
{
	pthread_cond_broadcast(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
}

void queue_push(struct queue *queue, struct queue_link *item)
{
	item->next = NULL;
	pthread_mutex_lock(&queue->lock);
	*(queue->first ? &queue->last->next : &queue->first) = item;
	queue->last = item;
	queue->unfinished++;
	announce_and_unlock(queue);
}

void *queue_pop(struct queue *queue, bool wait)
{
	pthread_mutex_lock(&queue->lock);
	while (wait && !queue->first && !queue->closed)
		pthread_cond_wait(&queue->changed, &queue->lock);
	struct queue_link *item = queue->first;
	if (item)
		queue->first = item->next;
	pthread_mutex_unlock(&queue->lock);
	return item;
}

void queue_done(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->unfinished--;
	announce_and_unlock(queue);
}

void queue_wait(struct queue *queue, size_t most)
{
	pthread_mutex_lock(&queue->lock);
	while (queue->unfinished > most)
		pthread_cond_wait(&queue->changed, &queue->lock);
	pthread_mutex_unlock(&queue->lock);
}

void queue_close(struct queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->closed = true;
	announce_and_unlock(queue);
}

struct start {
	const char *name;
	void *(*run)(void *);
	void *argument;
};

// A thread names itself, since to name another takes the right to write in /proc.
static void *begin(void *context)
{
	struct start start = *(struct start *)context;
	free(context);
	pthread_setname_np(pthread_self(), start.name);
	return start.run(start.argument);
}

struct error *thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
			   void *argument)
{
	sigset_t all, before;
	sigfillset(&all);
	static const int own_faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
	for (size_t i = 0; i < ARRAY_SIZE(own_faults); i++)
		sigdelset(&all, own_faults[i]);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	struct start *start = xmalloc(sizeof(*start));
	*start = (struct start){name, run, argument};
	int failure = pthread_create(thread, NULL, begin, start);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!failure)
		return NULL;
	free(start);
	return error_append(error_os(failure, "start the thread %s", name), "; check 'ulimit -u'");
}

void run_in_parallel(size_t most, const char *name, void *(*run)(void *), void *argument)
{
	cpu_set_t cpus = {0};
	sched_getaffinity(0, sizeof(cpus), &cpus);
	autovec VEC(pthread_t) others = {0};
	for (pthread_t thread; others.count + 1 < MIN(most, (size_t)CPU_COUNT(&cpus));) {
		struct error *error = thread_start(&thread, name, run, argument);
		if (error) {
			error_free(error); // fewer do the same work
			break;
		}
		vec_push(&others, thread);
	}
	run(argument);
	vec_each (thread, &others)
		pthread_join(*thread, NULL);
}
