// SPDX-License-Identifier: GPL-2.0-or-later
/* One thread's measurement file for HPCToolkit, in version 04.00. */
#pragma once

#include "libop/base/bytes.h"
#include "libop/report/query.h"

// The nodes that every file begins with.
enum { HPCRUN_ROOT = 1, HPCRUN_WHOLE, HPCRUN_PARTIAL, HPCRUN_FIRST_FRAME };

struct hpcrun_thread {
	const char *program; // its path
	uint32_t host_id, pid;
	uint32_t rank; // plus 1; 0 outside a parallel job
	uint32_t number;
	bool is_main;
	// From id HPCRUN_FIRST_FRAME, parents first. Frame 0 joins the contexts of a pair.
	VEC(struct node) nodes;
	VEC(struct hpcrun_weights {
		uint32_t node;		 // each at most once
		const uint64_t *weights; // by event that is shown
	}) weights;
};

// Replaces the bytes with those of the file.
struct error *hpcrun_encode(const struct query *query, const struct hpcrun_thread *thread,
			    byte_vec *ret);
