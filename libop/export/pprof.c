// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Messages that follow each other are read as one, so each stack, frame and function is packed as
 * a file of its own when it is first needed. Ids are dense and count from 1.
 */
#include "libop/export/pprof.h"

#include <libdeflate.h>

#include "libop/base/clock.h"
#include "libop/base/text.h"
#include "libop/export/costs.h"
#include "libop/export/pprof.pb-c.h"
#include "libop/export/terms.h"

enum { COMPRESSION_LEVEL = 1, MOST_TAGS = 5 };

// What a stack is tagged with.
struct owner {
	struct owner_key {
		uint32_t process_name, cgroup, rank, host;
		uint32_t group; // on the query's axis
		uint32_t used;	// 1, so that no key is that of row 0
	} key;
	size_t tag_count;
	Pprof__Tag tags[MOST_TAGS];
};

struct numbering {
	id_vec ids; // by the profile's id
	uint32_t count;
};

struct encoder {
	const struct query *query;
	byte_vec bytes;
	struct strtab texts;
	struct intern owners;
	struct numbering images, frames, functions;
	VEC(struct written_frame {
		uint32_t part; // its symbol, if that was split off a function
		bool is_empty;
	}) written;
};

typedef VEC(uint64_t) frame_list;

static void encoder_deinit(struct encoder *encoder)
{
	vec_free(&encoder->bytes);
	vec_free(&encoder->written);
	strtab_deinit(&encoder->texts);
	intern_deinit(&encoder->owners);
	vec_free(&encoder->images.ids);
	vec_free(&encoder->frames.ids);
	vec_free(&encoder->functions.ids);
}

// Whether the id had no number until now.
static bool number(struct numbering *numbering, uint32_t id)
{
	if (numbering->ids.at[id])
		return false;
	numbering->ids.at[id] = ++numbering->count;
	return true;
}

static void put(struct encoder *encoder, const Pprof__File *piece)
{
	byte_vec *bytes = &encoder->bytes;
	size_t needed = bytes->count + pprof__file__get_packed_size(piece);
	vec_reserve(bytes, needed);
	bytes->count += pprof__file__pack(piece, bytes->at + bytes->count);
}

#define PUT_ONE(encoder, list, message)                         \
	do {                                                    \
		Pprof__File piece_ = PPROF__FILE__INIT;         \
		__typeof__(*piece_.list) pointer_ = &(message); \
		piece_.n_##list = 1;                            \
		piece_.list = &pointer_;                        \
		put(encoder, &piece_);                          \
	} while (0)

// Readers refuse a whole file for one string that is not UTF-8.
static uint32_t add_text(struct encoder *encoder, const char *text)
{
	autofree char *valid = text_escape(text, ESCAPE_TERMINAL);
	return strtab_add(&encoder->texts, valid);
}

static uint32_t add_string(struct encoder *encoder, uint32_t string)
{
	return add_text(encoder, profile_string(encoder->query->profile, string));
}

static const char *image_name(const struct profile *profile, const struct image_row *image)
{
	const char *path = profile_string(profile, image->path);
	if (image->kind == IMAGE_KERNEL && equal(path, "/proc/kallsyms"))
		return "[kernel.kallsyms]"; // as pprof knows it
	return image->kind == IMAGE_CUT ? INCOMPLETE_LABEL : path;
}

// One that spans all addresses is taken to have the image's own, with no bias to subtract.
static uint32_t add_image(struct encoder *encoder, uint32_t id)
{
	if (number(&encoder->images, id)) {
		const struct image_row *row = profile_image(encoder->query->profile, id);
		Pprof__Image image = PPROF__IMAGE__INIT;
		image.id = encoder->images.count;
		image.end_address = UINT64_MAX;
		image.path_text = add_text(encoder, image_name(encoder->query->profile, row));
		image.build_id_text = add_string(encoder, row->build_id);
		image.has_names = image.has_files = image.has_lines = image.has_inlining = true;
		PUT_ONE(encoder, images, image);
	}
	return encoder->images.ids.at[id];
}

// pprof keeps a file for each function and not for each line, so it is told only of lines there.
static uint32_t file_of(struct labels *labels, const struct location *location)
{
	uint32_t declared =
		profile_function(labels->profile, labels_canonical(labels, location->function))
			->file;
	return declared ? declared : location->file;
}

