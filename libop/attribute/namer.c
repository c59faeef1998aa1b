// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/namer.h"

#include "libop/attribute/source_facts.h"
#include "libop/base/clock.h"
#include "libop/base/map.h"
#include "libop/base/queue.h"
#include "libop/image/resolver.h"

// An image's symbols and DWARF are dropped when nothing new has been sampled in it for this long.
#define IDLE_NS (30 * NS_PER_S)

struct job {
	struct queue_link link;
	struct part_writer *part;
	unnamed_frames frames;
	bool last;
};

// Names that are ready for a part, or its end.
struct pending_chunk {
	struct part_writer *part; // owned if this is its end
	enum chunk_kind kind;
	byte_vec contents;
};

struct open_image {
	struct image *image;
	struct resolver *resolver;
	uint64_t used_ns;
};

struct namer {
	const struct debug_search *search;
	struct kallsyms *kallsyms;
	struct queue jobs;
	pthread_t thread;
	_Atomic uint64_t submitted, finished;
	pthread_mutex_t pending_lock;
	VEC(struct pending_chunk) pending; // oldest first
	// The rest is the thread's own.
	struct map images; // struct image * to struct open_image *
	struct profile names;
	struct written written;
	unnamed_frames awaited; // JIT code, which its map may yet list, or list anew
};

static struct resolver *resolver_for(struct namer *namer, struct image *image)
{
	struct open_image *open = map_get_pointer(&namer->images, (uintptr_t)image);
	if (!open) {
		open = xmalloc(sizeof(*open));
		open->image = image;
		open->resolver = resolver_create(image, namer->search, namer->kallsyms);
		map_put_pointer(&namer->images, (uintptr_t)image, open);
	}
	open->used_ns = monotonic_ns();
	return open->resolver;
}

static void close_images(struct namer *namer, uint64_t unused_since_ns)
{
	autovec VEC(struct open_image *) idle = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&namer->images, slot));) {
		struct open_image *open = slot->pointer;
		if (open->used_ns < unused_since_ns || open->image->references == 1)
			vec_push(&idle, open);
	}
	vec_each (open, &idle) {
		map_remove(&namer->images, (uintptr_t)(*open)->image);
		resolver_destroy((*open)->resolver);
		free(*open);
	}
}

static uint32_t add_file(struct profile *names, const struct image *image,
			 const struct source_position *position)
{
	autofree char *path = source_path(position);
	return source_facts_add(names, image, path);
}

static uint32_t add_locations(struct profile *names, const struct unnamed_frame *of,
			      const struct resolved *resolved)
{
	const struct image *image = of->image;
	static const struct source_frame unknown;
	uint32_t caller = 0;
	for (size_t i = MAX(resolved->frames.count, 1); i--;) {
		const struct source_frame *frame =
			resolved->frames.count ? &resolved->frames.at[i] : &unknown;
		struct function function = {.image = of->image_id,
					    .line = frame->declared.line,
					    .inlined = caller != 0};
		function.start = caller ? 0 : resolved->start - of->slide;
		function.size = resolved->size;
		function.name = strtab_add(&names->strings, !caller	      ? resolved->name
							    : frame->function ? frame->function
									      : "[inlined]");
		function.file = add_file(names, image, &frame->declared);
		struct location location = {.caller = caller,
					    .function =
						    profile_add(names, TABLE_FUNCTION, &function),
					    .line = frame->at.line};
		if (of->kind == FRAME_VARIABLE || of->kind == FRAME_FUNCTION)
			return profile_add(names, TABLE_LOCATION,
					   &(struct location){.function = location.function});
		location.file = resolved->field ? strtab_add(&names->strings, resolved->field)
						: add_file(names, image, &frame->at);
		caller = profile_add(names, TABLE_LOCATION, &location);
	}
	return caller;
}

static void add_note(struct namer *namer, const struct image *image, const char *text)
{
	autofree char *note = format_text("%s: %s.", image->path, text);
	profile_add_fact(&namer->names, FACT_NOTE, note);
}

