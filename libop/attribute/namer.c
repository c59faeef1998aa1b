// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/namer.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "libop/attribute/name_queue.h"
#include "libop/base/queue.h"

// A JIT map that keeps growing is searched for its old frames again only after this long a byte.
#define RECHECK_NS_PER_BYTE 50

struct job {
	struct queue_link link;
	struct part_writer *part;
	unnamed_frames frames;
	bool last;
	struct submission submission;
};

// Names that are ready for a part, or its end.
struct pending_chunk {
	struct part_writer *part; // owned if this is its end
	enum chunk_kind kind;
	byte_vec contents;
};

struct known_image {
	struct named_image named;
	// JIT code of the present part, which its map may yet list, or list anew. No references.
	unnamed_frames awaited;
	size_t asked;		       // how many of those have been looked up
	uint64_t map_size, recheck_ns; // when all were last looked up; and when that may be again
};

struct namer {
	struct queue jobs;
	int wake_fd; // counts new jobs
	atomic_bool is_closing;
	pthread_t thread;
	_Atomic uint64_t submitted, finished;
	pthread_mutex_t pending_lock;
	VEC(struct pending_chunk) pending; // oldest first
	// The rest is the thread's own.
	struct name_queues queues;
	struct map images; // struct image * to struct known_image *
	uint64_t serials;
	struct part_names *names;  // of the part that is not ended yet, or NULL
	VEC(struct job *) running; // oldest first
};

static struct known_image *know_image(struct namer *namer, struct image *image)
{
	struct known_image *known = map_get_pointer(&namer->images, (uintptr_t)image);
	if (!known) {
		known = xcalloc(1, sizeof(*known));
		known->named = (struct named_image){
			.image = image_ref(image), .serial = ++namer->serials, .jit_fd = -1};
		map_put_pointer(&namer->images, (uintptr_t)image, known);
	}
	return known;
}

// Forgets those that nobody else holds, or all.
static void forget_images(struct namer *namer, bool all)
{
	autovec VEC(struct known_image *) gone = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&namer->images, slot));) {
		struct known_image *known = slot->pointer;
		if (all || (known->named.image->references == 1 && !known->named.batches &&
			    !known->awaited.count))
			vec_push(&gone, known);
	}
	vec_each (known, &gone) {
		struct named_image *named = &(*known)->named;
		map_remove(&namer->images, (uintptr_t)named->image);
		account_hold(named->image->account, 0, -(named->jit_fd >= 0));
		close_indirect(&named->jit_fd);
		image_unref(named->image);
		vec_free(&(*known)->awaited);
		free(*known);
	}
}

static int compare_frames(const void *left, const void *right, void *unused)
{
	const struct unnamed_frame *a = left, *b = right;
	(void)unused;
	int order = compare_u64((uintptr_t)a->image, (uintptr_t)b->image);
	return order ? order : compare_u64(a->address, b->address);
}

static bool open_jit_map(struct named_image *named, struct part_names *names)
{
	struct account *account = named->image->account;
	if (named->jit_fd >= 0)
		return true;
	autoclose int fd = jit_map_open(named->image);
	if (fd >= 0 && !account_has_descriptors(account)) {
		part_names_note(
			names, named->image,
			"some JIT maps are not read, because user %u has too many files mapped",
			account->user);
		return false;
	}
	account_hold(account, 0, fd >= 0);
	named->jit_fd = take_fd(&fd);
	return named->jit_fd >= 0;
}

// Looks up a process's new JIT frames; and the earlier ones too, if its map has grown.
static void ask_jit_map(struct namer *namer, struct job *job, struct known_image *known)
{
	unnamed_frames *awaited = &known->awaited;
	bool is_end = job->last || known->named.image->references == 1;
	struct stat status;
	if (open_jit_map(&known->named, job->submission.names) &&
	    fstat(known->named.jit_fd, &status) == 0) {
		uint64_t size = status.st_size, now_ns = monotonic_ns();
		if (is_end || (size != known->map_size && now_ns >= known->recheck_ns &&
			       !known->named.batches)) {
			known->asked = 0;
			known->map_size = size;
			known->recheck_ns = now_ns + MIN(size, 1 << 30) * RECHECK_NS_PER_BYTE;
		}
		unnamed_frames wanted = {awaited->at + known->asked, awaited->count - known->asked,
					 0};
		vec_sort(&wanted, compare_frames, NULL);
		name_queues_add(&namer->queues, &job->submission, &known->named, wanted.at,
				wanted.count, is_end);
		known->asked = awaited->count;
	}
	if (is_end) {
		vec_free(awaited);
		known->asked = known->map_size = 0;
	}
}

// Takes frames that are all in one image.
static void take_frames(struct namer *namer, struct job *job, const struct unnamed_frame *frames,
			size_t count)
{
	struct image *image = frames->image;
	if (image->kind == IMAGE_KERNEL || image->fd >= 0)
		name_queues_add(&namer->queues, &job->submission, &know_image(namer, image)->named,
				frames, count, false);
	if (image->kind != IMAGE_ANONYMOUS || !image->jit_pid)
		return;
	struct known_image *known = know_image(namer, image);
	for (size_t i = 0; i < count; i++)
		vec_push(&known->awaited, frames[i]);
}

