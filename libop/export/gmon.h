// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * gmon.out, for gprof: a histogram of one image's code, and the calls within that image. gprof
 * takes all names from the binary.
 */
#pragma once

#include "libop/report/originals.h"
#include "libop/report/query.h"

struct gmon_input {
	// Of one event, merged over applications. All their cells are in the image.
	const struct query *flat, *top_down;
	uint32_t image;
	const struct image *binary; // its file, if that was found
	double threshold;	    // percent; smaller functions are left out of the histogram
};

/*
 * Fills an empty vector. *ret_unit is the weight that gprof will show as 1. Returns why the
 * binary's symbols could not be read, as a phrase; or NULL.
 */
const char *gmon_encode(const struct gmon_input *input, byte_vec *ret, double *ret_unit);
