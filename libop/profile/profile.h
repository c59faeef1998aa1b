// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The profile model: tables of interned rows that refer to each other by 32-bit id, and entries
 * that refer to them. Id 0 means none in every table, and a row only refers to earlier rows of
 * its own table. Rows have no padding.
 *
 * A node of the calling-context tree is a frame under a parent node. An entry is a node, labels,
 * and amounts; its shape lists the metrics that it counts in. Entries are never all in memory:
 * they stream to and from a session.
 */
#pragma once

#include "libibs/memory_access.h"
#include "libop/base/intern.h"
#include "libop/image/image.h"

enum table_id { // stored in sessions
	TABLE_STRING,
	TABLE_IMAGE,
	TABLE_FRAME,
	TABLE_NODE,
	TABLE_TASK,
	TABLE_METRIC,
	TABLE_SHAPE,
	TABLE_FACT,
	TABLE_OBJECT,
	TABLE_FUNCTION,
	TABLE_LOCATION,
	TABLE_NAMING,
	TABLE_ENTRY,
	TABLES,
};

struct image_row {
	uint64_t size, mtime_ns; // of a file without a build ID; with one, `size` is its author
	uint32_t path, build_id; // strings
	uint32_t kind;		 // enum image_kind
	uint32_t problem;	 // string: why the file could not be read
};

enum frame_kind {
	FRAME_CODE,
	FRAME_DATA,	// a place in a variable, which is named as if that were a function
	FRAME_VARIABLE, // the whole of one
	FRAME_FUNCTION, // the whole of one, with all that was inlined in it
};

struct frame {
	uint64_t address;
	uint32_t image;
	uint32_t kind;
};

struct node {
	uint32_t parent, frame;
};

enum object_kind { OBJECT_HEAP = 1, OBJECT_STATIC, OBJECT_STACK, OBJECT_FILE, OBJECT_KINDS };

// What an address of data lay in.
struct object {
	uint32_t kind;
	uint32_t node;	// heap: the context of its allocation
	uint32_t frame; // static: the address; stack: the code of the frame that owns it, if known
	uint32_t name;	// file: its path
	uint32_t tid;	// stack
};

struct task {
	uint32_t pid, tid;
	uint32_t process_name, thread_name, cgroup; // strings
	uint32_t application;			    // image
	uint32_t rank;				    // in a parallel job, plus 1; otherwise 0
	uint32_t host;				    // string; of a rank
};

enum metric_flag {
	METRIC_PRIMARY = 1 << 0,   // was asked for, and so is shown unless another is
	METRIC_COUNTER = 1 << 1,   // about the recording, and not about the program
	METRIC_USER_ONLY = 1 << 2, // does not see the kernel
	METRIC_KERNEL_ONLY = 1 << 3,
	METRIC_NANOSECONDS = 1 << 4, // the unit of its weights; otherwise events
	METRIC_UNAVAILABLE = 1 << 5, // cannot be measured there, so it has no value and not 0
	METRIC_AUXILIARY = 1 << 6,   // is no event, but is worked out from the samples of some
	METRIC_UNSAMPLED = 1 << 7,   // is measured whole, and its entries are no samples
	METRIC_HIDDEN = 1 << 8,	     // only marks the entries of a view
	METRIC_FILTERED = 1 << 9,    // the hardware dropped some kinds of sample unseen
	METRIC_BYTES = 1 << 10,	     // the unit of its weights
	// Some costs are stored twice, in different detail; entries with these are not for such
	// views.
	METRIC_NOT_FLAT = 1 << 11,
	METRIC_NOT_TOP_DOWN = 1 << 12,
	METRIC_NOT_BOTTOM_UP = 1 << 13,
};

struct metric {
	uint64_t count; // events for each sample; 0 if sampled by frequency
	uint64_t unit_mask;
	uint32_t name, description; // strings
	uint32_t frequency_hz;
	uint32_t flags;
};

// The names of the counters.
#define COUNTER_SAMPLES "samples"
#define COUNTER_LOST "lost"
#define COUNTER_THROTTLED "throttled"
#define COUNTER_MALFORMED "malformed"
#define COUNTER_GUESSED "frame-pointer-stacks"
#define COUNTER_SKIDDED "skidded"
#define COUNTER_INVALID "invalid-address"
#define COUNTER_PAUSED "paused-ms"  // for which nothing was recorded, since it could not be stored
#define COUNTER_UNSTORED "unstored" // samples that came meanwhile, unless sampling was stopped
#define COUNTER_LATE_CPU "late-cpu-ms" // at most, in which CPUs were on line and had no events yet
#define COUNTER_FOLDED "folded-instructions"

