// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/stream/record.h"

#include <sys/mman.h>

#include "libop/base/map.h"

enum { BRANCH_COUNTERS = 1 << 19 }; // PERF_SAMPLE_BRANCH_COUNTERS, which older headers lack

enum { CUT_ROOM = 8 }; // bytes that a stack copy keeps when it is cut

// The fields that end every record but a sample.
#define TRAILER (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | AFTER_TIME)
#define AFTER_TIME (PERF_SAMPLE_ID | AFTER_ID)
#define AFTER_ID (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

// PEBS puts its own registers in a sample if PERF_SAMPLE_REGS_INTR is asked for, on any kernel.
enum moment moment_of_event(const struct perf_event_attr *attr, bool amd)
{
	if (!attr->precise_ip || attr->type == PERF_TYPE_SOFTWARE ||
	    attr->type == PERF_TYPE_TRACEPOINT)
		return MOMENT_SAME;
	if (amd)
		return MOMENT_INTERRUPT;
	return attr->sample_type & PERF_SAMPLE_REGS_INTR ? MOMENT_AFTER : MOMENT_EITHER;
}

static size_t field_bytes(uint64_t fields)
{
	return (size_t)__builtin_popcountll(fields) * 8;
}

// A field that in a sample follows the fields `before`, and elsewhere precedes those `after`.
static uint64_t peek(const void *bytes, const struct perf_event_attr *attr, uint64_t before,
		     uint64_t after)
{
	struct perf_event_header header = record_header(bytes);
	size_t offset = sizeof(header) + field_bytes(attr->sample_type & before);
	if (header.type != PERF_RECORD_SAMPLE)
		offset = attr->sample_id_all
				 ? header.size - 8 - field_bytes(attr->sample_type & after)
				 : 0;
	if (offset < sizeof(header) || offset > header.size - 8U)
		return 0;
	return load_uint((const char *)bytes + offset, 8);
}

uint64_t record_id(const void *bytes, const struct perf_event_attr *attr)
{
	if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
		return peek(bytes, attr, 0, 0);
	uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
	return attr->sample_type & PERF_SAMPLE_ID ? peek(bytes, attr, before, AFTER_ID) : 0;
}

uint64_t record_time(const void *bytes, const struct perf_event_attr *attr)
{
	uint64_t before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
	return attr->sample_type & PERF_SAMPLE_TIME ? peek(bytes, attr, before, AFTER_TIME) : 0;
}

static inline uint64_t optional(struct cursor *cursor, uint64_t present)
{
	return present ? cursor_u64(cursor) : 0;
}

static void read_task(struct cursor *cursor, struct record *record)
{
	record->pid = cursor_u32(cursor);
	record->tid = cursor_u32(cursor);
}

static void skip_counts(struct cursor *cursor, uint64_t format)
{
	uint64_t count = format & PERF_FORMAT_GROUP ? cursor_u64(cursor) : 1;
	cursor_take(cursor,
		    field_bytes(format &
				(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)),
		    1);
	cursor_take(cursor, count, 8 + field_bytes(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST)));
}

static void skip_branches(struct cursor *cursor, uint64_t type)
{
	uint64_t count = cursor_u64(cursor);
	optional(cursor, type & PERF_SAMPLE_BRANCH_HW_INDEX);
	cursor_take(cursor, count, type & BRANCH_COUNTERS ? 32 : 24);
}

static const uint8_t *read_registers(struct cursor *cursor, uint64_t mask, uint64_t *abi)
{
	*abi = cursor_u64(cursor);
	if (*abi > PERF_SAMPLE_REGS_ABI_64) // followed by vector registers of unknown size
		cursor_fail(cursor);
	return *abi ? cursor_take(cursor, field_bytes(mask), 1) : NULL;
}

// The bytes that a sample has for its stack copy, of which `copy_size` are valid.
static uint64_t stack_room(const struct user_stack *stack)
{
	return load_uint(stack->copy - 8, 8);
}

static void parse_stack_copy(struct cursor *cursor, uint64_t room, uint64_t asked,
			     struct user_stack *stack)
{
	stack->copy = cursor_take(cursor, room, 1);
	stack->copy_size = cursor_u64(cursor);
	if (stack->copy_size > room)
		cursor_fail(cursor);
	// Only record_compact fills a room of one word where more was asked for.
	stack->copy_end = stack->copy_size < room	     ? COPY_SHORT
			  : room == CUT_ROOM && asked > room ? COPY_CUT
							     : COPY_FULL;
}

