// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/symbolizer.h"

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

struct symbolizer {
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

static struct known_image *know_image(struct symbolizer *symbolizer, struct image *image)
{
	struct known_image *known = map_get_pointer(&symbolizer->images, (uintptr_t)image);
	if (!known) {
		known = xcalloc(1, sizeof(*known));
		known->named = (struct named_image){
			.image = image_ref(image), .serial = ++symbolizer->serials, .jit_fd = -1};
		map_put_pointer(&symbolizer->images, (uintptr_t)image, known);
	}
	return known;
}

// Forgets those that nobody else holds, or all.
static void forget_images(struct symbolizer *symbolizer, bool all)
{
	autovec VEC(struct known_image *) gone = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&symbolizer->images, slot));) {
		struct known_image *known = slot->pointer;
		if (all || (known->named.image->references == 1 && !known->named.batches &&
			    !known->awaited.count))
			vec_push(&gone, known);
	}
	vec_each (known, &gone) {
		struct named_image *named = &(*known)->named;
		map_remove(&symbolizer->images, (uintptr_t)named->image);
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
static void ask_jit_map(struct symbolizer *symbolizer, struct job *job, struct known_image *known)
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
		name_queues_add(&symbolizer->queues, &job->submission, &known->named, wanted.at,
				wanted.count, is_end);
		known->asked = awaited->count;
	}
	if (is_end) {
		vec_free(awaited);
		known->asked = known->map_size = 0;
	}
}

// Takes frames that are all in one image.
static void take_frames(struct symbolizer *symbolizer, struct job *job,
			const struct unnamed_frame *frames, size_t count)
{
	struct image *image = frames->image;
	if (image->kind == IMAGE_KERNEL || image->fd >= 0)
		name_queues_add(&symbolizer->queues, &job->submission,
				&know_image(symbolizer, image)->named, frames, count, false);
	if (image->kind != IMAGE_ANONYMOUS || !image->jit_pid)
		return;
	struct known_image *known = know_image(symbolizer, image);
	for (size_t i = 0; i < count; i++)
		vec_push(&known->awaited, frames[i]);
}

static void begin_job(struct symbolizer *symbolizer, struct job *job)
{
	if (!symbolizer->names)
		symbolizer->names = part_names_create(job->part);
	job->submission.names = job->last ? take(symbolizer->names) : symbolizer->names;
	vec_push(&symbolizer->running, job);
	unnamed_frames *frames = &job->frames;
	vec_sort(frames, compare_frames, NULL);
	for (size_t first = 0, end = 0; first < frames->count; first = end) {
		while (end < frames->count && frames->at[end].image == frames->at[first].image)
			end++;
		take_frames(symbolizer, job, frames->at + first, end - first);
	}
	vec_each (frame, frames)
		image_unref(frame->image);
	vec_free(frames);
	for (struct map_slot *slot = NULL; (slot = map_next(&symbolizer->images, slot));)
		if (((struct known_image *)slot->pointer)->awaited.count)
			ask_jit_map(symbolizer, job, slot->pointer);
	forget_images(symbolizer, false);
}

static void add_pending(struct symbolizer *symbolizer, struct pending_chunk chunk)
{
	pthread_mutex_lock(&symbolizer->pending_lock);
	vec_push(&symbolizer->pending, chunk);
	pthread_mutex_unlock(&symbolizer->pending_lock);
}

// Writes in order, up to the first failure. So a part that lacks names has no end either.
static struct error *write_pending(struct symbolizer *symbolizer, bool give_up)
{
	struct error *error = NULL;
	size_t kept = 0;
	pthread_mutex_lock(&symbolizer->pending_lock);
	vec_each (chunk, &symbolizer->pending) {
		if (!error)
			error = chunk->kind == CHUNK_END
					? part_write_end(chunk->part, CHUNK_END)
					: part_write_chunk(chunk->part, chunk->kind,
							   (struct time_range){0},
							   &chunk->contents);
		if (error && !give_up) {
			symbolizer->pending.at[kept++] = *chunk;
			continue;
		}
		vec_free(&chunk->contents);
		if (chunk->kind == CHUNK_END)
			part_destroy(chunk->part);
	}
	symbolizer->pending.count = kept;
	pthread_mutex_unlock(&symbolizer->pending_lock);
	return error;
}

