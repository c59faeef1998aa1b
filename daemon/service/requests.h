// SPDX-License-Identifier: GPL-2.0-or-later
/* What the daemon does for each request and signal. */
#pragma once

#include "daemon/service/control.h"
#include "daemon/service/service.h"

// Blocks the signals that the daemon answers to, and returns a descriptor that reads them.
int requests_take_signals(void);
// Runs until the daemon is told to end. A client that told it so is left to see it hang up.
void requests_serve(struct service *service, struct control *control, int signals);
