// SPDX-License-Identifier: GPL-2.0-or-later
#include <inttypes.h>

#include "libop/arch/arch.h"
#include "libop/trace/drmemtrace.h"

enum {
	MOST_ACCESSES = 1024,
	HEADER_MARKERS = 16,
	BYTES_FOR_RECORD = 96, // the most that one turns into, beside the addresses of a block
};

struct encoding {
	uint8_t size, bytes[ARCH_LONGEST_INSTRUCTION];
};

struct dr_decoder {
	const char *path;
	struct oplens_stream *stream;
	byte_vec out;
	uint64_t position; // of the next record
	struct error *failure;

	// The block that is being put together.
	uint64_t hash, next_address;
	uint32_t instruction_count, access_count;
	bool is_closed; // to further instructions
	struct oplens_instruction instructions[WIRE_MOST_INSTRUCTIONS];
	struct oplens_access accesses[MOST_ACCESSES];
	uint64_t addresses[MOST_ACCESSES];
	struct map blocks; // by hash, to their numbers plus 1

	struct map encoding_at; // an address, to a position plus 1
	VEC(struct encoding) encodings;
	struct encoding pending;
	uint64_t generation; // changes when code does
	uint64_t pc;
	bool is_foreign; // its code is another architecture's

	uint32_t tid, pid;
	struct map pid_of;
	VEC(struct dr_record) early_markers; // those ahead of the first thread
	bool has_thread, has_ended, has_aborted_sequence;
	unsigned hidden_stamps; // markers to come that only repeat the last time and CPU
};

struct dr_decoder *dr_decoder_create(const char *path)
{
	struct dr_decoder *decoder = xcalloc(1, sizeof(*decoder));
	decoder->path = path;
	return decoder;
}

void dr_decoder_destroy(struct dr_decoder *decoder)
{
	vec_free(&decoder->out);
	map_free(&decoder->blocks);
	map_free(&decoder->encoding_at);
	map_free(&decoder->pid_of);
	vec_free(&decoder->encodings);
	vec_free(&decoder->early_markers);
	free(decoder);
}

static void fail(struct dr_decoder *decoder, const char *cause)
{
	if (!decoder->failure)
		decoder->failure = error_new("%s is damaged at record %" PRIu64 ": %s",
					     decoder->path, decoder->position, cause);
}

static inline void put(struct dr_decoder *decoder, const void *data, size_t size)
{
	memcpy(decoder->out.at + decoder->out.count, data, size);
	decoder->out.count += size;
}

static void put_control(struct dr_decoder *decoder, enum wire_kind kind, uint64_t first,
			uint64_t second, uint64_t third)
{
	put(decoder, &(struct wire_control){WIRE_CONTROL + kind, 3, 0},
	    sizeof(struct wire_control));
	put(decoder, (uint64_t[]){first, second, third}, 3 * sizeof(uint64_t));
}

static inline bool needs_sp(enum oplens_type type)
{
	return type >= OPLENS_INDIRECT_JUMP && type <= OPLENS_RETURN && type != OPLENS_BRANCH;
}

static __attribute__((noinline)) uint32_t define_block(struct dr_decoder *decoder, uint32_t size)
{
	struct oplens_stream *stream = decoder->stream;
	uint8_t code[WIRE_MOST_INSTRUCTIONS * ARCH_LONGEST_INSTRUCTION], *at = code;
	bool known = !decoder->is_foreign;
	for (size_t i = 0; known && i < decoder->instruction_count; i++) {
		struct oplens_instruction *instruction = &decoder->instructions[i];
		uint64_t index = map_get(&decoder->encoding_at, instruction->address);
		known = index && decoder->encodings.at[index - 1].size == instruction->length;
		if (known)
			at = mempcpy(at, decoder->encodings.at[index - 1].bytes,
				     instruction->length);
	}
	for (size_t i = 0; i < decoder->instruction_count; i++)
		decoder->instructions[i].bytes = known ? code + (decoder->instructions[i].address -
								 decoder->instructions->address)
						       : NULL;
	for (uint32_t i = 0; i < decoder->access_count; i++) {
		struct oplens_access *access = &decoder->accesses[i];
		access->address_at = i * sizeof(uint64_t);
		access->value_at = access->old_at = OPLENS_ABSENT;
	}
	struct oplens_block form = {0, decoder->instruction_count, decoder->access_count,
				    decoder->instructions, decoder->accesses};
	vec_push(&stream->blocks.by_wire_number,
		 blocks_add(&stream->blocks, &stream->code, &form, size));
	map_put(&decoder->blocks, decoder->hash, stream->blocks.by_wire_number.count);
	return stream->blocks.by_wire_number.count;
}