static void write_names(struct symbolizer *symbolizer, struct part_names *names, bool end)
{
	byte_vec contents = {0};
	if (codec_encode_tables(&names->tables, &names->written, &contents))
		add_pending(symbolizer, (struct pending_chunk){names->part, CHUNK_NAMES, contents});
	else
		vec_free(&contents);
	if (end) {
		add_pending(symbolizer,
			    (struct pending_chunk){.part = names->part, .kind = CHUNK_END});
		part_names_destroy(names);
	}
	error_free(write_pending(symbolizer, false)); // symbolizer_wait tries again, and reports
}

// Jobs finish in order, but each user's names are written as soon as they are there.
static void finish_jobs(struct symbolizer *symbolizer)
{
	size_t kept = 0;
	vec_each (running, &symbolizer->running) {
		struct job *job = *running;
		bool is_finished = !kept && !job->submission.batches;
		if (is_finished || job->submission.has_news)
			write_names(symbolizer, job->submission.names, is_finished && job->last);
		job->submission.has_news = false;
		if (!is_finished) {
			symbolizer->running.at[kept++] = job;
			continue;
		}
		free(job);
		symbolizer->finished++;
		queue_done(&symbolizer->jobs);
	}
	symbolizer->running.count = kept;
}

static void *run(void *context)
{
	struct symbolizer *symbolizer = context;
	for (;;) {
		eventfd_read(symbolizer->wake_fd, &(eventfd_t){0});
		bool is_closing = symbolizer->is_closing;
		for (struct job *job; (job = queue_pop(&symbolizer->jobs, false));)
			begin_job(symbolizer, job);
		finish_jobs(symbolizer);
		if (is_closing && !symbolizer->running.count)
			return NULL;
		name_queues_run(&symbolizer->queues, symbolizer->wake_fd);
	}
}

static void symbolizer_free(struct symbolizer *symbolizer)
{
	name_queues_deinit(&symbolizer->queues);
	forget_images(symbolizer, true);
	map_free(&symbolizer->images);
	vec_free(&symbolizer->running);
	part_names_destroy(symbolizer->names);
	error_free(write_pending(symbolizer, true));
	vec_free(&symbolizer->pending);
	close_indirect(&symbolizer->wake_fd);
	free(symbolizer);
}

struct error *symbolizer_create(const struct debug_search *search, const char *proc,
				struct symbolizer **ret)
{
	struct symbolizer *symbolizer = xcalloc(1, sizeof(*symbolizer));
	symbolizer->jobs = QUEUE_INIT;
	symbolizer->pending_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	name_queues_init(&symbolizer->queues, search, proc ? kallsyms_create(proc) : NULL);
	symbolizer->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct error *error =
		symbolizer->wake_fd < 0
			? error_os(errno, "start the thread oplens-names")
			: thread_start(&symbolizer->thread, "oplens-names", run, symbolizer);
	if (error)
		symbolizer_free(symbolizer);
	else
		*ret = symbolizer;
	return error;
}

void symbolizer_destroy(struct symbolizer *symbolizer)
{
	if (!symbolizer)
		return;
	symbolizer->is_closing = true;
	symbolizer->queues.waiters++;
	eventfd_write(symbolizer->wake_fd, 1);
	pthread_join(symbolizer->thread, NULL);
	symbolizer_free(symbolizer);
}

void symbolizer_submit(struct symbolizer *symbolizer, struct part_writer *part,
		       unnamed_frames *frames, bool last)
{
	struct job *job = xmalloc(sizeof(*job));
	*job = (struct job){.part = part, .frames = *frames, .last = last};
	*frames = (unnamed_frames){0};
	symbolizer->submitted++;
	queue_push(&symbolizer->jobs, &job->link);
	eventfd_write(symbolizer->wake_fd, 1);
}

struct error *symbolizer_wait(struct symbolizer *symbolizer, size_t most)
{
	if (most != SIZE_MAX) {
		symbolizer->queues.waiters++;
		queue_wait(&symbolizer->jobs, most);
		symbolizer->queues.waiters--;
	}
	return write_pending(symbolizer, false);
}

uint64_t symbolizer_submitted(struct symbolizer *symbolizer)
{
	return symbolizer->submitted;
}

uint64_t symbolizer_finished(struct symbolizer *symbolizer)
{
	return symbolizer->finished;
}
