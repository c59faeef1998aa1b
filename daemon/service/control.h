// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The daemon's control socket. A client sends one line, such as "dump" or "save NAME", and gets one
 * reply: '+' and any text, or '-' and the reason for a failure.
 */
#pragma once

#include <poll.h>

#include "libop/base/error.h"

enum { CONTROL_CLIENTS = 16, CONTROL_MESSAGE_LIMIT = 8192 };

// *reply is NULL if no daemon is running.
struct error *control_ask(const char *request, char **reply);

// The work that the daemon's other threads had been given at some moment.
struct milestone {
	uint64_t names, files; // the symbolizer's submissions, and the publisher's files
	uint64_t deadline_ns;  // after which nobody waits for it
};

// False also if a daemon is running whose socket has been removed.
char *control_socket_path(void);
bool control_socket_exists(void);

struct control_client {
	int fd;
	bool privileged; // root, or the daemon's own user
	char *request;	 // NULL until it has come
	bool is_waiting; // it has been obeyed, and gets its reply at the milestone
	struct milestone milestone;
};

struct control {
	int lock, listener;
	struct control_client clients[CONTROL_CLIENTS];
	size_t count;
};

// Fails if another daemon is running.
struct error *control_open(struct control *control);
// Lets another daemon start. The clients that are there still await a reply.
void control_stop_listening(struct control *control);
// Fills in what to wait for, and returns how many; there is room for CONTROL_CLIENTS + 1.
size_t control_waits(const struct control *control, struct pollfd *waits);
// Takes in new clients and requests. It never waits for one.
void control_receive(struct control *control);
// Replies and hangs up. Takes the error; other clients may change places.
void control_reply(struct control *control, struct control_client *client, struct error *error,
		   const char *text);
