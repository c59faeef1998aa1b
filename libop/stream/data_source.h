// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The memory access that perf's data-source word describes. The kernel fills that in for PEBS, and
 * for IBS too. Where its versions or its two drivers disagree, the event says which is meant.
 */
#pragma once

#include "libibs/memory_access.h"
#include "libop/stream/record.h"

// Its traits are 0 unless the sample is a load or a store.
struct memory_access data_source_access(const struct record *record);
