// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/name_queue.h"

#include <poll.h>

#define IDLE_NS (30 * NS_PER_S) // after which a worker is stopped
// How long the frames of a user other than root may wait; and if there may be downloads.
#define PATIENCE_NS (120 * NS_PER_S)
#define DOWNLOAD_PATIENCE_NS (600 * NS_PER_S)
// How long a worker may be silent while a thread waits for it; and if it may be downloading.
#define SILENCE_NS (10 * NS_PER_S)
#define DOWNLOAD_SILENCE_NS (60 * NS_PER_S)

enum {
	// For one such user.
	MOST_FRAMES = 1 << 20,
	MOST_NAME_BYTES = 512 << 20, // in one part
	MOST_WORKERS = 16,	     // for all of them
};

// An image's failures in a row, and a queue's stalls.
enum { FAILURES_TO_DROP_DWARF = 2, FAILURES_TO_GIVE_UP = 3, STALLS_TO_GIVE_UP = 2 };

// The frames of one request.
struct name_batch {
	struct name_batch *next;
	struct submission *submission;
	struct named_image *image;
	uint64_t added_ns;
	bool is_end;
	size_t count;
	struct unnamed_frame frames[];
};

struct name_queue {
	struct account *account; // NULL for root, whose queue has no limits
	struct name_batch *first, *last;
	size_t frames;
	int worker;   // -1 for none
	bool is_busy; // it has the first batch
	byte_vec reply;
	uint64_t used_ns;  // when it last finished a batch
	uint64_t heard_ns; // when the worker was last given a batch, or sent something
	uint32_t stalls;   // since it was last empty
};

void name_queues_init(struct name_queues *queues, const struct debug_search *search,
		      struct kallsyms *kallsyms)
{
	queues->local = (struct lookups){.search = search, .kallsyms = kallsyms};
	zygote_start(&queues->zygote, search);
}

static void stop_worker(struct name_queue *queue)
{
	close_indirect(&queue->worker);
	queue->worker = -1;
	queue->is_busy = false;
	vec_free(&queue->reply);
}

void name_queues_deinit(struct name_queues *queues)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&queues->by_user, slot));) {
		stop_worker(slot->pointer);
		free(slot->pointer);
	}
	map_free(&queues->by_user);
	accounts_free(&queues->accounts);
	lookups_deinit(&queues->local);
	kallsyms_destroy(queues->local.kallsyms);
	zygote_stop(&queues->zygote);
}

static struct name_queue *queue_of(struct name_queues *queues, const struct image *image)
{
	// The kernel's frames wait for no file.
	uint64_t key = map_key(image->kind == IMAGE_KERNEL, image->author);
	struct name_queue *queue = map_get_pointer(&queues->by_user, key);
	if (!queue) {
		queue = xmalloc(sizeof(*queue));
		*queue = (struct name_queue){
			.account = accounts_find(&queues->accounts, image->author), .worker = -1};
		map_put_pointer(&queues->by_user, key, queue);
	}
	return queue;
}

static void note_limit(struct part_names *names, const struct image *image, const char *what)
{
	part_names_note(names, image, "some names are missing, because those of user %u %s",
			image->author, what);
}

void name_queues_add(struct name_queues *queues, struct submission *submission,
		     struct named_image *image, const struct unnamed_frame *frames, size_t count,
		     bool is_end)
{
	struct name_queue *queue = queue_of(queues, image->image);
	for (size_t done = 0, size; done < count; done += size) {
		if (queue->account && queue->frames > MOST_FRAMES)
			return note_limit(submission->names, image->image,
					  "were wanted faster than they could be read");
		size = MIN(count - done, LOOKUPS_IN_REQUEST);
		struct name_batch *batch = xmalloc(sizeof(*batch) + size * sizeof(*frames));
		*batch = (struct name_batch){NULL, submission, image, monotonic_ns(), is_end, size};
		memcpy(batch->frames, frames + done, size * sizeof(*frames));
		*(queue->first ? &queue->last->next : &queue->first) = batch;
		queue->last = batch;
		queue->frames += size;
		submission->batches++;
		image->batches++;
	}
}