static void begin_job(struct namer *namer, struct job *job)
{
	if (!namer->names)
		namer->names = part_names_create(job->part);
	job->submission.names = job->last ? take(namer->names) : namer->names;
	vec_push(&namer->running, job);
	unnamed_frames *frames = &job->frames;
	vec_sort(frames, compare_frames, NULL);
	for (size_t first = 0, end = 0; first < frames->count; first = end) {
		while (end < frames->count && frames->at[end].image == frames->at[first].image)
			end++;
		take_frames(namer, job, frames->at + first, end - first);
	}
	vec_each (frame, frames)
		image_unref(frame->image);
	vec_free(frames);
	for (struct map_slot *slot = NULL; (slot = map_next(&namer->images, slot));)
		if (((struct known_image *)slot->pointer)->awaited.count)
			ask_jit_map(namer, job, slot->pointer);
	forget_images(namer, false);
}

static void add_pending(struct namer *namer, struct pending_chunk chunk)
{
	pthread_mutex_lock(&namer->pending_lock);
	vec_push(&namer->pending, chunk);
	pthread_mutex_unlock(&namer->pending_lock);
}

// Writes in order, up to the first failure. So a part that lacks names has no end either.
static struct error *write_pending(struct namer *namer, bool give_up)
{
	struct error *error = NULL;
	size_t kept = 0;
	pthread_mutex_lock(&namer->pending_lock);
	vec_each (chunk, &namer->pending) {
		if (!error)
			error = chunk->kind == CHUNK_END
					? part_write_end(chunk->part, CHUNK_END)
					: part_write_chunk(chunk->part, chunk->kind,
							   (struct time_range){0},
							   &chunk->contents);
		if (error && !give_up) {
			namer->pending.at[kept++] = *chunk;
			continue;
		}
		vec_free(&chunk->contents);
		if (chunk->kind == CHUNK_END)
			part_destroy(chunk->part);
	}
	namer->pending.count = kept;
	pthread_mutex_unlock(&namer->pending_lock);
	return error;
}

static void write_names(struct namer *namer, struct part_names *names, bool end)
{
	byte_vec contents = {0};
	if (codec_encode_tables(&names->tables, &names->written, &contents))
		add_pending(namer, (struct pending_chunk){names->part, CHUNK_NAMES, contents});
	else
		vec_free(&contents);
	if (end) {
		add_pending(namer, (struct pending_chunk){.part = names->part, .kind = CHUNK_END});
		part_names_destroy(names);
	}
	error_free(write_pending(namer, false)); // namer_wait tries again, and reports
}

// Jobs finish in order, but each user's names are written as soon as they are there.
static void finish_jobs(struct namer *namer)
{
	size_t kept = 0;
	vec_each (running, &namer->running) {
		struct job *job = *running;
		bool is_finished = !kept && !job->submission.batches;
		if (is_finished || job->submission.has_news)
			write_names(namer, job->submission.names, is_finished && job->last);
		job->submission.has_news = false;
		if (!is_finished) {
			namer->running.at[kept++] = job;
			continue;
		}
		free(job);
		namer->finished++;
		queue_done(&namer->jobs);
	}
	namer->running.count = kept;
}

static void *run(void *context)
{
	struct namer *namer = context;
	for (;;) {
		eventfd_read(namer->wake_fd, &(eventfd_t){0});
		bool is_closing = namer->is_closing;
		for (struct job *job; (job = queue_pop(&namer->jobs, false));)
			begin_job(namer, job);
		finish_jobs(namer);
		if (is_closing && !namer->running.count)
			return NULL;
		name_queues_run(&namer->queues, namer->wake_fd);
	}
}

static void namer_free(struct namer *namer)
{
	name_queues_deinit(&namer->queues);
	forget_images(namer, true);
	map_free(&namer->images);
	vec_free(&namer->running);
	part_names_destroy(namer->names);
	error_free(write_pending(namer, true));
	vec_free(&namer->pending);
	close_indirect(&namer->wake_fd);
	free(namer);
}

struct error *namer_create(const struct debug_search *search, const char *proc, struct namer **ret)
{
	struct namer *namer = xcalloc(1, sizeof(*namer));
	namer->jobs = QUEUE_INIT;
	namer->pending_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	name_queues_init(&namer->queues, search, proc ? kallsyms_create(proc) : NULL);
	namer->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct error *error = namer->wake_fd < 0
				      ? error_os(errno, "start the thread oplens-names")
				      : thread_start(&namer->thread, "oplens-names", run, namer);
	if (error)
		namer_free(namer);
	else
		*ret = namer;
	return error;
}

void namer_destroy(struct namer *namer)
{
	if (!namer)
		return;
	namer->is_closing = true;
	namer->queues.waiters++;
	eventfd_write(namer->wake_fd, 1);
	pthread_join(namer->thread, NULL);
	namer_free(namer);
}

void namer_submit(struct namer *namer, struct part_writer *part, unnamed_frames *frames, bool last)
{
	struct job *job = xmalloc(sizeof(*job));
	*job = (struct job){.part = part, .frames = *frames, .last = last};
	*frames = (unnamed_frames){0};
	namer->submitted++;
	queue_push(&namer->jobs, &job->link);
	eventfd_write(namer->wake_fd, 1);
}

struct error *namer_wait(struct namer *namer, size_t most)
{
	if (most != SIZE_MAX) {
		namer->queues.waiters++;
		queue_wait(&namer->jobs, most);
		namer->queues.waiters--;
	}
	return write_pending(namer, false);
}

uint64_t namer_submitted(struct namer *namer)
{
	return namer->submitted;
}

uint64_t namer_finished(struct namer *namer)
{
	return namer->finished;
}