static void parse_sample(struct cursor *cursor, const struct perf_event_attr *attr,
			 struct record *record)
{
	uint64_t type = attr->sample_type, abi;
	struct sample *sample = &record->sample;
	sample->id = optional(cursor, type & PERF_SAMPLE_IDENTIFIER);
	sample->ip = optional(cursor, type & PERF_SAMPLE_IP);
	if (type & PERF_SAMPLE_TID)
		read_task(cursor, record);
	record->time_ns = optional(cursor, type & PERF_SAMPLE_TIME);
	sample->address = optional(cursor, type & PERF_SAMPLE_ADDR);
	optional(cursor, type & PERF_SAMPLE_ID);
	optional(cursor, type & PERF_SAMPLE_STREAM_ID);
	if (type & PERF_SAMPLE_CPU)
		record->cpu = (uint32_t)cursor_u64(cursor);
	sample->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(cursor)
			 : attr->freq		   ? 1
						   : attr->sample_period;
	if (type & PERF_SAMPLE_READ)
		skip_counts(cursor, attr->read_format);
	sample->chain_length = optional(cursor, type & PERF_SAMPLE_CALLCHAIN);
	sample->chain = cursor_take(cursor, sample->chain_length, 8);
	if (type & PERF_SAMPLE_RAW) {
		sample->raw_size = cursor_u32(cursor);
		sample->raw = cursor_take(cursor, sample->raw_size, 1);
	}
	if (type & PERF_SAMPLE_BRANCH_STACK)
		skip_branches(cursor, attr->branch_sample_type);
	if (type & PERF_SAMPLE_REGS_USER)
		sample->packed_registers =
			read_registers(cursor, attr->sample_regs_user, &sample->register_abi);
	uint64_t room = optional(cursor, type & PERF_SAMPLE_STACK_USER);
	if (room) {
		parse_stack_copy(cursor, room, attr->sample_stack_user, &sample->user);
	} else if ((type & PERF_SAMPLE_STACK_USER) && sample->register_abi) {
		/*
		 * A precise sample of user code has the kernel's stack pointer if its interrupt
		 * came there. perf_output_sample_ustack then writes a word that it has made no room
		 * for, which displaces all later fields.
		 */
		return;
	}
	sample->weight = optional(cursor, type & (PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT));
	if (type & PERF_SAMPLE_WEIGHT_STRUCT)
		sample->weight = (uint32_t)sample->weight;
	sample->data_source = optional(cursor, type & PERF_SAMPLE_DATA_SRC);
	optional(cursor, type & PERF_SAMPLE_TRANSACTION);
	if (type & PERF_SAMPLE_REGS_INTR)
		read_registers(cursor, attr->sample_regs_intr, &abi);
	sample->physical_address = optional(cursor, type & PERF_SAMPLE_PHYS_ADDR);
	sample->cgroup = optional(cursor, type & PERF_SAMPLE_CGROUP);
	cursor_take(cursor,
		    field_bytes(type & (PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE)),
		    1);
	cursor_take(cursor, optional(cursor, type & PERF_SAMPLE_AUX), 1);
}

// Reads the fields at the end, and leaves the cursor with the rest.
static void parse_trailer(struct cursor *cursor, uint64_t type, struct record *record)
{
	size_t size = field_bytes(type & TRAILER);
	if (size > cursor_left(cursor)) {
		cursor_fail(cursor);
		return;
	}
	cursor->end -= size;
	struct cursor trailer = cursor_over(cursor->end, size);
	if (type & PERF_SAMPLE_TID)
		read_task(&trailer, record);
	record->time_ns = optional(&trailer, type & PERF_SAMPLE_TIME);
	cursor_take(&trailer, field_bytes(type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)), 1);
	if (type & PERF_SAMPLE_CPU)
		record->cpu = cursor_u32(&trailer);
}

/*
 * The kernel also sets the flag in the record of an event that did not ask, if another event did.
 * The size's byte is then a device's major number. perf inject adds IDs that were not asked for.
 */
static bool has_build_id(struct cursor identity, const struct record *record)
{
	uint32_t size = cursor_u32(&identity) & 0xff;
	return (record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) &&
	       (record->event->attr.build_id || size == 16 || size == 20);
}

