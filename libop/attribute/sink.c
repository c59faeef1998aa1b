// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/sink.h"

#include <stdarg.h>

enum {
	ROWS_IN_PART = 1 << 19,
	BYTES_IN_PART = 1 << 30, // well below what any file system allows
	SMALLEST_PART = 8 << 10, // less would not hold the tables and names of one write
	BYTES_OF_A_NAME = 128,	 // compressed, with its lines and inlined calls; a generous mean
	RECENT_BITS = 13,
};

struct error *sink_init(struct sink *sink, struct session *session,
			const struct debug_search *search, const char *proc)
{
	*sink = (struct sink){.session = session, .epoch = 1};
	profile_init(&sink->profile);
	return symbolizer_create(search, proc, &sink->symbolizer);
}

static void drop_unnamed(struct sink *sink)
{
	vec_each (frame, &sink->unnamed)
		image_unref(frame->image);
	vec_free(&sink->unnamed);
}

void sink_deinit(struct sink *sink)
{
	scribe_destroy(sink->scribe);
	drop_unnamed(sink);
	if (sink->part)
		symbolizer_submit(sink->symbolizer, sink->part, &sink->unnamed, true);
	symbolizer_destroy(sink->symbolizer);
	strings_free(&sink->news);
	vec_free(&sink->entries);
	vec_free(&sink->first_children);
	vec_free(&sink->recent);
	profile_deinit(&sink->profile);
}

uint32_t sink_metric(struct sink *sink, const char *name, const char *description,
		     struct metric metric)
{
	metric.name = strtab_add(&sink->profile.strings, name);
	metric.description = strtab_add(&sink->profile.strings, description);
	return profile_add(&sink->profile, TABLE_METRIC, &metric);
}

uint32_t sink_shape(struct sink *sink, uint32_t rest, uint32_t metric, uint32_t slot)
{
	return profile_add(&sink->profile, TABLE_SHAPE, &(struct shape){rest, metric, slot});
}

void sink_note(struct sink *sink, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *note = format_text_list(format, arguments);
	va_end(arguments);
	profile_add_fact(&sink->profile, FACT_NOTE, note);
}

uint32_t sink_image(struct sink *sink, struct module *module)
{
	if (module->id_epoch == sink->epoch)
		return module->id;
	const struct image *image = module->image;
	struct strtab *strings = &sink->profile.strings;
	struct image_row row = {.kind = image->kind, .path = strtab_add(strings, module->label)};
	row.build_id = strtab_add(strings, image->build_id);
	row.problem = strtab_add(strings, image->problem);
	if (!row.build_id) {
		row.size = image->size;
		row.mtime_ns = image->mtime_ns;
	} else {
		row.size = image->author; // anyone can copy a path and a build ID
	}
	module->id_epoch = sink->epoch;
	return module->id = profile_add(&sink->profile, TABLE_IMAGE, &row);
}

uint32_t sink_child(struct sink *sink, uint32_t parent, uint32_t frame)
{
	vec_extend(&sink->first_children, parent + 1);
	return intern_add_under(&sink->profile.tables[TABLE_NODE], &sink->first_children.at[parent],
				&(struct node){parent, frame});
}

uint32_t sink_marker(struct sink *sink, uint32_t parent, enum image_kind kind, const char *text)
{
	struct image_row row = {.kind = kind, .path = strtab_add(&sink->profile.strings, text)};
	struct frame frame = {.image = profile_add(&sink->profile, TABLE_IMAGE, &row)};
	return sink_child(sink, parent, profile_add(&sink->profile, TABLE_FRAME, &frame));
}

uint32_t sink_frame(struct sink *sink, struct module *module, uint64_t address,
		    enum frame_kind kind)
{
	struct frame frame = {address - module->slide, sink_image(sink, module), kind};
	uint32_t known = profile_count(&sink->profile, TABLE_FRAME);
	uint32_t id = profile_add(&sink->profile, TABLE_FRAME, &frame);
	if (id == known)
		vec_push(&sink->unnamed,
			 {address, image_ref(module->image), id, frame.image, kind, module->slide});
	return id;
}

uint32_t sink_node(struct sink *sink, uint32_t parent, struct module *module, uint64_t address)
{
	if (!module)
		return sink_marker(sink, parent, IMAGE_UNMAPPED, "[unknown]");
	uint32_t image = sink_image(sink, module);
	vec_extend(&sink->recent, 1 << RECENT_BITS);
	struct recent_node *recent =
		&sink->recent.at[(address + ((uint64_t)parent << 32)) * 0x9e3779b97f4a7c15 >>
				 (64 - RECENT_BITS)];
	if (recent->address != address || recent->parent != parent || recent->image != image)
		*recent = (struct recent_node){
			address, parent, image,
			sink_child(sink, parent, sink_frame(sink, module, address, FRAME_CODE))};
	return recent->node;
}