static uint32_t add_function(struct encoder *encoder, const struct location *location)
{
	const struct profile *profile = encoder->query->profile;
	uint32_t id = labels_canonical(encoder->query->labels, location->function);
	if (number(&encoder->functions, id)) {
		const struct function *row = profile_function(profile, id);
		const char *name = label_function(encoder->query->labels, id, LABEL_GLOBAL);
		Pprof__Function function = PPROF__FUNCTION__INIT;
		function.id = encoder->functions.count;
		function.name_text = add_text(encoder, name);
		// pprof would shorten a name that is the same as this one.
		if (!equal(name, profile_string(profile, row->name)))
			function.mangled_text = add_string(encoder, row->name);
		function.file_text = add_string(encoder, file_of(encoder->query->labels, location));
		function.line = row->line;
		PUT_ONE(encoder, functions, function);
	}
	return encoder->functions.ids.at[id];
}

// With `skip` 1, it lacks its innermost location, in whose place the callee stands.
static void put_frame(struct encoder *encoder, uint32_t id, uint32_t skip)
{
	const struct profile *profile = encoder->query->profile;
	autovec VEC(Pprof__Place) places = {0};
	autovec VEC(Pprof__Place *) pointers = {0};
	for (uint32_t at = profile_frame_location(profile, id), inner = 0; at;
	     inner = at, at = profile_location(profile, at)->caller) {
		const struct location *location = profile_location(profile, at);
		if (inner ? labels_continues(encoder->query->labels, location->function,
					     profile_location(profile, inner)->function)
			  : skip)
			continue;
		Pprof__Place place = PPROF__PLACE__INIT;
		place.function = add_function(encoder, location);
		place.line = location->file == file_of(encoder->query->labels, location)
				     ? location->line
				     : 0;
		vec_push(&places, place);
	}
	vec_each (place, &places)
		vec_push(&pointers, place);
	Pprof__Frame frame = PPROF__FRAME__INIT;
	frame.id = encoder->frames.ids.at[2 * id + skip];
	frame.image = add_image(encoder, profile_frame(profile, id)->image);
	frame.address = profile_frame(profile, id)->address;
	frame.n_places = pointers.count;
	frame.places = pointers.at;
	PUT_ONE(encoder, frames, frame);
	uint32_t symbol = profile_frame_function(profile, id);
	vec_push(&encoder->written,
		 {labels_identity(encoder->query->labels, symbol)->is_part ? symbol : 0,
		  !places.count});
}

static void add_tag(struct encoder *encoder, struct owner *owner, const char *key,
		    const char *value)
{
	if (!*value)
		return;
	Pprof__Tag *tag = &owner->tags[owner->tag_count++];
	pprof__tag__init(tag);
	tag->key_text = add_text(encoder, key);
	tag->value_text = add_text(encoder, value);
}

static void tag_owner(struct encoder *encoder, struct owner *owner)
{
	const struct query *query = encoder->query;
	struct owner_key key = owner->key;
	add_tag(encoder, owner, "process", profile_string(query->profile, key.process_name));
	add_tag(encoder, owner, "cgroup", profile_string(query->profile, key.cgroup));
	add_tag(encoder, owner, "host", profile_string(query->profile, key.host));
	autofree char *rank = format_text("%u", key.rank - 1);
	add_tag(encoder, owner, "rank", key.rank ? rank : "");
	// Ranks and hosts are kept apart on any axis.
	if (query->options.axis == AXIS_NONE || query->options.axis > AXIS_OBJECT)
		return;
	autofree char *label = query_group_label(query, key.group);
	char *value = label, *name = strsep(&value, ":");
	add_tag(encoder, owner, name, value ? value : "");
}

static struct cost_key key_of(void *context, const struct entry *entry)
{
	struct encoder *encoder = context;
	const struct task *task = profile_task(encoder->query->profile, entry->task);
	struct owner_key key = {task->process_name,
				task->cgroup,
				task->rank,
				task->host,
				query_group_of(encoder->query, entry),
				1};
	size_t known = encoder->owners.count;
	uint32_t owner = intern_add(&encoder->owners, &key);
	if (owner >= known) {
		tag_owner(encoder, intern_row(&encoder->owners, owner));
		// pprof takes the first image for the program.
		if (task->application)
			add_image(encoder, task->application);
	}
	return (struct cost_key){.owner = owner, .node = entry->node};
}

static void list_frames(struct encoder *encoder, uint32_t node, frame_list *frames)
{
	const struct profile *profile = encoder->query->profile;
	struct labels *labels = encoder->query->labels;
	frames->count = 0;
	for (uint32_t part = 0; node; node = profile_node(profile, node)->parent) {
		uint32_t frame = profile_node(profile, node)->frame,
			 innermost = profile_frame_location(profile, frame);
		uint32_t skip =
			part &&
			labels_continues(labels, profile_location(profile, innermost)->function,
					 part);
		if (number(&encoder->frames, 2 * frame + skip))
			put_frame(encoder, frame, skip);
		const struct written_frame *written =
			&encoder->written.at[encoder->frames.ids.at[2 * frame + skip] - 1];
		if (!written->is_empty)
			vec_push(frames, encoder->frames.ids.at[2 * frame + skip]);
		part = written->part;
	}
}

