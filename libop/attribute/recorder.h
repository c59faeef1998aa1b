// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The recorder turns records into the entries of a session, and is the only way in for a source.
 *
 * A source declares its events, and then passes its records (see libop/stream/record.h) to
 * recorder_take in order of time. The recorder follows processes and their mappings, unwinds
 * stacks, decodes IBS, finds data objects and accounts for waits, whichever source a record is
 * from. What a source knows beside its records, it tells through the calls below. One thread makes
 * all of them.
 */
#pragma once

#include "libop/attribute/heap_source.h"
#include "libop/attribute/ibs_log.h"
#include "libop/attribute/scaling.h"
#include "libop/attribute/schedule.h"
#include "libop/attribute/waste.h"
#include "libop/event/machine.h"

enum counter {
	COUNT_SAMPLES,
	COUNT_LOST,
	COUNT_THROTTLED,
	COUNT_MALFORMED,
	COUNT_GUESSED,
	COUNT_SKIDDED,
	COUNT_INVALID,
	COUNT_PAUSED_MS,
	COUNT_UNSTORED,
	COUNT_LATE_CPU_MS,
	COUNTERS
};

struct recorder_options {
	bool live; // the records come from this machine, now
	const struct debug_search *search;
	const struct search_paths *paths;
	const char *only_images; // samples count only in these, separated by commas; NULL for all
	uint64_t recorded_ns;	 // unless it is live: a real time that is after the recording's end
};

// An event as the recorder is told of it.
struct event_declaration {
	const char *name, *description;
	struct metric metric;
	enum sample_unit unit;
	struct ibs_cpu cpu;
	struct ibs_set asked;
	bool shown_if_sampled; // otherwise it is shown by default even without samples
	bool secondary;	       // it is shown only when asked for
	bool decoded;	       // the access that each sample waited for is to be worked out
	bool has_addresses;    // of data, in some of its samples
};

struct recorder;

// Borrows the session and what the options point to.
struct error *recorder_create(struct session *session, const struct recorder_options *options,
			      struct recorder **ret);
void recorder_destroy(struct recorder *recorder);

// Before the records.

// Declares the event with the next index.
void recorder_add_event(struct recorder *recorder, const struct event_declaration *event);
void recorder_add_fact(struct recorder *recorder, const char *key, const char *value);
void recorder_add_machine_facts(struct recorder *recorder, const struct machine *machine);
// Maps the running kernel. `vmlinux` may be NULL.
struct error *recorder_map_kernel(struct recorder *recorder, const char *vmlinux);
// For a recording: whether it was made on this host, and what makes its times real ones.
void recorder_set_origin(struct recorder *recorder, bool same_host, uint64_t realtime_offset_ns);
void recorder_add_build_id(struct recorder *recorder, const char *path, const char *build_id);
// Switch records will come; with `whole_cpus`, those between any two tasks.
void recorder_follow_switches(struct recorder *recorder, bool whole_cpus);
// Some event must have addresses.
void recorder_follow_heap(struct recorder *recorder, struct heap_source source);
// Observations will come from the heap source.
void recorder_follow_waste(struct recorder *recorder, const struct waste_options *options);
// Replaces those logs of the last run. `wanted` is a set of IBS_LOG_ bits.
struct error *recorder_open_logs(struct recorder *recorder, unsigned wanted);

// The records.

// Takes the next one, or NULL for one that is malformed; a record_fn.
void recorder_take(void *recorder, const struct record *record);
/*
 * A live source hands its records over in batches, each of which completes all that happened up to
 * some time in the past. It begins one only after that time.
 */
void recorder_begin_batch(struct recorder *recorder);
void recorder_end_batch(struct recorder *recorder, uint64_t complete_ns);
// The frames of the stack that came with the last record, if that had to be unwound.
const struct walk *recorder_last_walk(const struct recorder *recorder);

// What the records lack.

void recorder_lose(struct recorder *recorder, uint64_t records);
// The kernel tells of a loss only along with the next record; this is its count so far.
void recorder_settle_losses(struct recorder *recorder, uint64_t lost_in_rings);
// Mappings may have gone unseen, so each process is read from /proc again at its next sample.
void recorder_doubt_mappings(struct recorder *recorder);
// Counts the time for which CPUs were on line without events.
void recorder_miss_cpu_time(struct recorder *recorder, uint64_t ms);
bool recorder_knows_process(const struct recorder *recorder, uint32_t pid);
// Reads a live process's name and code from /proc.
void recorder_read_process(struct recorder *recorder, uint32_t pid);
// Reads its data mappings and the states of its threads; `cpus` is as for schedule_adopt.
void recorder_adopt_process(struct recorder *recorder, uint32_t pid, const id_vec *cpus,
			    uint64_t since_ns);
void recorder_read_cgroups(struct recorder *recorder);
// Takes what the events' times have gained up to now; see scaling_take_reading.
void recorder_take_times(struct recorder *recorder, const time_gain_vec *gains, bool is_last);
// Accounts for the running and waiting of threads up to the latest record.
void recorder_settle_waits(struct recorder *recorder, enum settling settling);
// Keeps a note in the session. The second also makes it news.
void recorder_note(struct recorder *recorder, const char *text);
void recorder_announce(struct recorder *recorder, const char *text);

// How it stands.

struct recorder_status {
	uint64_t time_ns, time_us; // of the latest record: as the source and as the session has it
	uint32_t epoch;		   // changes when a part ends
	bool is_paused;
};

struct recorder_status recorder_status(const struct recorder *recorder);
uint64_t recorder_count(const struct recorder *recorder, enum counter counter);
size_t recorder_unwritten_entries(const struct recorder *recorder);
// The size of the part that is being written, or 0.
uint64_t recorder_part_bytes(const struct recorder *recorder);
// One for each event.
const event_times_vec *recorder_event_times(const struct recorder *recorder);
// What the user should be told, since the last call. The caller frees it.
string_vec recorder_take_news(struct recorder *recorder);
// For waiting until names are written.
struct symbolizer *recorder_symbolizer(const struct recorder *recorder);
// Fails if the logs were asked of events that cannot fill them.
struct error *recorder_check_logs(const struct recorder *recorder);

// Writing.

// Writes what is new; names follow shortly. After a failure it may be called again.
struct error *recorder_flush(struct recorder *recorder);
// The same, but also during a pause, and while the session is being removed.
struct error *recorder_flush_now(struct recorder *recorder);
// The same, and ends the part, if there is one.
struct error *recorder_end_part(struct recorder *recorder);
// Reserves room for the next flush. An error says why there is none.
struct error *recorder_reserve(struct recorder *recorder);
/*
 * Begins or ends a pause for lack of room. What was taken in before is written. Meanwhile processes
 * are still followed, but samples are only counted, as is the time.
 */
struct error *recorder_set_paused(struct recorder *recorder, bool paused);
// Writes everything, names included, and ends the part.
struct error *recorder_finish(struct recorder *recorder);
// After recorder_end_part, in place of that: waits for the names, and finishes the session.
struct error *recorder_finish_session(struct recorder *recorder);