// Starts over with the metrics, shapes and facts, under the ids that they had.
static void renew_profile(struct sink *sink)
{
	struct profile old = sink->profile;
	profile_init(&sink->profile);
	for (uint32_t id = 1; id < profile_count(&old, TABLE_METRIC); id++) {
		const struct metric *metric = profile_metric(&old, id);
		sink_metric(sink, profile_string(&old, metric->name),
			    profile_string(&old, metric->description), *metric);
	}
	for (uint32_t id = 1; id < profile_count(&old, TABLE_SHAPE); id++)
		profile_add(&sink->profile, TABLE_SHAPE, profile_shape(&old, id));
	for (uint32_t id = 1; id < profile_count(&old, TABLE_FACT); id++) {
		const struct fact *fact = intern_row(&old.tables[TABLE_FACT], id);
		profile_add_fact(&sink->profile, profile_string(&old, fact->key),
				 profile_string(&old, fact->value));
	}
	profile_deinit(&old);
	sink->written = (struct written){0};
	sink->first_children.count = sink->recent.count = 0;
	sink->part = sink->session->open = NULL;
	sink->flushed_bytes = 0;
	sink->epoch++;
}

uint32_t sink_task(struct sink *sink, struct task task)
{
	if (sink->session && sink->session->job.ranks) {
		task.rank = sink->session->job.rank + 1;
		task.host = strtab_add(&sink->profile.strings, sink->session->job.host);
	}
	return profile_add(&sink->profile, TABLE_TASK, &task);
}

static void add_job_facts(struct sink *sink)
{
	const struct job *job = &sink->session->job;
	autofree char *rank = format_text("%u %s", job->rank, job->host),
		      *ranks = format_text("%u", job->ranks);
	profile_add_fact(&sink->profile, FACT_RANK, rank);
	profile_add_fact(&sink->profile, FACT_RANKS, ranks);
}

static bool is_all_named(struct sink *sink)
{
	if (symbolizer_finished(sink->symbolizer) == symbolizer_submitted(sink->symbolizer))
		sink->frames_with_symbolizer = 0;
	return !sink->frames_with_symbolizer;
}

// Notes outlast a part, and so the daemon's would outlast the session that they are about.
static void pass_on_news(struct sink *sink)
{
	vec_each (item, &sink->session->news) {
		if (!sink->session->is_daemon)
			sink_note(sink, "%s", *item);
		if (!strings_contain(&sink->news, *item))
			vec_push(&sink->news, take(*item));
	}
	strings_free(&sink->session->news);
}

static void tend_session(struct sink *sink)
{
	session_tend(sink->session, is_all_named(sink));
	pass_on_news(sink);
}

static struct error *write_out(struct sink *sink, bool last)
{
	if (!sink->part && sink->session->job.ranks)
		add_job_facts(sink);
	if (!sink->part)
		TRY(session_create_part(sink->session, &sink->part));
	TRY(part_write_tables(sink->part, CHUNK_TABLES, &sink->profile, &sink->written));
	TRY(sink->scribe ? scribe_write(sink->scribe, sink->part, &sink->entries, last)
			 : part_write_entries(sink->part, &sink->entries));
	uint64_t size = part_size(sink->part);
	sink->largest_flush = MAX(sink->largest_flush, size - MIN(size, sink->flushed_bytes));
	sink->flushed_bytes = size;
	sink->frames_with_symbolizer += sink->unnamed.count;
	symbolizer_submit(sink->symbolizer, sink->part, &sink->unnamed, last);
	if (last)
		renew_profile(sink);
	if (sink->session->is_repeatable)
		TRY(session_flush(sink->session));
	return symbolizer_wait(sink->symbolizer, SIZE_MAX);
}

// Under a limit on the size of files, half of it is left for the last write and its names.
static bool is_part_full(const struct sink *sink)
{
	if (session_has_lost_broker())
		return false; // no other could be made
	size_t rows = 0;
	for (enum table_id table = 0; table < TABLES; table++)
		rows += profile_count(&sink->profile, table);
	uint64_t most = MIN(BYTES_IN_PART, file_size_limit() / 2);
	return rows > ROWS_IN_PART ||
	       (most >= SMALLEST_PART && sink->flushed_bytes + sink->largest_flush > most);
}

struct error *sink_flush_now(struct sink *sink)
{
	// With no entries that need its tables, nothing of a part that was taken away need come
	// back.
	if (sink->session->is_daemon && sink->part && !sink->entries.count &&
	    part_was_removed(sink->part))
		TRY(write_out(sink, true));
	tend_session(sink);
	return sink->part || sink->entries.count ? write_out(sink, is_part_full(sink)) : NULL;
}

struct error *sink_flush(struct sink *sink)
{
	if (!sink->session)
		return NULL;
	return session_is_being_disturbed(sink->session) ? NULL : sink_flush_now(sink);
}

struct error *sink_write_more(struct sink *sink)
{
	tend_session(sink);
	return write_out(sink, false);
}

struct error *sink_end_part(struct sink *sink)
{
	tend_session(sink);
	return write_out(sink, true);
}

struct error *sink_finish(struct sink *sink)
{
	TRY(symbolizer_wait(sink->symbolizer, 0));
	struct error *error = session_finish(sink->session);
	pass_on_news(sink);
	return error;
}

struct error *sink_reserve(struct sink *sink)
{
	is_all_named(sink);
	if (sink->session->disturbed_ns && !sink->session->trouble)
		return NULL; // no file is made while the session is being removed
	return session_reserve(sink->session,
			       2 * sink->largest_flush +
				       BYTES_OF_A_NAME * sink->frames_with_symbolizer);
}
