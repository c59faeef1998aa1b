// SPDX-License-Identifier: GPL-2.0-or-later
/* Which events a recording samples: those that were named, and those that its options imply. */
#pragma once

#include "daemon/collector.h"

// Fills in the collector's events, each ready to be opened, and its notes.
struct error *choose_events(struct collector *collector, const struct collector_options *options);
