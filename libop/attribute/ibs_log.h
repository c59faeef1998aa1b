// SPDX-License-Identifier: GPL-2.0-or-later
/* OProfile's two logs of IBS op samples, one line for each, beside the sessions. */
#pragma once

#include "libibs/ibs.h"
#include "libop/attribute/sink.h"

// The bits are those of the op events' unit mask.
enum { IBS_LOG_MEMORY = 0x02, IBS_LOG_BRANCHES = 0x04 };

struct ibs_log {
	const char *name;
	FILE *lines; // appends to the held bytes of the file; NULL unless the log is open
	struct spool file;
	uint64_t largest_flush; // bytes
};

// It does not move while a log is open.
struct ibs_logs {
	unsigned wanted;
	struct ibs_log memory, branches;
};

// Replaces the logs that are wanted and not open yet.
struct error *ibs_logs_open(struct ibs_logs *logs, const struct session *session);
void ibs_logs_close(struct ibs_logs *logs);
void ibs_logs_add(struct ibs_logs *logs, const struct profile *profile, const struct entry *entry,
		  const struct ibs_sample *sample);
// Puts back a log that was removed, as a part is. What cannot be written is held for the next call.
struct error *ibs_logs_flush(struct ibs_logs *logs, const struct session *session);
// Reserves room for the next flush. An error says why there is none.
struct error *ibs_logs_reserve(struct ibs_logs *logs, const struct session *session);
