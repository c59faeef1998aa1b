// SPDX-License-Identifier: GPL-2.0-or-later
/* The daemon's settings, kept in daemonrc as KEY=value. The file is parsed, never executed. */
#pragma once

#include "libop/base/error.h"
#include "libop/base/vec.h"

enum setting {
	SET_SESSION_DIR,
	SET_SEPARATE_LIB,
	SET_SEPARATE_KERNEL,
	SET_SEPARATE_THREAD,
	SET_SEPARATE_CPU,
	SET_VMLINUX,
	SET_IMAGE_FILTER,
	SET_CALLGRAPH,
	SET_FREQUENCY,
	SET_MEMORY,
	SET_OFF_CPU,
	SET_KEEP,
	SET_DISK_BUDGET,
	SET_COMPACT_AFTER,
	SET_PPROF_EVERY,
	SET_PPROF_FILES,
	// These were for OProfile's kernel driver. They are kept, and do nothing.
	SET_BUF_SIZE,
	SET_BUF_WATERSHED,
	SET_CPU_BUF_SIZE,
	SET_NOTE_SIZE,
	SET_KERNEL_RANGE,
	SET_XENIMAGE,
	SET_XEN_RANGE,
	SET_ACTIVE_DOMAINS,
	SET_S390_BUFFER,
	SETTINGS,
};

struct settings {
	char *texts[SETTINGS];	    // as typed, or the default
	uint64_t numbers[SETTINGS]; // a number, a flag, microseconds or bytes; 0 for "none"
	string_vec events;
	string_vec lines; // of the file, so that saving keeps its comments
	uint32_t changed; // a bit for each setting
};

// Where daemonrc, or else the daemon's socket, is. OPLENS_SETUP_DIR moves both.
const char *settings_directory(void);
const char *runtime_directory(void);

void settings_init(struct settings *settings);
void settings_deinit(struct settings *settings);
struct error *settings_set(struct settings *settings, enum setting key, const char *text);
// Whether they go together.
struct error *settings_check(const struct settings *settings);
// `path` is for messages.
struct error *settings_parse(struct settings *settings, const char *text, const char *path);
// A missing file gives the defaults.
struct error *settings_load(struct settings *settings);
struct error *settings_save(const struct settings *settings);