static void parse_mmap(struct cursor *cursor, struct record *record)
{
	read_task(cursor, record);
	record->mmap.start = cursor_u64(cursor);
	record->mmap.size = cursor_u64(cursor);
	record->mmap.offset = cursor_u64(cursor);
	record->mmap.executable = !(record->misc & PERF_RECORD_MISC_MMAP_DATA);
	if (record->type == PERF_RECORD_MMAP2) {
		struct cursor identity = cursor_split(cursor, 24);
		if (has_build_id(identity, record)) {
			size_t size = cursor_u32(&identity) & 0xff;
			record->mmap.build_id = cursor_take(&identity, size, 1);
			record->mmap.build_id_size = record->mmap.build_id ? size : 0;
		} else {
			uint32_t major = cursor_u32(&identity);
			record->mmap.device = map_key(major, cursor_u32(&identity));
			record->mmap.inode = cursor_u64(&identity);
			record->mmap.generation = cursor_u64(&identity);
		}
		cursor_u64(cursor); // protection and flags
	}
	record->mmap.path = cursor_string(cursor);
}

static void parse_body(struct cursor *cursor, struct record *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		parse_mmap(cursor, record);
		break;
	case PERF_RECORD_COMM:
		read_task(cursor, record);
		record->comm = cursor_string(cursor);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		record->pid = cursor_u32(cursor);
		record->parent.pid = cursor_u32(cursor);
		record->tid = cursor_u32(cursor);
		record->parent.tid = cursor_u32(cursor);
		break;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		optional(cursor, record->type == PERF_RECORD_LOST); // the id
		record->lost = cursor_u64(cursor);
		break;
	case PERF_RECORD_SWITCH_CPU_WIDE:
		record->other_tid = cursor_u64(cursor) >> 32;
		break;
	case PERF_RECORD_CGROUP:
		record->cgroup.id = cursor_u64(cursor);
		record->cgroup.path = cursor_string(cursor);
		break;
	default:
		break;
	}
}

static bool parse(const void *bytes, const struct stream_event *event, struct record *ret)
{
	struct perf_event_header header = record_header(bytes);
	memset(ret, 0, offsetof(struct record, sample.user.registers));
	// No file may pass for another source, whose records hold pointers.
	ret->type = header.type < RECORD_HEAP_CHANGES ? header.type : 0;
	ret->misc = header.misc;
	ret->event = event;
	ret->pid = ret->tid = UINT32_MAX;
	ret->cpu = CPU_UNKNOWN;
	struct cursor cursor = cursor_over(bytes, header.size);
	cursor_take(&cursor, sizeof(header), 1);
	if (header.type == PERF_RECORD_SAMPLE) {
		parse_sample(&cursor, &event->attr, ret);
	} else {
		parse_trailer(&cursor, event->attr.sample_id_all ? event->attr.sample_type : 0,
			      ret);
		parse_body(&cursor, ret);
	}
	return !cursor.failed;
}

bool record_parse(const void *bytes, const struct stream_event *event, struct record *ret)
{
	if (!parse(bytes, event, ret))
		return false;
	struct sample *sample = &ret->sample;
	if (ret->type == PERF_RECORD_SAMPLE && sample->register_abi && !event->foreign)
		sample->user.arch =
			arch_read_registers(sample->register_abi, event->attr.sample_regs_user,
					    sample->packed_registers, &sample->user.registers);
	return true;
}

size_t record_compact(void *to, const void *bytes, const struct stream_event *event, bool cuts)
{
	struct perf_event_header header = record_header(bytes);
	struct record record;
	const struct user_stack *user = &record.sample.user;
	if (header.type != PERF_RECORD_SAMPLE ||
	    !(event->attr.sample_type & PERF_SAMPLE_STACK_USER) || !parse(bytes, event, &record) ||
	    user->copy_end == COPY_NONE) {
		memcpy(to, bytes, header.size);
		return header.size;
	}
	// A word of slack remains where there was more, so that a full copy can still be told.
	uint64_t old_room = stack_room(user),
		 room = cuts && user->copy_size > CUT_ROOM
				? CUT_ROOM
				: MIN(old_room, roundup(user->copy_size, 8) + 8),
		 size = MIN(user->copy_size, room);
	size_t before = user->copy - (const uint8_t *)bytes,
	       after = header.size - before - old_room - 8;
	uint8_t *stack = (uint8_t *)to + before;
	memcpy(to, bytes, before + size);
	memcpy(stack - 8, &room, 8);
	memcpy(stack + room, &size, 8);
	memcpy(stack + room + 8, user->copy + old_room + 8, after);
	header.size -= old_room - room;
	memcpy(to, &header, sizeof(header));
	return header.size;
}
