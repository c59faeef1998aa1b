// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Kinds of core. A hybrid CPU has a PMU for each, with events of its own, so an event has an
 * encoding for each kind, and may work on only some. It is then kept for those, and the user is
 * told which CPUs it does not see. Sampling and counting follow this one rule.
 */
#pragma once

#include "libop/event/event.h"

bool encoding_serves(const struct encoding *encoding, uint32_t cpu);

// Completes an encoding and opens it once. Returns 0 or an errno.
typedef int encoding_trial(const struct machine *machine, const struct event *event,
			   struct encoding *encoding);

// Drops the encodings that fail, and returns 0. If all do, it keeps them and returns an errno.
int cores_try_event(const struct machine *machine, struct event *event, encoding_trial *trial);
// Adds a note for each kind of core that the event leaves out, unless its name says which it is
// for.
void cores_note_missing(const struct machine *machine, const struct event *event,
			string_vec *notes);
