// SPDX-License-Identifier: GPL-2.0-or-later
/* An event as the user named it, and its encodings for perf_event_open. */
#pragma once

#include <linux/perf_event.h>

#include "libibs/ibs.h"
#include "libop/base/error.h"
#include "libop/event/machine.h"
#include "libop/stream/record.h"

enum { EVENT_LIMIT = 24, DEFAULT_FREQUENCY_HZ = 997 };
enum { PRECISE_OF_IBS = 2, PRECISE_HIGHEST = 3 }; // levels of precise_ip

// One attr. An event has several where kinds of core differ.
struct encoding {
	struct perf_event_attr attr;
	const char *core_pmu;	// one of the machine's core_pmus, or NULL if it is of another PMU
	id_vec cpus;		// where it can be opened; empty for everywhere
	uint64_t leader_config; // of an event that must lead its group, or 0
	enum moment moment;
	bool whole_cpu; // the kernel cannot open it for a task, so samples of others must be
			// dropped
};

enum pebs_kind { PEBS_NONE, PEBS_LOADS, PEBS_STORES };

struct event {
	char *name, *description;
	uint64_t count;	       // events for each sample; 0 to sample by frequency
	uint32_t frequency_hz; // 0 for the default
	uint64_t unit_mask, minimum_count;
	char *mask_name; // if the mask was given by name
	bool mask_given, modes_given;
	bool kernel, user;
	int precise;	      // precise_ip; above the highest, the most that the CPU takes
	double rate;	      // how often it may occur in a busy second
	bool nanoseconds;     // it is a clock
	bool in_kernel;	      // it only ever occurs there
	bool is_ceaseless;    // it is of the hardware, and every program that runs causes it
	bool may_be_clock;    // the CPU clock stands in for it on a machine without a PMU
	uint64_t usual_count; // or this rate, if the user gives neither; else DEFAULT_FREQUENCY_HZ
	uint32_t usual_frequency_hz;
	enum sample_unit unit;
	bool by_ibs;		// IBS samples it: it has a unit, or is cycles:p or the like on AMD
	enum pebs_kind pebs;	// the memory accesses that it samples, if any
	struct ibs_set derived; // those that were asked for
	bool by_derived_name;
	bool at_switch; // it only gives the stacks of waiting threads, and is no metric
	bool secondary; // it comes with another, and is shown only when asked for
	bool decoded;	// it stands in for hardware that samples memory accesses

	bool is_counted; // and not sampled
	bool filtered;	 // the hardware drops samples unseen
	VEC(struct encoding) encodings;
};

typedef VEC(struct event) event_vec;

void event_deinit(struct event *event);
void events_free(event_vec *events);
// The new encoding, for the CPUs of `pmu`, which may be NULL.
struct encoding *event_add_encoding(struct event *event, const struct machine *machine,
				    const char *pmu);

/*
 * Appends the events of a list such as "cycles,CPU_CLK_UNHALTED:100000:0:1:1,cpu/event=0xc0/u".
 * Without `counts`, specifications have no count field.
 */
struct error *events_parse(const struct machine *machine, const char *list, bool counts,
			   event_vec *events);
// Appends an event and takes it, unless there is an error. Those of one IBS unit become one.
struct error *events_add(event_vec *events, struct event *event);
// Appends the default: cycles, for which the clock may stand in.
void events_add_default(const struct machine *machine, event_vec *events);
