// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The daemon: a system-wide collector that pauses, resumes, and keeps within its disk budget. Until
 * it closes, its thread never waits for the symbolizer, retention or the publisher. A request does
 * its own part at once, and whoever made it waits for a milestone.
 */
#pragma once

#include "daemon/collector.h"
#include "daemon/service/control.h"
#include "daemon/service/publisher.h"
#include "daemon/service/retention.h"
#include "daemon/service/settings.h"

struct service {
	const struct settings *settings;
	struct collector_options options;
	struct collector *collector;
	struct session *session;
	struct retention retention;
	struct publisher publisher;
	FILE *log;
	bool wanted;		   // the user wants it to sample
	char *obstacle;		   // why it does not all the same, or NULL
	uint64_t part_ns, kept_ns; // when it last began a part, and a round of retention
	uint64_t closed_bytes;	   // of the parts before the present one
	uint32_t measured_epoch;
	bool is_dumping;     // the names of a dump are not all written yet
	uint64_t dump_names; // they are, with this many of the symbolizer's submissions
	char *notice;	     // what last befell the session's files, or NULL
	bool is_notice_new;  // no client has been told of it
};

// The options of a collector for these settings, which they borrow from.
struct collector_options service_options(const struct settings *settings);

// Gives up root's rights, but for writing the daemon's own files.
struct error *service_confine(const struct settings *settings);
// Gets ready, confined and paused. Borrows the settings. On failure the caller still closes the
// service.
struct error *service_open(struct service *service, const struct settings *settings, bool verbose);
struct error *service_close(struct service *service);
void service_log(struct service *service, const char *format, ...) printf_like(2, 3);
// Call it as for collector_step, but after this many milliseconds. `is_awaited`: a milestone is.
int service_timeout_ms(const struct service *service, bool is_awaited);
void service_step(struct service *service);

// Fails, and stays wanting to, if something is in the way.
struct error *service_start(struct service *service);
struct error *service_stop(struct service *service);
// Writes every sample so far.
struct error *service_dump(struct service *service);
// Opens the log anew, and begins a new part.
struct error *service_reopen(struct service *service);
// Begins an empty session. The last is kept under that name, or erased if it is NULL.
struct error *service_renew(struct service *service, const char *name);
// Makes `obstacle` and `notice` true of this moment.
void service_review(struct service *service);

struct milestone service_milestone(const struct service *service);
// Also true after the deadline.
bool service_has_reached(const struct service *service, struct milestone milestone);
// Then: the error if something is not stored, or else in *ret what the client should know, or "".
struct error *service_outcome(struct service *service, struct milestone milestone, char **ret);