static void finish_batch(struct name_queue *queue)
{
	autofree struct name_batch *batch = queue->first;
	queue->first = batch->next;
	queue->stalls = queue->first ? queue->stalls : 0;
	queue->frames -= batch->count;
	queue->is_busy = false;
	queue->used_ns = monotonic_ns();
	vec_free(&queue->reply);
	batch->image->batches--;
	batch->submission->batches--;
	// The kernel's names, which come at once, are written with the next others.
	if (!batch->next || batch->next->submission != batch->submission)
		batch->submission->has_news |= batch->image->image->kind != IMAGE_KERNEL;
}

static void fail_batch(struct name_queue *queue, enum parse_failure failure)
{
	struct named_image *image = queue->first->image;
	stop_worker(queue);
	image->failure = failure;
	image->failures++;
	if (image->failures == FAILURES_TO_DROP_DWARF && image->image->kind != IMAGE_FILE)
		image->failures = FAILURES_TO_GIVE_UP;
}

static void take_reply(const struct name_queues *queues, struct name_queue *queue)
{
	const struct name_batch *batch = queue->first;
	struct named_image *image = batch->image;
	struct part_names *names = batch->submission->names;
	queue->is_busy = false;
	if (image_changed(image->image))
		return; // the batch is then dropped
	uint64_t before = names->bytes;
	bool is_sound = part_names_add(names, &(struct answered_frames){image->image, batch->frames,
									batch->count, &queue->reply,
									queue->account,
									queues->local.search->log});
	if (queue->account)
		map_add(&names->bytes_by_user, queue->account->user, names->bytes - before + 1);
	if (!is_sound)
		return fail_batch(queue, PARSE_CRASHED);
	if (image->failures < FAILURES_TO_DROP_DWARF)
		image->failures = 0;
	if (image->failures || (queue->stalls && image->image->kind == IMAGE_FILE))
		part_names_note(
			names, image->image,
			"%s, so only its own symbols are used, without lines or inlined frames",
			image->failures ? parse_failure_cause(image->failure)
					: "the reading or download of debug information stalled");
	finish_batch(queue);
}

// Whether the first batch is not to be named after all; then a note says why.
static bool is_dropped(const struct name_queues *queues, const struct name_queue *queue)
{
	const struct name_batch *batch = queue->first;
	const struct image *image = batch->image->image;
	struct part_names *names = batch->submission->names;
	uint64_t patience_ns = queues->local.search->download ? DOWNLOAD_PATIENCE_NS : PATIENCE_NS;
	if (image_changed(image))
		part_names_note(
			names, image,
			"it was overwritten during the run, so some of its names are missing");
	else if (batch->image->failures >= FAILURES_TO_GIVE_UP)
		part_names_note(names, image, "%s, so its names are missing",
				parse_failure_cause(batch->image->failure));
	else if (queue->stalls >= STALLS_TO_GIVE_UP)
		part_names_note(names, image,
				"the reading of files stalled, so some of its names are missing");
	else if (queue->account && monotonic_ns() - batch->added_ns > patience_ns)
		note_limit(names, image, "took too long to read");
	else if (queue->account && map_get(&names->bytes_by_user, image->author) > MOST_NAME_BYTES)
		note_limit(names, image, "took too much memory");
	else
		return false;
	return true;
}

// Fills in the request for the first batch.
static void make_request(struct lookup_request *request, const struct name_queue *queue,
			 int fds[LOOKUP_FDS])
{
	const struct name_batch *batch = queue->first;
	const struct image *image = batch->image->image;
	request->serial = batch->image->serial;
	request->kind = image->kind;
	request->user = image->origin.user;
	request->has_root = image->origin.root >= 0;
	request->has_problem = image->problem;
	request->symbols_only = batch->image->failures >= FAILURES_TO_DROP_DWARF || queue->stalls;
	request->is_end = batch->is_end;
	snprintf(request->path, sizeof(request->path), "%s", image->path);
	request->count = batch->count;
	for (size_t i = 0; i < batch->count; i++) {
		const struct unnamed_frame *frame = &batch->frames[i];
		request->addresses[i] = frame->address;
		request->is_data[i] = frame->kind == FRAME_DATA || frame->kind == FRAME_VARIABLE;
	}
	fds[LOOKUP_FILE] = image->kind == IMAGE_ANONYMOUS ? batch->image->jit_fd : image->fd;
	fds[LOOKUP_ROOT] = image->origin.root;
}

