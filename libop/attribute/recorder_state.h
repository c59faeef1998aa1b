// SPDX-License-Identifier: GPL-2.0-or-later
/* The inside of the recorder, for its own two files. */
#pragma once

#include "libop/attribute/ibs_unit.h"
#include "libop/attribute/objects.h"
#include "libop/attribute/recorder.h"

struct recorded_event {
	uint32_t metric, shape;
	bool shown, decoded;
	struct ibs_unit *ibs; // NULL for any other event
};

struct recorder {
	struct sink sink;
	struct tasks tasks;
	struct context_builder contexts;
	VEC(struct recorded_event) events; // by the index of a stream_event
	struct schedule *schedule;	   // owned; NULL unless scheduling is recorded
	struct objects *objects;	   // owned; NULL unless some event has addresses
	string_vec only_images; // if any, samples count only in these programs and libraries
	struct ibs_logs logs;
	struct scaling scaling;
	struct watches watches;
	struct heap_source heap_source; // zeroed if there is none
	struct map access_shapes;	// a shape, to the same with the metrics of a memory access
	uint64_t time_ns;		// of the latest record
	uint64_t paused_ns; // the time up to which a pause has been counted; 0 if there is none
	uint64_t counts[COUNTERS], counts_written[COUNTERS];
	uint32_t counter_shapes[COUNTERS];
	uint64_t lost_in_rings, lost_by_records; // as far as they are counted; as LOST records say
	VEC(size_t) nameless; // unwritten entries of processes whose program is not mapped yet
};
