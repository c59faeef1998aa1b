// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Extends a count of whole CPUs to one that has come on line. If it was there before, its old
 * counters stay beside the new ones: they have stopped for good, but still hold their counts.
 */
#pragma once

#include "daemon/count/meters.h"

// Whether the count should cover that CPU.
bool meters_want_cpu(const struct meters *meters, uint32_t cpu);
// Starts to count there.
struct error *meters_add_cpu(struct meters *meters, uint32_t cpu);
