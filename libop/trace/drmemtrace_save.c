// SPDX-License-Identifier: GPL-2.0-or-later
/* Each thread gets a gzip file, made of members so that none has to stay open. */
#include <errno.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <sys/stat.h>

#include "libop/base/file.h"
#include "libop/trace/drmemtrace.h"

enum { RECORDS_IN_MEMBER = 1 << 16 };

struct saved_thread {
	char *path;
	uint32_t tid;
	VEC(struct dr_record) records;
	// The place of a branch, or of its marker, that waits for the next instruction; plus 1.
	size_t open_branch;
	uint64_t fall_through;
	VEC(uint8_t) is_encoded; // by block
	struct map encodings;	 // an address, to a hash of what was written for it
};

struct saver {
	struct oplens_stream *stream;
	const char *directory;
	struct map threads; // by shard
	struct libdeflate_compressor *compressor;
	byte_vec packed;
	struct error *failure;
};

// What a program touches can give its secrets away, so the trace is private.
struct error *saver_prepare(const char *directory)
{
	autofree char *files = concat(directory, "/trace", NULL),
		      *lists = concat(directory, "/aux", NULL);
	autostrings string_vec names = {0};
	if (file_list(&names, "%s", files) && names.count)
		return error_new("%s holds a trace already; remove it, or name another directory",
				 directory);
	const char *const paths[] = {directory, files, lists};
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		if (mkdir(paths[i], 0700) < 0 && errno != EEXIST)
			return error_os(errno, "create %s", paths[i]);
	return NULL;
}

struct saver *saver_create(struct oplens_stream *stream, const char *directory)
{
	struct saver *saver = xmalloc(sizeof(*saver));
	*saver = (struct saver){.stream = stream,
				.directory = directory,
				.compressor = libdeflate_alloc_compressor(1)};
	return saver;
}

static void append(struct saver *saver, const char *path, const void *data, size_t size)
{
	if (saver->failure)
		return;
	FILE *file = fopen(path, "ae");
	bool written = file && fwrite(data, 1, size, file) == size;
	if (!file || fclose(file) != 0 || !written)
		saver->failure = error_os(errno, "write %s", path);
}

// Those from an open branch on have to wait.
static void write_records(struct saver *saver, struct saved_thread *thread)
{
	size_t count = thread->open_branch ? thread->open_branch - 1 : thread->records.count,
	       size = count * sizeof(*thread->records.at);
	vec_reserve(&saver->packed, libdeflate_gzip_compress_bound(saver->compressor, size));
	append(saver, thread->path, saver->packed.at,
	       libdeflate_gzip_compress(saver->compressor, thread->records.at, size,
					saver->packed.at, saver->packed.capacity));
	thread->records.count -= count;
	thread->open_branch -= thread->open_branch ? count : 0;
	memmove(thread->records.at, thread->records.at + count,
		thread->records.count * sizeof(*thread->records.at));
}

static inline void put(struct saved_thread *thread, uint16_t type, uint16_t size, uint64_t value)
{
	vec_push(&thread->records, {type, size, value});
}

static struct saved_thread *present_thread(struct saver *saver)
{
	struct oplens_stream *stream = saver->stream;
	struct saved_thread *thread = map_get_pointer(&saver->threads, stream->thread->shard);
	if (thread)
		return thread;
	thread = xcalloc(1, sizeof(*thread));
	thread->tid = stream->thread->task.tid;
	thread->path =
		format_text("%s/trace/drmemtrace.%s.%u.%04u.trace.gz", saver->directory,
			    stream->process.process_name, thread->tid, stream->source->number);
	put(thread, DR_HEADER, 0, DR_VERSION);
	put(thread, OPLENS_MARKER, OPLENS_MARK_VERSION, DR_VERSION);
	put(thread, OPLENS_MARKER, OPLENS_MARK_FILE_TYPE, oplens_query(stream, OPLENS_FILE_TYPE));
	put(thread, DR_THREAD, 4, thread->tid);
	put(thread, DR_PROCESS, 4, oplens_query(stream, OPLENS_PID));
	put(thread, OPLENS_MARKER, OPLENS_MARK_LINE_SIZE, oplens_query(stream, OPLENS_LINE_SIZE));
	put(thread, OPLENS_MARKER, OPLENS_MARK_PAGE_SIZE, oplens_query(stream, OPLENS_PAGE_SIZE));
	map_put_pointer(&saver->threads, stream->thread->shard, thread);
	return thread;
}

static inline void close_branch(struct saved_thread *thread, uint64_t target)
{
	if (!thread->open_branch)
		return;
	struct dr_record *record = &thread->records.at[thread->open_branch - 1];
	if (record->type == OPLENS_MARKER)
		record->value = target;
	else
		record->type = target == thread->fall_through ? OPLENS_NOT_TAKEN : OPLENS_TAKEN;
	thread->open_branch = 0;
}

