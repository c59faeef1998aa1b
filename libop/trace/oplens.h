// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * liboplens: write your own analysis of every instruction and access of a program, live or from a
 * saved trace, and read sessions. See library.md in the manual.
 *
 * A function that returns `char *` returns NULL on success, and otherwise a message to free().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

// Traces.

struct oplens_trace;
struct oplens_stream;

// What a live trace is to hold, beyond instructions and their contexts.
enum oplens_want {
	OPLENS_ADDRESSES = 1,
	OPLENS_LOADED_VALUES = 2,
	OPLENS_STORED_VALUES = 4, // and the values that they replace
	OPLENS_OBJECTS = 8,
};

// A drmemtrace file or directory.
char *oplens_open(const char *path, struct oplens_trace **ret);
// A command, as for execvp, which starts when the trace is read.
char *oplens_open_command(char *const *arguments, unsigned wants, struct oplens_trace **ret);
// Has the counts of every context, and your metrics, become the current session in a directory.
char *oplens_record_to(struct oplens_trace *trace, const char *directory);
/*
 * Calls `read` for each stream, in parallel on threads of the library: a stream is one file, or one
 * process of a command. It lasts until `read` returns, and what is left of it is read then.
 */
typedef void oplens_reader(struct oplens_stream *stream, void *argument);
char *oplens_read(struct oplens_trace *trace, oplens_reader *read, void *argument);
// Of the command, as a shell would give it.
int oplens_exit_status(const struct oplens_trace *trace);
void oplens_close(struct oplens_trace *trace);

// Records.

typedef uint32_t oplens_context; // an instruction under its callers; 0 is none
typedef uint32_t oplens_object;	 // 0 is none. Both are stable within their stream.

// Below 256 these are drmemtrace's numbers, and others of those pass through, such as prefetches.
enum oplens_type {
	OPLENS_LOAD = 0,
	OPLENS_STORE = 1,
	OPLENS_INSTRUCTION = 10,
	OPLENS_JUMP = 11,
	OPLENS_INDIRECT_JUMP = 12,
	OPLENS_BRANCH = 13,
	OPLENS_CALL = 14,
	OPLENS_INDIRECT_CALL = 15,
	OPLENS_RETURN = 16,
	OPLENS_CODE_FLUSH = 18,
	OPLENS_DATA_FLUSH = 20,
	OPLENS_THREAD_EXIT = 23,
	OPLENS_MARKER = 28,
	OPLENS_REPEAT = 29, // a further round of a REP instruction, which is not fetched again
	OPLENS_SYSENTER = 31,
	OPLENS_TAKEN = 48,
	OPLENS_NOT_TAKEN = 49,
	// Only steps have the rest.
	OPLENS_CONTINUED = 256, // no instruction: more accesses of the one before
	OPLENS_RUNS,
	OPLENS_KERNEL_READ,
	OPLENS_KERNEL_WRITE,
	OPLENS_UNMAP,
};

// The kinds of marker that oplens itself writes or acts on.
enum oplens_marker {
	OPLENS_MARK_SIGNAL = 0,
	OPLENS_MARK_SIGNAL_END = 1,
	OPLENS_MARK_TIME = 2, // in microseconds since 1601
	OPLENS_MARK_CPU = 3,
	OPLENS_MARK_FILE_TYPE = 9,
	OPLENS_MARK_LINE_SIZE = 10,
	OPLENS_MARK_VERSION = 12,
	OPLENS_MARK_RSEQ_ABORT = 13,
	OPLENS_MARK_PAGE_SIZE = 18,
	OPLENS_MARK_CHUNK_SIZE = 20,
	OPLENS_MARK_CHUNK_END = 21,
	OPLENS_MARK_ORDINAL = 22,
	OPLENS_MARK_SYSTEM_CALL = 25,
	OPLENS_MARK_MAY_BLOCK = 26,
	OPLENS_MARK_KERNEL = 27,
	OPLENS_MARK_KERNEL_END = 28,
	OPLENS_MARK_BRANCH_TARGET = 29,
	OPLENS_MARK_DIRECT_SWITCH = 31,
	OPLENS_MARK_IDLE = 33,
	OPLENS_MARK_SWITCH = 34,
	OPLENS_MARK_SWITCH_END = 35,
};

