// SPDX-License-Identifier: GPL-2.0-or-later
/* Six sections, and a footer that gives their bounds. Numbers are big-endian, without padding. */
#include "libop/export/hpcrun_file.h"

#include <endian.h>

#include "libop/export/terms.h"

#define JOINT_LABEL "[followed by]"

enum {
	SECTION_ALIGNMENT = 1024,
	MOST_MODULES = 0xff00, // the highest ids have meanings of their own
	MODULE_ANALYSED = 1,
	NODE_UNWOUND = 1,
	END_OF_BLOCKS = 0x656e6421,
	// A kind of identifier, and in the top bits how its number is to be read.
	ID_HOST = 0x4001,
	ID_RANK = 0xc002,
	ID_THREAD = 0xc003,
};

struct file {
	const struct query *query;
	const struct hpcrun_thread *thread;
	byte_vec *bytes;
	id_vec modules;	  // images; the first has id 1, and image 0 stands for the joint
	id_vec module_of; // by image
};

static void file_deinit(struct file *file)
{
	vec_free(&file->modules);
	vec_free(&file->module_of);
}

static inline void put(struct file *file, uint64_t number, size_t size)
{
	uint64_t reversed = htobe64(number << (64 - 8 * size));
	bytes_put(file->bytes, &reversed, size);
}

static void put_text(struct file *file, const char *text)
{
	put(file, strlen(text), 4);
	bytes_put(file->bytes, text, strlen(text));
}

static void put_header(struct file *file)
{
	static const char magic[] = "HPCRUN-profile____04.00b";
	const struct hpcrun_thread *thread = file->thread;
	autofree char *rank = format_text("%u", thread->rank ? thread->rank - 1 : 0),
		      *number = format_text("%u", thread->number),
		      *host = format_text("%x", thread->host_id),
		      *pid = format_text("%u", thread->pid);
	const char *const pairs[][2] = {
		{"program-name", lbasename(thread->program)},
		{"program-path", thread->program},
		{"env-path", ""},
		{"job-id", ""},
		{"mpi-rank", rank},
		{"thread-id", number},
		{"host-id", host},
		{"process-id", pid},
		{"trace-min-time", "0"},
		{"trace-max-time", "0"},
		{"trace-disorder", "0"},
	};
	bytes_put(file->bytes, magic, strlen(magic));
	put(file, ARRAY_SIZE(pairs), 4);
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		put_text(file, pairs[i][0]);
		put_text(file, pairs[i][1]);
	}
}

// hpcprof takes names from the files, so only one whose addresses are its own goes by its path.
static char *module_name(const struct profile *profile, uint32_t id)
{
	const struct image_row *image = profile_image(profile, id);
	const char *path = profile_string(profile, image->path);
	if (!id)
		return xstrdup(JOINT_LABEL);
	if (image->kind == IMAGE_CUT)
		return concat(INCOMPLETE_LABEL " ", path, NULL);
	if (image->kind == IMAGE_FILE && image->problem)
		return format_text("[offsets in %s]", lbasename(path));
	return image->kind == IMAGE_FILE || *path == '[' ? xstrdup(path)
							 : format_text("[%s]", lbasename(path));
}

static void put_modules(struct file *file)
{
	put(file, file->modules.count, 4);
	vec_each (image, &file->modules) {
		autofree char *name = module_name(file->query->profile, *image);
		put(file, file->module_of.at[*image], 2);
		put_text(file, name);
		put(file, *name == '/' ? MODULE_ANALYSED : 0, 8);
	}
}

// An odd id would say that a trace refers to the node.
static inline void put_id(struct file *file, uint32_t node)
{
	put(file, 2 * (uint64_t)node, 4);
}

static inline void put_node(struct file *file, uint32_t id, uint32_t parent, uint32_t module,
			    uint64_t address)
{
	put_id(file, id);
	put_id(file, parent);
	put(file, module, 2);
	put(file, address, 8);
	put(file, NODE_UNWOUND, 1);
}

static void put_placeholder(struct file *file, uint32_t id, uint32_t parent, const char name[8])
{
	put_node(file, id, parent, 0, be64toh(load_uint(name, 8)));
}

static void put_tree(struct file *file)
{
	const struct hpcrun_thread *thread = file->thread;
	put(file, HPCRUN_FIRST_FRAME - 1 + thread->nodes.count, 8);
	put_placeholder(file, HPCRUN_ROOT, 0, "^Primary");
	put_placeholder(file, HPCRUN_WHOLE, HPCRUN_ROOT, thread->is_main ? "| Main  " : "| Thread");
	put_placeholder(file, HPCRUN_PARTIAL, HPCRUN_ROOT, "^Partial");
	uint32_t id = HPCRUN_FIRST_FRAME;
	vec_each (node, &thread->nodes) {
		const struct frame *frame = profile_frame(file->query->profile, node->frame);
		put_node(file, id++, node->parent, file->module_of.at[frame->image],
			 frame->address);
	}
}

