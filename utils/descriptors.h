// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The descriptors that we inherit are the command's. While we hold a copy, the reader of its pipe
 * sees no end, the writer gets no SIGPIPE, and its flock is not released. So we close ours once it
 * starts, all but standard error: that is needed for our messages, and if it is a pipe, it is kept
 * as long as the command has it open too.
 */
#pragma once

#include <sys/stat.h>

#include "libop/base/vec.h"

struct descriptors {
	id_vec inherited;   // those above 2
	struct stat errors; // standard error; st_ino is 0 unless it is a pipe or a socket
	uint64_t missed_ns; // since when the command has been seen without it, or 0
	int null, terminal; // to put in their places; the second may be -1
};

// Call first of all, or a file of ours could become standard error. The command finds them closed.
void descriptors_reserve_standard(void);

void descriptors_init(struct descriptors *descriptors);
void descriptors_deinit(struct descriptors *descriptors);
void descriptors_let_go(struct descriptors *descriptors);
// Lets go of standard error if the command has. Messages then go to the terminal, if there is one.
void descriptors_follow(struct descriptors *descriptors, pid_t command);
