// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Turns the samples of one IBS unit into shapes: each counts in every derived event that it fits.
 *
 * Some derived events hold only if the sample's physical address is valid. Kernels from 6.14 hide
 * that address from the unprivileged, and at first cleared its valid bit too. Until commit
 * b0a09142622a they went by the rights of the interrupted task, so that even root's recording may
 * lack the bit in some processes and have it in others. A unit watches for that, and then marks
 * those events as unavailable.
 */
#pragma once

#include "libibs/ibs.h"
#include "libop/attribute/sink.h"
#include "libop/base/map.h"
#include "libop/stream/record.h"

struct ibs_unit {
	struct sink *sink;
	bool fetch;
	struct ibs_cpu cpu;
	struct ibs_set asked; // shown by default
	struct metric metric; // what all its metrics share
	bool declared;
	uint32_t metrics[IBS_EVENTS];
	struct intern shapes;	 // struct ibs_set to a shape
	struct map cleared_runs; // by process: its latest samples in a row that lack the bit
	bool any_valid, any_cleared, is_hidden;
};

// The CPU's caps word gives way to that of the first sample.
struct ibs_unit *ibs_unit_create(struct sink *sink, bool fetch, struct ibs_cpu cpu,
				 struct ibs_set asked, struct metric metric);
void ibs_unit_destroy(struct ibs_unit *unit);

enum ibs_outcome { IBS_TAKEN, IBS_DROPPED, IBS_MALFORMED };

enum ibs_outcome ibs_unit_translate(struct ibs_unit *unit, const struct record *record,
				    struct ibs_sample *ret, uint32_t *shape);
// Declares its metrics, and marks those that cannot be had. Call it before a write.
void ibs_unit_settle(struct ibs_unit *unit, bool last);