struct oplens_record {
	enum oplens_type type;
	oplens_context context;
	uint64_t address; // of an instruction or of data; a marker's value
	uint64_t size;	  // in bytes; a marker's kind
	uint64_t pc;
	const uint8_t *bytes; // an instruction's encoding or an access's value, or NULL
};

static inline bool oplens_is_fetch(enum oplens_type type)
{
	return (type >= OPLENS_INSTRUCTION && type <= OPLENS_RETURN) || type == OPLENS_SYSENTER ||
	       type == OPLENS_TAKEN || type == OPLENS_NOT_TAKEN;
}

// The next record, which lasts until the next call; or NULL.
const struct oplens_record *oplens_next(struct oplens_stream *stream);
// Passes over that many instructions. The latest time and CPU markers then come again.
void oplens_skip(struct oplens_stream *stream, uint64_t instructions);

// The answer is -1 where there is none, and 0 for a header that is absent.
enum oplens_query {
	OPLENS_RECORD_ORDINAL, // from 1, skipped ones included and synthetic ones not
	OPLENS_INSTRUCTION_ORDINAL,
	OPLENS_INPUT_RECORD_ORDINAL, // the same two within the present thread
	OPLENS_INPUT_INSTRUCTION_ORDINAL,
	OPLENS_FIRST_TIME,
	OPLENS_LAST_TIME,
	OPLENS_VERSION,
	OPLENS_FILE_TYPE,
	OPLENS_LINE_SIZE,
	OPLENS_PAGE_SIZE,
	OPLENS_CHUNK_SIZE,
	OPLENS_IS_SYNTHETIC,
	OPLENS_IS_KERNEL,
	OPLENS_IS_BY_CORE,
	OPLENS_SHARD, // a thread, or in a trace by core a core
	OPLENS_CPU,
	OPLENS_WORKLOAD,
	OPLENS_INPUT,
	OPLENS_PID,
	OPLENS_TID,
	// Of the schedule as it was recorded, in drmemtrace's order.
	OPLENS_INPUT_TO_INPUT,
	OPLENS_INPUT_TO_IDLE,
	OPLENS_IDLE_TO_INPUT,
	OPLENS_SWITCHES_IN_VAIN,
	OPLENS_QUANTUM_EXPIRIES,
	OPLENS_DIRECT_SWITCH_REQUESTS,
	OPLENS_DIRECT_SWITCHES,
	OPLENS_MIGRATIONS,
	OPLENS_STEALS,
	OPLENS_REBALANCES,
	OPLENS_OUTPUT_LIMITS,
	// Of a file, as far as it has been decoded, which is ahead of the present record.
	OPLENS_STORED_RECORDS,
	OPLENS_ENCODINGS,
	OPLENS_QUERIES,
};

int64_t oplens_query(const struct oplens_stream *stream, enum oplens_query query);
// The file's name, or the process's.
const char *oplens_name(const struct oplens_stream *stream);

// Steps are the fast way through a stream. Use either them or records.

struct oplens_instruction {
	uint64_t address;
	const uint8_t *bytes; // or NULL
	uint16_t type, length;
};

#define OPLENS_ABSENT UINT32_MAX

enum oplens_element { OPLENS_BITS, OPLENS_FLOAT, OPLENS_DOUBLE, OPLENS_LONG_DOUBLE };

struct oplens_access {
	uint32_t address_at, value_at, old_at; // offsets in a run's data, or OPLENS_ABSENT
	uint16_t size;
	uint8_t instruction, type;
	uint8_t element;
	bool is_implied;    // by a transfer of control, or the saving of all registers
	bool is_frame_slot; // a push, a pop, or at a fixed distance from the stack or frame pointer
	bool is_masked;	    // it is made only if its address is not 0
};

