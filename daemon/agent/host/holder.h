// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The agent opens the memory that it shares with us as /proc/PID/fd/N, which takes the rights of
 * that process. For a command that runs as another user, an idle process of that user holds the
 * descriptor. The user can trace it, so it has called exec, and has nothing else of ours.
 */
#pragma once

#include <pwd.h>

#include "daemon/agent/host/feed.h"

// Starts one and makes it the feed's holder. It ends when the feed does. Call before threads start.
struct error *holder_start(struct feed *feed, const struct passwd *user);
