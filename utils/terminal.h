// SPDX-License-Identifier: GPL-2.0-or-later
/* What a recording shows on a terminal: a status line while it runs, and a digest at the end. */
#pragma once

#include "libop/base/alloc.h"

struct status_line {
	size_t width; // of what is on the screen
	uint64_t drawn_ns;
};

/*
 * Whether a program has the terminal in a raw mode, as editors and prompts do, or is waiting for a
 * line from it. The descriptor must be nonblocking, or -1.
 */
bool terminal_is_in_use(int terminal);

// Redraws it, at most twice a second and only if stderr is a terminal that we are in front on.
void status_line_show(struct status_line *line, const char *format, ...) printf_like(2, 3);
void status_line_clear(struct status_line *line);

// If stderr is a terminal, prints the heaviest functions of a session and what to type next.
void terminal_digest(const char *directory);