static void put_stacks(struct encoder *encoder)
{
	cleanup(intern_deinit) struct intern costs;
	costs_gather(&costs, encoder->query, key_of, encoder);
	autovec frame_list frames = {0};
	for (uint32_t id = 1; id < costs.count; id++) {
		struct cost *cost = intern_row(&costs, id);
		list_frames(encoder, cost->key.node, &frames);
		struct owner *owner = intern_row(&encoder->owners, cost->key.owner);
		Pprof__Tag *tags[MOST_TAGS];
		for (size_t i = 0; i < owner->tag_count; i++)
			tags[i] = &owner->tags[i];
		Pprof__Stack stack = PPROF__STACK__INIT;
		stack.n_frames = frames.count;
		stack.frames = frames.at;
		stack.n_weights = encoder->query->shown.count;
		stack.weights = (int64_t *)cost->weights;
		stack.n_tags = owner->tag_count;
		stack.tags = tags;
		PUT_ONE(encoder, stacks, stack);
	}
}

// The mean, where it varies; 1 for what is measured whole.
static uint64_t period_of(const struct series *series)
{
	if (!series->is_sampled || !series->total.samples)
		return 1;
	return MAX(series->total.weight / series->total.samples, 1);
}

static void put_measures(struct encoder *encoder)
{
	const struct query *query = encoder->query;
	autostrings string_vec names = {0};
	export_event_names(query, true, &names);
	for (size_t i = 0; i < names.count; i++) {
		Pprof__Measure measure = PPROF__MEASURE__INIT;
		measure.name_text = add_text(encoder, names.at[i]);
		measure.unit_text = add_text(encoder, export_unit(query_shown(query, i), "count"));
		PUT_ONE(encoder, measures, measure);
		if (i)
			continue;
		Pprof__File first = PPROF__FILE__INIT;
		first.first_shown_text = measure.name_text;
		first.period_measure = &measure;
		first.period = (int64_t)period_of(query_shown(query, i));
		put(encoder, &first);
	}
}

static void put_rest(struct encoder *encoder, struct time_range times, const string_vec *notes)
{
	autovec VEC(int64_t) comments = {0};
	vec_each (note, notes)
		vec_push(&comments, add_text(encoder, *note));
	Pprof__File rest = PPROF__FILE__INIT;
	rest.start_ns = (int64_t)(times.first_us * NS_PER_US);
	// An exact run has one time for everything, which says nothing of its length.
	if (times.last_us > times.first_us)
		rest.duration_ns = (int64_t)((times.last_us - times.first_us + 1) * NS_PER_US);
	rest.n_comment_text = comments.count;
	rest.comment_text = comments.at;
	rest.n_texts = encoder->texts.strings.count;
	rest.texts = encoder->texts.strings.at;
	put(encoder, &rest);
}

static void gzip(const byte_vec *plain, byte_vec *ret)
{
	struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(COMPRESSION_LEVEL);
	if (!compressor)
		xmalloc_failed(plain->count);
	size_t most = libdeflate_gzip_compress_bound(compressor, plain->count);
	vec_reserve(ret, most);
	ret->count = libdeflate_gzip_compress(compressor, plain->at, plain->count, ret->at, most);
	libdeflate_free_compressor(compressor);
}

void pprof_encode(const struct query *query, struct time_range times, const string_vec *notes,
		  byte_vec *ret)
{
	cleanup(encoder_deinit) struct encoder encoder = {.query = query};
	strtab_init(&encoder.texts);
	intern_init(&encoder.owners, sizeof(struct owner), sizeof(struct owner_key));
	vec_extend(&encoder.images.ids, profile_count(query->profile, TABLE_IMAGE));
	vec_extend(&encoder.frames.ids, 2 * profile_count(query->profile, TABLE_FRAME));
	vec_extend(&encoder.functions.ids, profile_count(query->profile, TABLE_FUNCTION));
	put_measures(&encoder);
	put_stacks(&encoder);
	put_rest(&encoder, times, notes);
	gzip(&encoder.bytes, ret);
}

static struct error *write_pprof(const struct view *view, const struct query *query)
{
	TRY(export_refuse_threshold(view));
	autovec byte_vec file = {0};
	pprof_encode(query, query->times, &view->notes, &file);
	fwrite(file.at, 1, file.count, view->out);
	return NULL;
}

const struct exporter export_pprof = {
	write_pprof, {TOP_DOWN, .whole_stacks = true, .totals_only = true}, .is_binary = true};
