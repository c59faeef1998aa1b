// SPDX-License-Identifier: GPL-2.0-or-later
/* Durations, sizes and times of day, as people type them. */
#pragma once

#include "libop/base/error.h"

// "90s", "10m", "1.5h", "7d", "2w" or "10 minutes".
struct error *parse_duration(const char *text, uint64_t *ret_us);
// "500M", "2GiB" and the like, in powers of 1024; or bytes.
struct error *parse_size(const char *text, uint64_t *ret);
/*
 * "2031-05-04 03:12:30" in local time, with or without the seconds, the time or the date;
 * "@SECONDS" since 1970; or a duration before now. A time without a date is the last such.
 */
struct error *parse_moment(const char *text, uint64_t now_us, uint64_t *ret_us);
char *format_moment(uint64_t time_us);
