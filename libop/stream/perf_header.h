// SPDX-License-Identifier: GPL-2.0-or-later
/* What a perf.data file says about its events and its machine. */
#pragma once

#include "libop/base/error.h"
#include "libop/base/map.h"
#include "libop/stream/record.h"

enum { PERF_EVENT_LIMIT = 4096 };

struct perf_event {
	struct stream_event stream; // first, so that either leads to the other
	char *name;		    // NULL if the file has none
};

struct perf_pmu {
	uint32_t type;
	char *name;
};

struct perf_header {
	VEC(struct perf_event *) events;
	struct map by_id;
	VEC(struct perf_pmu) pmus;
	char *host, *kernel, *architecture, *cpu_name, *cpuid; // each may be NULL
	string_vec build_ids;				       // a path, then its id
	uint64_t realtime_offset_ns;			       // 0 if unknown
	bool is_directory;
};

void perf_header_deinit(struct perf_header *header);
// Adds the event of an attr, of whatever size, with a list of 64-bit ids.
struct error *perf_header_add_event(struct perf_header *header, struct cursor attr,
				    struct cursor ids);
// Each returns false if the bytes are malformed. Unknown features are passed over.
bool perf_header_add_feature(struct perf_header *header, uint64_t feature, struct cursor body);
bool perf_header_add_build_ids(struct perf_header *header, struct cursor records);
bool perf_header_update_event(struct perf_header *header, struct cursor body);
// The event of a kernel's record, or NULL.
const struct stream_event *perf_header_event(const struct perf_header *header,
					     const uint8_t *record);
// The name of the PMU of that type, or "".
const char *perf_header_pmu(const struct perf_header *header, uint32_t type);