// Instructions that run one after another. A block lasts as long as its stream.
struct oplens_block {
	uint32_t id; // dense
	uint16_t instruction_count, access_count;
	const struct oplens_instruction *instructions;
	const struct oplens_access *accesses;
};

struct oplens_run {
	const struct oplens_block *block;
	const uint8_t *data;
	oplens_context context; // of its first instruction; those of the others follow in order
};

// Runs of one thread, during which no data object changes; or else one record.
struct oplens_step {
	struct oplens_record record; // has the type OPLENS_RUNS if there are runs
	const struct oplens_run *runs;
	size_t count;
};

const struct oplens_step *oplens_next_step(struct oplens_stream *stream);

static inline uint64_t oplens_address(const struct oplens_run *run,
				      const struct oplens_access *access)
{
	uint64_t address = 0;
	if (access->address_at != OPLENS_ABSENT)
		memcpy(&address, run->data + access->address_at, sizeof(address));
	return address;
}

struct oplens_touch {
	uint64_t address;
	const struct oplens_access *access;
	const uint8_t *data; // of its run
	oplens_context context;
	uint32_t run; // its position in the step
};

// The accesses of the present step in one array, if the trace has addresses.
const struct oplens_touch *oplens_touches(struct oplens_stream *stream, size_t *count);

// Contexts and data objects.

// The texts last as long as the trace or session, and are NULL where they are not known.
struct oplens_frame {
	oplens_context context;
	uint64_t address, image_address;
	const char *image, *function, *file, *disassembly;
	unsigned line;
	bool inlined;
};

// Fills in up to `room` frames, innermost first, and returns how many there are in all.
size_t oplens_expand(struct oplens_stream *stream, oplens_context context,
		     struct oplens_frame *frames, size_t room);
// The context of the call that it is under. Contexts with the same one differ only in their leaf.
oplens_context oplens_caller(struct oplens_stream *stream, oplens_context context);
// One instruction can have several handles under one caller; these two see through that.
bool oplens_same_context(struct oplens_stream *stream, oplens_context a, oplens_context b);
bool oplens_same_callers(struct oplens_stream *stream, oplens_context a, oplens_context b);
// Whatever their callers.
bool oplens_same_line(struct oplens_stream *stream, oplens_context a, oplens_context b);

enum oplens_kind { OPLENS_UNKNOWN, OPLENS_HEAP, OPLENS_STATIC, OPLENS_STACK, OPLENS_FILE };

struct oplens_object_info {
	enum oplens_kind kind;
	oplens_context allocation; // all blocks from one context are one object
	const char *name;	   // of a variable or file, or NULL
};

// The object at an address now. It needs OPLENS_OBJECTS.
oplens_object oplens_object_at(struct oplens_stream *stream, uint64_t address);
enum oplens_kind oplens_object_kind(const struct oplens_stream *stream, oplens_object object);
struct oplens_object_info oplens_describe(struct oplens_stream *stream, oplens_object object);

// Metrics of your own, which opreport shows by default and as event:NAME.

typedef uint32_t oplens_metric;

oplens_metric oplens_new_metric(struct oplens_trace *trace, const char *name,
				const char *description);
// The object may be 0, and so may the earlier context of a pair.
void oplens_add(struct oplens_stream *stream, oplens_metric metric, oplens_context context,
		oplens_context earlier, oplens_object object, uint64_t amount);

// Sessions, however they were recorded.

struct oplens_session;

struct oplens_cost {
	const char *process;
	const struct oplens_frame *frames; // innermost first
	size_t frame_count;
	uint64_t samples, weight;
};

// `specification` is as for opreport, and ends with NULL; or is NULL.
char *oplens_session_open(const char *directory, const char *const *specification,
			  struct oplens_session **ret);
// The names of the metrics that the specification selects, from 0; then NULL.
const char *oplens_session_metric(const struct oplens_session *session, size_t index);
// The next context that has a cost in a metric, or NULL. *position starts at 0.
const struct oplens_cost *oplens_session_next(struct oplens_session *session, size_t metric,
					      size_t *position);
void oplens_session_close(struct oplens_session *session);

#ifdef __cplusplus
}
#endif
