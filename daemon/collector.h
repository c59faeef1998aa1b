// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A collector is one live recording. It joins the sampler, and the agent if there is one, to a
 * recorder; decides when to write; and pauses while the disk is full. One thread drives it.
 *
 * It is set up in three steps, so that root can give up its rights in between (doc/privilege.md):
 * collector_create checks, collector_open does all that takes privilege, and collector_start, which
 * starts threads and writes files, comes after the process is confined.
 */
#pragma once

#include "daemon/agent/host/feed.h"
#include "daemon/rings/sampler.h"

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

struct collector;

// Checks the events and the right to sample. Nothing is written or started.
struct error *collector_create(const struct collector_options *options, struct collector **ret);
void collector_destroy(struct collector *collector);
const event_vec *collector_events(const struct collector *collector);
// What the user should be told. The list only grows.
const string_vec *collector_notes(const struct collector *collector);
// Whether its samples show more than the user's own code.
bool collector_sees_kernel(const struct collector *collector);
// Opens the events and maps their rings, which root does before it is confined.
struct error *collector_open(struct collector *collector, const struct collector_options *options);
// Starts to sample; a command, from its exec. Borrows the session.
struct error *collector_start(struct collector *collector, const struct collector_options *options,
			      struct session *session);
// NULL unless it has started.
struct recorder *collector_recorder(const struct collector *collector);

// Call once the run has really begun: it replaces the logs of the last one.
struct error *collector_open_logs(struct collector *collector);

// Call collector_step when this descriptor is readable, or after this many milliseconds.
int collector_fd(const struct collector *collector);
int collector_timeout_ms(const struct collector *collector);
struct error *collector_step(struct collector *collector);
// It changes at each step that writes.
uint64_t collector_next_write_ns(const struct collector *collector);
bool collector_is_sampling(const struct collector *collector);
void collector_pause(struct collector *collector);
void collector_resume(struct collector *collector);
// Writes every sample so far. Their names follow, from the symbolizer's thread.
struct error *collector_sync(struct collector *collector, bool end_part);
// Stops sampling and writes everything. It fails, after that, if the disk is full to the end.
struct error *collector_finish(struct collector *collector);