static void put_encoding(struct saved_thread *thread, const struct oplens_instruction *instruction)
{
	uint64_t hash = hash_bytes(instruction->bytes, instruction->length) | 1;
	if (map_put(&thread->encodings, instruction->address, hash) == hash)
		return;
	for (size_t done = 0; done < instruction->length; done += 8) {
		size_t size = MIN(instruction->length - done, 8);
		put(thread, DR_ENCODING, size, load_uint(instruction->bytes + done, size));
	}
}

static void put_run(struct saved_thread *thread, const struct oplens_run *run)
{
	const struct oplens_block *block = run->block;
	close_branch(thread, block->instructions->address);
	if (block->id >= thread->is_encoded.count)
		vec_extend(&thread->is_encoded, block->id + 1);
	for (size_t i = 0, next = 0; i < block->instruction_count; i++) {
		const struct oplens_instruction *instruction = &block->instructions[i];
		enum oplens_type type = instruction->type;
		if (!thread->is_encoded.at[block->id] && oplens_is_fetch(type))
			put_encoding(thread, instruction);
		bool is_indirect = type == OPLENS_INDIRECT_JUMP || type == OPLENS_INDIRECT_CALL ||
				   type == OPLENS_RETURN;
		if (is_indirect || type == OPLENS_BRANCH) {
			thread->open_branch = thread->records.count + 1;
			thread->fall_through = instruction->address + instruction->length;
		}
		if (is_indirect)
			put(thread, OPLENS_MARKER, OPLENS_MARK_BRANCH_TARGET, 0);
		if (type != OPLENS_CONTINUED)
			put(thread, type, instruction->length, instruction->address);
		for (; next < block->access_count && block->accesses[next].instruction == i;
		     next++) {
			const struct oplens_access *access = &block->accesses[next];
			if (oplens_address(run, access) || !access->is_masked)
				put(thread, access->type, access->size,
				    oplens_address(run, access));
		}
	}
	thread->is_encoded.at[block->id] = true;
}

static void end_thread(struct saver *saver, struct saved_thread *thread)
{
	close_branch(thread, thread->fall_through);
	put(thread, OPLENS_THREAD_EXIT, 4, thread->tid);
	put(thread, DR_FOOTER, 0, 0);
	write_records(saver, thread);
	vec_free(&thread->records);
	vec_free(&thread->is_encoded);
	map_free(&thread->encodings);
	free(thread->path);
	free(thread);
}

void saver_take(struct saver *saver, const struct oplens_step *step)
{
	const struct oplens_record *record = &step->record;
	if (record->type > OPLENS_RUNS)
		return;
	struct saved_thread *thread = present_thread(saver);
	for (size_t i = 0; i < step->count; i++)
		put_run(thread, &step->runs[i]);
	if (record->type == OPLENS_MARKER) {
		if (record->size == OPLENS_MARK_SIGNAL)
			close_branch(thread, record->address);
		put(thread, OPLENS_MARKER, record->size, record->address);
	}
	if (record->type == OPLENS_THREAD_EXIT) {
		map_remove(&saver->threads, saver->stream->thread->shard);
		end_thread(saver, thread);
	} else if (thread->records.count >= RECORDS_IN_MEMBER) {
		write_records(saver, thread);
	}
}

static void write_modules(struct saver *saver)
{
	const struct code_map *code = &saver->stream->code;
	autostrings string_vec rows = {0};
	// A reader takes the first for the program.
	for (int is_program = 1; is_program >= 0; is_program--) {
		vec_each (mapping, &code->space) {
			const struct image *image = mapping->module->image;
			uint64_t offset = mapping->start - mapping->bias;
			vec_each (segment, &image->segments)
				if (mapping->start - mapping->bias + PAGE_BYTES > segment->address)
					offset = mapping->start - mapping->bias + segment->offset -
						 segment->address;
			if ((mapping->module == code->application) == is_program)
				strings_add(&rows,
					    "%3zu, %3zu, 0x%016" PRIx64 ", 0x%016" PRIx64
					    ", 0x%016x, %016" PRIx64 ", 0x%016x, %s\n",
					    rows.count, rows.count, mapping->start, mapping->end, 0,
					    offset, 0, image->path);
		}
	}
	autofree char *path = format_text("%s/aux/modules.%04u.log", saver->directory,
					  saver->stream->source->number),
		      *all = strings_join(&rows, "");
	autofree char *text = format_text(
		"Module Table: version 5, count %zu\nColumns: id, containing_id, start, end, entry, offset, preferred_base, path\n%s",
		rows.count, all);
	append(saver, path, text, strlen(text));
}

void saver_destroy(struct saver *saver)
{
	if (!saver)
		return;
	for (struct map_slot *slot = NULL; (slot = map_next(&saver->threads, slot));)
		end_thread(saver, slot->pointer);
	write_modules(saver);
	if (saver->failure)
		trace_fact(saver->stream->trace, FACT_NOTE, "The saved trace is not whole: %s.",
			   saver->failure->message);
	saver->stream->trace->is_saved_in_part |= saver->failure != NULL;
	error_free(saver->failure);
	libdeflate_free_compressor(saver->compressor);
	vec_free(&saver->packed);
	map_free(&saver->threads);
	free(saver);
}