static void put_metrics(struct file *file)
{
	// Raw integers, shown with percentages.
	static const uint8_t flags[16] = {[0] = 1, [2] = 1, [6] = 1, [7] = 1};
	static const uint8_t sampling_statistics[20];
	const struct query *query = file->query;
	autostrings string_vec names = {0};
	export_event_names(query, false, &names);
	put(file, names.count, 4);
	for (size_t i = 0; i < names.count; i++) {
		const struct series *series = query_shown(query, i);
		const char *about = profile_string(query->profile, series->metric.description);
		autofree char *description = format_text("%s (%s)", *about ? about : series->name,
							 export_unit(series, "events"));
		put_text(file, names.at[i]);
		put_text(file, description);
		bytes_put(file->bytes, flags, sizeof(flags));
		put(file, 1, 8);    // the period, which weights include
		put_text(file, ""); // a formula
		put_text(file, ""); // a format
		bytes_put(file->bytes, sampling_statistics, sizeof(sampling_statistics));
	}
}

static void put_kinds(struct file *file)
{
	static const char *const kinds[] = {"SUMMARY",	 "NODE",       "RANK",	    "THREAD",
					    "GPUDEVICE", "GPUCONTEXT", "GPUSTREAM", "CORE"};
	put(file, ARRAY_SIZE(kinds), 2);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		put(file, i, 2);
		put_text(file, kinds[i]);
	}
}

static void put_identifier(struct file *file, uint16_t kind, uint32_t number)
{
	put(file, kind, 2);
	put(file, number, 8);
	put(file, kind == ID_HOST ? 0 : number, 8);
}

static void put_values(struct file *file)
{
	const struct hpcrun_thread *thread = file->thread;
	size_t width = file->query->shown.count;
	put(file, thread->rank ? 3 : 2, 2);
	put_identifier(file, ID_HOST, thread->host_id);
	if (thread->rank)
		put_identifier(file, ID_RANK, thread->rank - 1);
	put_identifier(file, ID_THREAD, thread->number);

	autovec VEC(uint64_t) firsts = {0};
	uint64_t count = 0;
	vec_each (block, &thread->weights) {
		vec_push(&firsts, count);
		for (size_t i = 0; i < width; i++)
			count += block->weights[i] > 0;
	}
	put(file, count, 8);
	put(file, firsts.count, 4);
	vec_each (block, &thread->weights)
		for (size_t i = 0; i < width; i++)
			if (block->weights[i]) {
				put(file, block->weights[i], 8);
				put(file, i, 2);
			}
	for (size_t i = 0; i < firsts.count; i++) {
		put_id(file, thread->weights.at[i].node);
		put(file, firsts.at[i], 8);
	}
	put(file, END_OF_BLOCKS, 4);
	put(file, count, 8);
}

static void find_modules(struct file *file)
{
	const struct profile *profile = file->query->profile;
	vec_extend(&file->module_of, profile_count(profile, TABLE_IMAGE));
	vec_each (node, &file->thread->nodes) {
		uint32_t image = profile_frame(profile, node->frame)->image;
		if (file->module_of.at[image])
			continue;
		vec_push(&file->modules, image);
		file->module_of.at[image] = file->modules.count;
	}
}

struct error *hpcrun_encode(const struct query *query, const struct hpcrun_thread *thread,
			    byte_vec *ret)
{
	static void (*const sections[])(struct file *) = {put_header,  put_modules, put_tree,
							  put_metrics, put_kinds,   put_values};
	cleanup(file_deinit) struct file file = {query, thread, .bytes = ret};
	find_modules(&file);
	if (file.modules.count > MOST_MODULES ||
	    thread->nodes.count >= END_OF_BLOCKS / 2 - HPCRUN_FIRST_FRAME)
		return error_new(
			"process %u has more images or contexts than the format can number; select fewer samples",
			thread->pid);
	autovec VEC(uint64_t) bounds = {0};
	ret->count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		vec_push(&bounds, ret->count);
		sections[i](&file);
		vec_push(&bounds, ret->count);
		vec_extend(ret, roundup(ret->count, SECTION_ALIGNMENT));
	}
	vec_push(&bounds, ret->count);
	vec_each (bound, &bounds)
		put(&file, *bound, 8);
	bytes_put(ret, "HPCRUNsm", 8);
	return NULL;
}