// Stands for all that a call cost, where the contexts under it were too many to keep.
#define FOLDED_LABEL "[folded]"
#define METRIC_INSTRUCTIONS "instructions"

// Those of wasted accesses. The first two are hidden.
#define METRIC_WASTE "waste"
#define METRIC_FRAME_SLOT "frame-slot"
#define METRIC_LOADED "loaded-bytes"
#define METRIC_REDUNDANT "redundant-bytes"
#define METRIC_APPROXIMATE "approximate-bytes"
#define METRIC_SPATIAL "spatial-bytes"
#define METRIC_STORED "stored-bytes"
#define METRIC_SILENT "silent-bytes"
#define METRIC_NEARLY_SILENT "approximately-silent-bytes"
#define METRIC_DEAD "dead-bytes"
// Hidden too: the watches of a sampled run that came to a verdict on a load, silent or dead store.
extern const char *const verdict_names[3];

/*
 * Those of reuse are "reuse-KIND" and "CACHE-misses". The address of a histogram's entry is its
 * bin, in the unified ones its distance, or else one of the two below.
 */
#define METRIC_REUSE "reuse"
#define REUSE_FIRST_USES (UINT64_C(1) << 32)
#define REUSE_NEW_TO_PROCESS (REUSE_FIRST_USES + 1)

enum reuse_kind {
	REUSE_INSTRUCTION,
	REUSE_LINE,
	REUSE_PAGE,
	REUSE_HUGE_PAGE,
	REUSE_DATA,
	REUSE_UNIFIED,
	REUSE_UNIFIED_DATA,
	REUSE_KINDS
};
enum cache { CACHE_L1I, CACHE_L2, CACHE_L3, CACHE_ITLB, CACHES };
enum { REUSE_BINS = 32 };

extern const char *const reuse_names[REUSE_KINDS], *const cache_names[CACHES];

// Bin k has the distances from 2^(k-1) to below 2^k.
static inline unsigned reuse_bin(uint32_t distance)
{
	return 63 - __builtin_clzll(2 * (uint64_t)distance + 1);
}

// The auxiliary metrics of samples that describe a memory access.
#define METRIC_ACCESSES "memory-accesses"
#define METRIC_LATENCY "memory-latency"

// Those of the heap.
#define METRIC_HEAP "heap"
#define METRIC_ALLOCATED "allocated-bytes"
#define METRIC_LIVE "live-bytes"

// Those of scheduling.
#define METRIC_SCHEDULING "scheduling"
#define METRIC_OFF_CPU "off-cpu"
#define METRIC_ASLEEP "off-cpu-sleep"
#define METRIC_PREEMPTED "off-cpu-preempted"
#define METRIC_RUN_TIME "on-cpu"
#define METRIC_SCHEDULED "scheduled-instructions"
#define METRIC_SLEEPS "voluntary-switches"
#define METRIC_PREEMPTIONS "preemptions"
#define METRIC_MIGRATIONS "thread-migrations"
#define METRIC_TASK_TO_TASK "task-to-task"
#define METRIC_TASK_TO_IDLE "task-to-idle"
#define METRIC_IDLE_TO_TASK "idle-to-task"

// A list of metrics.
struct shape {
	uint32_t rest; // shape
	uint32_t metric;
	uint32_t slot; // 0 if each sample counts once; otherwise it counts values[slot - 1] times
};

// Something to know about a recording. A key may have several values.
struct fact {
	uint32_t key, value; // strings
};

#define FACT_NOTE "note" // a sentence that every report passes on
#define FACT_SILENT \
	"silent" // an event that gave no samples though there was CPU time; a note says why