// A call stores, and a return loads, at the stack pointer.
static inline uint64_t last_sp(const struct dr_decoder *decoder, enum oplens_type type)
{
	const struct oplens_access *access = &decoder->accesses[MAX(decoder->access_count, 1) - 1];
	if (!decoder->access_count || type == OPLENS_INDIRECT_JUMP || decoder->is_foreign ||
	    access->instruction + 1U != decoder->instruction_count ||
	    access->type != (type != OPLENS_RETURN))
		return 0;
	return decoder->addresses[decoder->access_count - 1] + (type == OPLENS_RETURN ? 8 : 0);
}

static inline void end_block(struct dr_decoder *decoder)
{
	if (!decoder->instruction_count)
		return;
	if (!decoder->has_thread)
		fail(decoder, "an instruction comes before any thread");
	enum oplens_type type = decoder->instructions[decoder->instruction_count - 1].type;
	uint32_t size = decoder->access_count * sizeof(uint64_t);
	decoder->hash += decoder->generation;
	uint32_t number = map_get(&decoder->blocks, decoder->hash),
		 whole = size + (needs_sp(type) ? sizeof(uint64_t) : 0);
	if (!number)
		number = define_block(decoder, whole);
	put(decoder, &(uint64_t){map_key(whole, number - 1)}, WIRE_RUN_HEAD);
	// Most blocks have few accesses, and a copy of a fixed size takes no branch.
	if (size <= 64)
		memcpy(decoder->out.at + decoder->out.count, decoder->addresses, 64);
	else
		memcpy(decoder->out.at + decoder->out.count, decoder->addresses, size);
	decoder->out.count += size;
	if (needs_sp(type))
		put(decoder, &(uint64_t){last_sp(decoder, type)}, sizeof(uint64_t));
	decoder->instruction_count = decoder->access_count = 0;
}

static inline void mix(struct dr_decoder *decoder, uint64_t value)
{
	__uint128_t product = (__uint128_t)(decoder->hash ^ value) * 0x9e3779b97f4a7c15;
	decoder->hash = (uint64_t)product ^ (uint64_t)(product >> 64);
}

static __attribute__((noinline)) void keep_encoding(struct dr_decoder *decoder, uint64_t address)
{
	uint64_t index = map_get(&decoder->encoding_at, address);
	if (!index) {
		vec_push(&decoder->encodings, decoder->pending);
		map_put(&decoder->encoding_at, address, decoder->encodings.count);
	} else if (memcmp(&decoder->encodings.at[index - 1], &decoder->pending,
			  sizeof(decoder->pending)) != 0) {
		decoder->encodings.at[index - 1] = decoder->pending;
		decoder->generation++;
	}
	decoder->pending = (struct encoding){0};
	decoder->stream->answers[OPLENS_ENCODINGS]++;
}

