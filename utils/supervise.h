// SPDX-License-Identifier: GPL-2.0-or-later
/* Runs a recording until its command ends or the user stops it. */
#pragma once

#include "daemon/collector.h"
#include "daemon/workload.h"

// Blocks the signals that end a recording, and returns a descriptor that reads them.
int supervise_take_signals(void);
// `workload` has no pid if there is no command. After a failure the command may still be running.
struct error *supervise(struct collector *collector, struct workload *workload, int signals);
