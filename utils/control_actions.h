// SPDX-License-Identifier: GPL-2.0-or-later
/* opcontrol's actions, with the lines that OProfile's printed. */
#pragma once

#include "daemon/service/settings.h"

struct error *action_start(const struct settings *settings, bool sample, bool verbose);
struct error *action_stop(bool shut_down, bool quiet);
struct error *action_dump(void);
// Saves the session under that name, or erases it if that is NULL.
struct error *action_renew(const struct settings *settings, const char *name);
struct error *action_status(const struct settings *settings);
struct error *action_list_events(void);