// Names frames that are all in one image.
static void name_frames(struct namer *namer, const struct unnamed_frame *frames, size_t count,
			bool last)
{
	struct image *image = frames->image;
	struct resolver *resolver = resolver_for(namer, image);
	resolver_refresh(resolver, last);
	autovec VEC(struct naming) found = {0};
	for (const struct unnamed_frame *frame = frames; frame < frames + count; frame++) {
		bool is_data = frame->kind == FRAME_DATA || frame->kind == FRAME_VARIABLE;
		const struct resolved *resolved =
			(is_data ? resolver_lookup_data : resolver_lookup)(resolver,
									   frame->address);
		uint32_t location = resolved->name ? add_locations(&namer->names, frame, resolved)
						   : frame->location;
		if (location != frame->location)
			vec_push(&found, {frame->frame, location});
		if (image->kind == IMAGE_ANONYMOUS && image->jit_pid && !last)
			vec_push(&namer->awaited, {frame->address, image_ref(image), frame->frame,
						   frame->image_id, location, frame->kind, 0});
	}
	if (image_changed(image)) {
		add_note(namer, image,
			 "it was overwritten during the run, so some of its names are missing");
		return;
	}
	vec_each (naming, &found)
		intern_append(&namer->names.tables[TABLE_NAMING], naming);
	if (resolver_shortfall(resolver))
		add_note(namer, image, resolver_shortfall(resolver));
}

static int compare_frames(const void *left, const void *right, void *unused)
{
	const struct unnamed_frame *a = left, *b = right;
	(void)unused;
	int order = compare_u64((uintptr_t)a->image, (uintptr_t)b->image);
	return order ? order : compare_u64(a->address, b->address);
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

static void run_job(struct namer *namer, struct job *job)
{
	unnamed_frames *frames = &job->frames;
	vec_each (frame, &namer->awaited)
		vec_push(frames, *frame);
	namer->awaited.count = 0;
	vec_sort(frames, compare_frames, NULL);
	for (size_t first = 0, end = 0; first < frames->count; first = end) {
		while (end < frames->count && frames->at[end].image == frames->at[first].image)
			end++;
		name_frames(namer, frames->at + first, end - first, job->last);
	}
	vec_each (frame, frames)
		image_unref(frame->image);
	vec_free(frames);

	byte_vec contents = {0};
	if (codec_encode_tables(&namer->names, &namer->written, &contents))
		add_pending(namer, (struct pending_chunk){job->part, CHUNK_NAMES, contents});
	else
		vec_free(&contents);
	if (job->last) {
		add_pending(namer, (struct pending_chunk){.part = job->part, .kind = CHUNK_END});
		profile_deinit(&namer->names);
		profile_init(&namer->names);
		namer->written = (struct written){0};
	}
	error_free(write_pending(namer, false)); // namer_wait tries again, and reports
	uint64_t now_ns = monotonic_ns();
	close_images(namer, now_ns - MIN(now_ns, IDLE_NS));
}

static void *run(void *context)
{
	struct namer *namer = context;
	for (struct job *job; (job = queue_pop(&namer->jobs, true)); queue_done(&namer->jobs)) {
		run_job(namer, job);
		free(job);
		namer->finished++;
	}
	return NULL;
}

static void namer_free(struct namer *namer)
{
	close_images(namer, UINT64_MAX);
	map_free(&namer->images);
	vec_free(&namer->awaited);
	profile_deinit(&namer->names);
	kallsyms_destroy(namer->kallsyms);
	error_free(write_pending(namer, true));
	vec_free(&namer->pending);
	free(namer);
}

struct error *namer_create(const struct debug_search *search, const char *proc, struct namer **ret)
{
	struct namer *namer = xcalloc(1, sizeof(*namer));
	namer->search = search;
	namer->kallsyms = proc ? kallsyms_create(proc) : NULL;
	namer->jobs = QUEUE_INIT;
	namer->pending_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	profile_init(&namer->names);
	struct error *error = thread_start(&namer->thread, "oplens-names", run, namer);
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
	queue_close(&namer->jobs);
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
}

struct error *namer_wait(struct namer *namer, size_t most)
{
	queue_wait(&namer->jobs, most);
	return write_pending(namer, false);
}

void namer_give_up(struct namer *namer)
{
	queue_wait(&namer->jobs, 0);
	error_free(write_pending(namer, true));
}

uint64_t namer_submitted(struct namer *namer)
{
	return namer->submitted;
}

uint64_t namer_finished(struct namer *namer)
{
	return namer->finished;
}
