// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * How a confined process (see libop/privilege/confine.h) asks its broker, the small process that
 * has kept root's rights. Each request brings a socket of its own for the reply, so any thread or
 * forked child may ask at any time, also from a signal handler.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "libop/base/alloc.h"

// Each is the system call of that name, unless it says otherwise.
enum broker_operation {
	BROKER_OPEN,
	BROKER_OPEN_REGULAR, // as file_open_for; the second descriptor is the root
	BROKER_STAT,
	BROKER_ACCESS,
	BROKER_READLINK,
	BROKER_MKDIR,
	BROKER_UNLINK,
	BROKER_RENAME,
	BROKER_CHOWN,
	BROKER_CHMOD,
	BROKER_SET_TIMES,
	BROKER_PERF_OPEN,
	BROKER_SIGNAL,
	BROKER_SET_OWNER, // fcntl's F_SETOWN_EX
	BROKER_SCHEDULE,
	BROKER_DOWNLOAD, // the debug file of the build ID in `data`; the reply has its path
	BROKER_OPERATIONS
};

enum { BROKER_SPARE = 8 }; // bytes at the end of a request that are never used

struct broker_request {
	uint32_t operation;
	int fds[2];	    // where its paths start, or what it acts on; negative for none
	int64_t numbers[2]; // flags and a mode, or the call's other two arguments
	uint32_t size;
	char data[2 * PATH_MAX]; // paths, each with its NUL, or a structure
};

struct broker_reply {
	int error; // 0 for success
	int fd;	   // negative for none
	uint32_t size;
	char data[PATH_MAX];
};

// From now on this process has a broker, at the other end of the socket.
void broker_connect(int socket);
bool broker_is_connected(void);
// That socket, which a forked child must keep open; or -1.
int broker_socket(void);
// Begins a request that has no descriptors and no data.
void broker_begin(struct broker_request *request, enum broker_operation operation);
// Appends to the request's data. False, with errno set, if there is no room.
bool broker_add(struct broker_request *request, const void *data, size_t size);
// The same for the request's first or second path, which starts from a directory as in openat.
bool broker_add_path(struct broker_request *request, int which, int directory, const char *path);
// Returns the reply's descriptor, or 0 if it has none. After a failure, -1 with errno set.
int broker_ask(const struct broker_request *request, struct broker_reply *reply);
