// SPDX-License-Identifier: GPL-2.0-or-later
/* A live recording, from the kernel's rings to a session. One thread drives it. */
#pragma once

#include "daemon/agent/host/feed.h"
#include "daemon/rings/drain.h"
#include "daemon/rings/late_cpus.h"
#include "daemon/rings/multiplexing.h"
#include "daemon/rings/silence.h"

struct collector_options {
	struct target target;
	string_vec events;     // lists of specifications; none for the default
	uint32_t frequency_hz; // 0 for the default
	bool memory;
	unsigned least_latency; // of the loads that are sampled for that; 0 for the default
	struct feed *feed;	// from the agent in the command; borrowed, or NULL
	const struct waste_options *waste; // to sample for, through the feed; or NULL
	bool off_cpu;
	bool paused;	    // until collector_resume
	const char *images; // record only these, separated by commas; NULL or empty for all
	const char *merge;  // a value of FACT_MERGE, or NULL
	const char *vmlinux;
	const char *command; // as it is to be shown
	bool separate_thread, separate_cpu;
	FILE *log; // gets details of the set-up, unless NULL
};

struct collector {
	struct machine machine;
	struct debug_search search;
	struct search_paths paths;
	event_vec events;
	string_vec notes; // what the user should be told
	struct counters counters;
	struct multiplexing multiplexing;
	struct silence silence;
	struct drain drain;
	struct late_cpus late_cpus;
	struct recorder *recorder;
	struct feed *feed;
	order queue;
	struct map chosen; // for each thread, CPU and event, the one id whose samples count
	struct map forks;  // by thread: how many tasks it has started since one first ended
	struct map
		anchors; // by thread: the descriptors of two events that it alone has, each plus 1
	struct error *no_room; // why the recorder is paused, or NULL
	bool saw_exit;
	bool sampling;
	uint64_t started_ns, flush_ns; // when the next write is due
};

// Checks the events and the right to sample. Nothing is written or started.
struct error *collector_create(const struct collector_options *options, struct collector **ret);
void collector_destroy(struct collector *collector);
// Whether its samples show more than the user's own code.
bool collector_sees_kernel(const struct collector *collector);
// Opens the events and maps their rings, which root does before it is confined.
struct error *collector_open(struct collector *collector, const struct collector_options *options);
// Starts to sample; a command, from its exec. Borrows the session.
struct error *collector_start(struct collector *collector, const struct collector_options *options,
			      struct session *session);

// Call once the run has really begun: it replaces the logs of the last one.
struct error *collector_open_logs(struct collector *collector);

// Call collector_step when this descriptor is readable, or after this many milliseconds.
int collector_fd(const struct collector *collector);
int collector_timeout_ms(const struct collector *collector);
struct error *collector_step(struct collector *collector);
void collector_pause(struct collector *collector);
void collector_resume(struct collector *collector);
// Writes every sample so far. Their names follow, from the namer's thread.
struct error *collector_sync(struct collector *collector, bool end_part);
struct error *collector_end_part(struct collector *collector);
// Stops sampling and writes everything. It fails, after that, if the disk is full to the end.
struct error *collector_finish(struct collector *collector);
