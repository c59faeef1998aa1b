// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Says which image a thread is parsing, for a crash handler. elfutils is not proof against every
 * malformed file; a daemon that knows the culprit can start afresh and leave that file alone.
 */
#pragma once

#include "libop/image/image.h"

// What identifies the image's file across a restart. Never 0.
uint64_t guard_key(const struct image *image);
// Returns the key before, for guard_leave.
uint64_t guard_enter(const struct image *image);
void guard_leave(const uint64_t *before);
// The key that the calling thread is within, or 0. Safe in a signal handler.
uint64_t guard_current(void);

// Guards the rest of the scope.
#define GUARD(image)                                        \
	cleanup(guard_leave) const uint64_t guard_before_ = \
		guard_enter(image) // NOLINT(clang-analyzer-deadcode.DeadStores)
