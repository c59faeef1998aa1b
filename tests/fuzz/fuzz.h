// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The fuzz targets, one for each parser. A target runs in an empty directory of its own, and never
 * writes, signals, connects to or executes anything that its input names.
 */
#pragma once

#include "libop/profile/session.h"

void fuzz_agent(struct cursor input);
void fuzz_control(struct cursor input);
void fuzz_daemonrc(struct cursor input);
void fuzz_drmemtrace(struct cursor input);
void fuzz_events(struct cursor input);
void fuzz_expression(struct cursor input);
void fuzz_jit_map(struct cursor input);
void fuzz_perf_data(struct cursor input);
void fuzz_selection(struct cursor input);
void fuzz_session(struct cursor input);
void fuzz_tracer(struct cursor input);

#define FUZZ_OWNER ((struct ownership){.uid = -1, .gid = -1})

// Ends the run as a finding unless the condition holds.
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
void fuzz_fail(const char *file, int line, const char *condition) __attribute__((noreturn));

// Takes the error, which must say something. True if there is none.
bool fuzz_accepts(struct error *error);
// The rest of the input, with a NUL after it.
char *fuzz_text(struct cursor *input);
// Replaces a file with the rest of the input.
void fuzz_write(const char *path, struct cursor input);
// Removes a file or a tree, if it is there.
void fuzz_remove(const char *path);
// An empty session in the target's directory, which goes when it is closed.
struct session *fuzz_open_session(void);
// Requires that what has been written to a session reads back whole.
void fuzz_read_back(const struct session *session);