static inline void add_instruction(struct dr_decoder *decoder, enum oplens_type type,
				   uint64_t address, uint8_t length)
{
	if (decoder->is_closed || address != decoder->next_address || !oplens_is_fetch(type) ||
	    decoder->instruction_count == WIRE_MOST_INSTRUCTIONS)
		end_block(decoder);
	if (__builtin_expect(decoder->pending.size, 0))
		keep_encoding(decoder, address);
	if (!decoder->instruction_count) {
		decoder->hash = 0x243f6a8885a308d3;
		mix(decoder, address);
	}
	mix(decoder, map_key(type, length));
	decoder->instructions[decoder->instruction_count++] =
		(struct oplens_instruction){address, NULL, type, length};
	decoder->pc = address;
	decoder->next_address = address + length;
	decoder->is_closed = type != OPLENS_INSTRUCTION || decoder->next_address < address;
}

static inline void add_access(struct dr_decoder *decoder, struct dr_record record)
{
	if (__builtin_expect(!decoder->instruction_count || decoder->access_count == MOST_ACCESSES,
			     0))
		add_instruction(decoder, OPLENS_CONTINUED, decoder->pc, 0);
	mix(decoder, map_key(record.type | 0x10000, record.size));
	struct oplens_access *access = &decoder->accesses[decoder->access_count];
	access->size = record.size;
	access->instruction = decoder->instruction_count - 1;
	access->type = record.type;
	decoder->addresses[decoder->access_count++] = record.value;
}

static void take_marker(struct dr_decoder *decoder, uint16_t kind, uint64_t value)
{
	if (kind == OPLENS_MARK_BRANCH_TARGET || kind == OPLENS_MARK_ORDINAL)
		return;
	if ((kind == OPLENS_MARK_TIME || kind == OPLENS_MARK_CPU) && decoder->hidden_stamps) {
		decoder->hidden_stamps = kind == OPLENS_MARK_TIME ? decoder->hidden_stamps - 1 : 0;
		return;
	}
	decoder->hidden_stamps = kind == OPLENS_MARK_CHUNK_END ? 2 : 0;
	if (kind == OPLENS_MARK_FILE_TYPE)
		decoder->is_foreign = value & ARCH_FOREIGN_TRACE_TYPES;
	if (!decoder->has_thread) {
		vec_push(&decoder->early_markers, {OPLENS_MARKER, kind, value});
		if (decoder->early_markers.count > HEADER_MARKERS)
			fail(decoder, "its header names no thread");
		return;
	}
	end_block(decoder);
	put_control(decoder, WIRE_MARKER, kind, value, 0);
	// An aborted restartable sequence is marked as a signal, from which nothing returns.
	if ((kind == OPLENS_MARK_SIGNAL && !decoder->has_aborted_sequence) ||
	    kind == OPLENS_MARK_KERNEL || kind == OPLENS_MARK_SWITCH)
		put_control(decoder, WIRE_SIGNAL, kind == OPLENS_MARK_SIGNAL ? value : 0, 0, 0);
	else if (kind == OPLENS_MARK_SIGNAL_END || kind == OPLENS_MARK_KERNEL_END ||
		 kind == OPLENS_MARK_SWITCH_END)
		put_control(decoder, WIRE_SIGNAL_END, 0, 0, 0);
	decoder->has_aborted_sequence = kind == OPLENS_MARK_RSEQ_ABORT;
}

static void switch_thread(struct dr_decoder *decoder)
{
	end_block(decoder);
	put_control(decoder, WIRE_THREAD, decoder->tid, decoder->tid, decoder->pid);
	decoder->has_thread = true;
	vec_each (marker, &decoder->early_markers)
		put_control(decoder, WIRE_MARKER, marker->size, marker->value, 0);
	decoder->early_markers.count = 0;
}

