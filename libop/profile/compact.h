// SPDX-License-Identifier: GPL-2.0-or-later
/* Rewrites a part that is no longer written to, smaller, and with every total as it was. */
#pragma once

#include "libop/profile/part.h"

/*
 * Times are rounded down to `resolution_us`, and entries that then differ only in their amounts
 * are joined. The file is replaced in one step. One that is damaged is left alone, with an error;
 * one whose writer was killed gets an end, and a note that says so.
 */
struct error *part_compact(int directory, const char *name, const struct ownership *ownership,
			   uint64_t resolution_us);