static void answer_here(struct name_queues *queues, struct name_queue *queue)
{
	int fds[LOOKUP_FDS];
	stop_worker(queue);
	make_request(&queues->request, queue, fds);
	if (lookups_answer(&queues->local, &queues->request, fds, &queue->reply))
		take_reply(queues, queue);
	else
		fail_batch(queue, PARSE_TOO_LARGE);
}

// Whether one more user may have a worker, if need be in the place of an idle one.
static bool make_room(struct name_queues *queues)
{
	size_t running = 0;
	struct name_queue *idle = NULL;
	for (struct map_slot *slot = NULL; (slot = map_next(&queues->by_user, slot));) {
		struct name_queue *queue = slot->pointer;
		if (queue->worker < 0 || !queue->account)
			continue;
		running++;
		if (!queue->first && (!idle || queue->used_ns < idle->used_ns))
			idle = queue;
	}
	if (running >= MOST_WORKERS && idle)
		stop_worker(idle);
	return running < MOST_WORKERS || idle;
}

// Gives the queue's worker its next batch. Returns whether any was finished instead.
static bool advance(struct name_queues *queues, struct name_queue *queue)
{
	size_t frames = queue->frames;
	while (queue->first) {
		if (is_dropped(queues, queue)) {
			if (queue->is_busy)
				stop_worker(queue);
			finish_batch(queue);
			continue;
		}
		if (queue->is_busy || (queue->worker < 0 && queue->account && !make_room(queues)))
			break;
		if (queue->worker < 0 && queue->first->image->image->kind != IMAGE_KERNEL)
			queue->worker = worker_start(&queues->zygote, queue->account);
		if (queue->worker < 0) {
			answer_here(queues, queue);
			continue;
		}
		int fds[LOOKUP_FDS];
		make_request(&queues->request, queue, fds);
		worker_send(queue->worker, &queues->request, fds);
		queue->reply.count = 0;
		queue->is_busy = true;
		queue->heard_ns = monotonic_ns();
		break;
	}
	if (!queue->first && monotonic_ns() - queue->used_ns > IDLE_NS)
		stop_worker(queue);
	return queue->frames < frames;
}

static void listen_to(struct name_queues *queues, struct name_queue *queue)
{
	enum parse_failure failure;
	queue->heard_ns = monotonic_ns();
	enum worker_state state = worker_receive(queue->worker, &queue->reply, &failure);
	if (state == WORKER_ANSWERED)
		take_reply(queues, queue);
	else if (state == WORKER_FAILED)
		fail_batch(queue, failure);
	else if (state == WORKER_UNBORN)
		answer_here(queues, queue);
}

static void stop_if_stalled(const struct name_queues *queues, struct name_queue *queue)
{
	bool may_download = queues->local.search->download && !queue->stalls;
	if (!queues->waiters ||
	    monotonic_ns() - queue->heard_ns < (may_download ? DOWNLOAD_SILENCE_NS : SILENCE_NS))
		return;
	stop_worker(queue);
	queue->stalls++;
}

void name_queues_run(struct name_queues *queues, int wake_fd)
{
	autovec VEC(struct pollfd) fds = {0};
	autovec VEC(struct name_queue *) busy = {0};
	bool has_finished = false, has_work = false;
	for (struct map_slot *slot = NULL; (slot = map_next(&queues->by_user, slot));) {
		struct name_queue *queue = slot->pointer;
		has_finished |= advance(queues, queue);
		has_work |= queue->first || queue->worker >= 0;
		if (!queue->is_busy)
			continue;
		vec_push(&fds, {.fd = queue->worker, .events = POLLIN});
		vec_push(&busy, queue);
	}
	vec_push(&fds, {.fd = wake_fd, .events = POLLIN});
	poll(fds.at, fds.count, has_finished ? 0 : has_work ? 1000 : -1);
	for (size_t i = 0; i < busy.count; i++)
		if (fds.at[i].revents)
			listen_to(queues, busy.at[i]);
		else
			stop_if_stalled(queues, busy.at[i]);
}
