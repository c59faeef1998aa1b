// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/scribe.h"

#include "libop/base/queue.h"

// It is its own only job.
struct scribe {
	struct queue_link link;
	struct queue jobs;
	pthread_t thread;
	struct part_writer *part;
	entry_vec entries;
	struct error *failure;
};

static void *run(void *context)
{
	struct scribe *scribe = context;
	for (; queue_pop(&scribe->jobs, true); queue_done(&scribe->jobs))
		scribe->failure = part_write_entries(scribe->part, &scribe->entries);
	return NULL;
}

struct error *scribe_create(struct scribe **ret)
{
	autofree struct scribe *scribe = xcalloc(1, sizeof(*scribe));
	scribe->jobs = QUEUE_INIT;
	TRY(thread_start(&scribe->thread, "oplens-write", run, scribe));
	*ret = take(scribe);
	return NULL;
}

void scribe_destroy(struct scribe *scribe)
{
	if (!scribe)
		return;
	queue_close(&scribe->jobs);
	pthread_join(scribe->thread, NULL);
	vec_free(&scribe->entries);
	error_free(scribe->failure);
	free(scribe);
}

struct error *scribe_write(struct scribe *scribe, struct part_writer *part, entry_vec *entries,
			   bool wait)
{
	queue_wait(&scribe->jobs, 0);
	TRY(take(scribe->failure));
	entry_vec spare = scribe->entries;
	scribe->entries = *entries;
	scribe->part = part;
	*entries = spare;
	entries->count = 0;
	queue_push(&scribe->jobs, &scribe->link);
	if (!wait)
		return NULL;
	queue_wait(&scribe->jobs, 0);
	return take(scribe->failure);
}
