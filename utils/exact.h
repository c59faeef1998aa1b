// SPDX-License-Identifier: GPL-2.0-or-later
/* operf's exact mode. */
#pragma once

#include <pwd.h>

#include "utils/analysis_options.h"

// Exit statuses for operf's own failures.
enum { EXIT_SET_UP = 1, EXIT_RECORDER = 2 };

struct exact_run {
	char *const *command;
	const char *directory;
	const struct passwd *user;
	bool append, separate_thread;
	const struct analysis_options *analyses;
};

// Returns operf's exit status.
int exact_record(const struct exact_run *run);