#define FACT_COMMAND "command"
#define FACT_HOST "host"
#define FACT_RANK "rank"     // that has a part: its number, a space and its host
#define FACT_RANKS "ranks"   // how many the job had
#define FACT_SOURCE "source" // see libop/attribute/source_facts.h
#define FACT_KERNEL "kernel"
#define FACT_CPU "cpu"
#define FACT_MHZ "mhz"
#define FACT_CORES "cores"
#define FACT_STACK_COPY "stack-copy"
#define FACT_MEMORY "memory"		   // it was recorded with --memory
#define FACT_MEMORY_SOURCE "memory-source" // "timer" or "exact", unless the hardware gave accesses
#define FACT_EXACT "exact"		   // everything was counted
#define FACT_TOLERANCE "tolerance"	   // in percent
#define FACT_BURSTS "bursts"
#define FACT_WASTE_SOURCE "waste-source" // "timer" or "instructions", if waste was sampled
#define FACT_MERGE "merge"	 // "images" or "kernel": what reports do not divide by application
#define FACT_SEPARATE "separate" // "thread" or "cpu": how reports divide by default

struct function {
	uint64_t start; // 0 for an inlined function
	uint64_t size;	// of a variable
	uint32_t image;
	uint32_t name; // string, mangled; 0 for all the unnamed code of an image
	uint32_t file, line;
	uint32_t inlined, unused;
};

// A place in a function. If that is inlined, `caller` is the place of the call.
struct location {
	uint32_t caller, function;
	uint32_t file, line; // in a variable, `file` is the path to a field
};

struct naming {
	uint32_t frame, location;
};

enum { ENTRY_VALUES = 4, LATENCY_SLOT = 3 };

struct entry {
	uint64_t time_us; // since 1970
	uint64_t count;	  // samples
	uint64_t weight;  // the sum of their periods
	uint32_t node, task, shape;
	uint32_t cpu; // its number plus 1; 0 if unknown
	uint32_t values[ENTRY_VALUES];
	uint64_t address;	    // of the data, for a memory access; 0 if unknown
	union memory_traits access; // its latency is in LATENCY_SLOT
	uint32_t object;
	uint32_t earlier; // node: the first of a pair of contexts
	uint32_t scope;	  // frame: the branch of the loop that carries a pair
};

typedef VEC(struct entry) entry_vec;

struct profile {
	struct strtab strings;
	struct intern tables[TABLES]; // none for strings and entries
	id_vec frame_locations;	      // by frame; set by profile_index
};

void profile_init(struct profile *profile);
void profile_deinit(struct profile *profile);
// Gives every frame a location, in an unnamed function if nothing has named it.
void profile_index(struct profile *profile);

static inline uint32_t profile_add(struct profile *profile, enum table_id table, const void *row)
{
	return intern_add(&profile->tables[table], row);
}

static inline uint32_t profile_count(const struct profile *profile, enum table_id table)
{
	return table == TABLE_STRING ? profile->strings.strings.count
				     : profile->tables[table].count;
}

static inline const char *profile_string(const struct profile *profile, uint32_t id)
{
	return strtab_get(&profile->strings, id);
}

#define PROFILE_ACCESSOR(name, type, table)                                            \
	static inline const struct type *profile_##name(const struct profile *profile, \
							uint32_t id)                   \
	{                                                                              \
		return (const struct type *)profile->tables[table].rows + id;          \
	}

PROFILE_ACCESSOR(image, image_row, TABLE_IMAGE)
PROFILE_ACCESSOR(frame, frame, TABLE_FRAME)
PROFILE_ACCESSOR(node, node, TABLE_NODE)
PROFILE_ACCESSOR(task, task, TABLE_TASK)
PROFILE_ACCESSOR(metric, metric, TABLE_METRIC)
PROFILE_ACCESSOR(shape, shape, TABLE_SHAPE)
PROFILE_ACCESSOR(object, object, TABLE_OBJECT)
PROFILE_ACCESSOR(function, function, TABLE_FUNCTION)
PROFILE_ACCESSOR(location, location, TABLE_LOCATION)

void profile_add_fact(struct profile *profile, const char *key, const char *value);
// The next value of a key, or NULL. *position starts at 0.
const char *profile_next_fact(const struct profile *profile, const char *key, uint32_t *position);
// The first value of a key, or NULL.
const char *profile_fact(const struct profile *profile, const char *key);

// The innermost location of a frame, which may be in an inlined function.
static inline uint32_t profile_frame_location(const struct profile *profile, uint32_t frame)
{
	return profile->frame_locations.at[frame];
}

// A location for the frame's line, which all copies of that line share.
uint32_t profile_frame_line(struct profile *profile, uint32_t frame);
// The function whose machine code holds the frame.
uint32_t profile_frame_function(const struct profile *profile, uint32_t frame);