static __attribute__((noinline)) void take_rare(struct dr_decoder *decoder, struct dr_record record)
{
	decoder->has_ended = record.type == DR_FOOTER || record.type == OPLENS_THREAD_EXIT ||
			     (decoder->has_ended && record.type == OPLENS_MARKER);
	switch (record.type) {
	case OPLENS_MARKER:
		return take_marker(decoder, record.size, record.value);
	case DR_ENCODING:
		if (record.size > 8 ||
		    decoder->pending.size + record.size > ARCH_LONGEST_INSTRUCTION) {
			if (!decoder->is_foreign)
				fail(decoder, "an encoding is too long");
			return;
		}
		memcpy(decoder->pending.bytes + decoder->pending.size, &(uint64_t){record.value},
		       record.size);
		decoder->pending.size += record.size;
		return;
	case DR_BUNDLE:
		for (size_t i = 0; i < MIN(record.size, 8); i++)
			add_instruction(decoder, OPLENS_INSTRUCTION, decoder->next_address,
					record.value >> 8 * i);
		return;
	case DR_MAYBE_FETCHED:
		return add_instruction(
			decoder, record.value == decoder->pc ? OPLENS_REPEAT : OPLENS_INSTRUCTION,
			record.value, record.size);
	case DR_THREAD:
		decoder->tid = record.value;
		if (map_get(&decoder->pid_of, decoder->tid))
			decoder->pid = map_get(&decoder->pid_of, decoder->tid) - 1;
		if (decoder->has_thread)
			switch_thread(decoder);
		return;
	case DR_PROCESS:
		decoder->pid = record.value;
		map_put(&decoder->pid_of, decoder->tid, decoder->pid + UINT64_C(1));
		return switch_thread(decoder);
	case OPLENS_THREAD_EXIT:
		end_block(decoder);
		if (decoder->has_thread && (uint32_t)record.value != decoder->tid)
			take_rare(decoder, (struct dr_record){DR_THREAD, 4, record.value});
		decoder->has_ended = true;
		return put_control(decoder, WIRE_THREAD_EXIT, 0, 0, 0);
	case DR_HEADER:
		if (record.value > DR_VERSION && !decoder->failure)
			decoder->failure =
				error_new("%s is of version %" PRIu64
					  " of the trace format, and this oplens reads up to %d",
					  decoder->path, record.value, DR_VERSION);
		return;
	default:
		if (record.type >= DR_TYPES)
			fail(decoder, "its type is unknown");
	}
}

struct error *dr_decode(struct dr_decoder *decoder, struct oplens_stream *stream,
			const struct dr_record *records, size_t count, struct cursor *ret)
{
	// Loads, stores, prefetches and flushes; and instructions.
	const uint64_t accesses = 0x3ff | 1 << OPLENS_CODE_FLUSH | 1 << OPLENS_DATA_FLUSH |
				  1 << 27 | UINT64_C(0x7fff) << 32,
		       instructions = 0x7f << OPLENS_INSTRUCTION | 1 << OPLENS_REPEAT |
				      UINT64_C(1) << OPLENS_SYSENTER | UINT64_C(3) << OPLENS_TAKEN;
	decoder->stream = stream;
	vec_reserve(&decoder->out,
		    (count + HEADER_MARKERS + 2) * BYTES_FOR_RECORD + sizeof(decoder->addresses));
	decoder->out.count = 0;

	uint64_t first = decoder->position;
	for (size_t i = 0; i < count; i++) {
		struct dr_record record = records[i];
		uint64_t bit = record.type < 64 ? UINT64_C(1) << record.type : 0;
		if (bit & instructions) {
			// In a filtered trace, one without a size only gives the accesses their
			// place.
			add_instruction(decoder, record.size ? record.type : OPLENS_CONTINUED,
					record.value, record.size);
		} else if (bit & accesses) {
			add_access(decoder, record);
		} else {
			decoder->position = first + i + 1;
			take_rare(decoder, record);
			continue;
		}
		decoder->has_ended = false;
	}
	decoder->position = first + count;
	stream->answers[OPLENS_STORED_RECORDS] = (int64_t)decoder->position;
	if (!count && !decoder->has_ended && !decoder->failure)
		decoder->failure = error_new("%s is cut short after %" PRIu64
					     " records: it has no footer. Copy or record it again",
					     decoder->path, decoder->position);
	*ret = cursor_over(decoder->out.at, decoder->out.count);
	return take(decoder->failure);
}
