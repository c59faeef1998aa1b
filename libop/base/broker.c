// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/broker.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "libop/base/message.h"

// Confinement is a state of the whole process, which is entered once, before any thread starts.
static int broker = -1;

void broker_connect(int socket)
{
	broker = socket;
}

bool broker_is_connected(void)
{
	return broker >= 0;
}

int broker_socket(void)
{
	return broker;
}

void broker_begin(struct broker_request *request, enum broker_operation operation)
{
	memset(request, 0, offsetof(struct broker_request, data));
	request->operation = operation;
	request->fds[0] = request->fds[1] = -1;
}

bool broker_add(struct broker_request *request, const void *data, size_t size)
{
	if (size > sizeof(request->data) - 2 * BROKER_SPARE - request->size) {
		errno = ENAMETOOLONG;
		return false;
	}
	memcpy(request->data + request->size, data, size);
	request->size += size;
	return true;
}

// Our own directory in /proc, with a slash. No stdio, since this runs in a signal handler.
static void write_own_directory(char text[static 24])
{
	char digits[12], *first = digits + sizeof(digits);
	*--first = 0;
	for (pid_t pid = getpid(); pid; pid /= 10)
		*--first = (char)('0' + pid % 10);
	stpcpy(stpcpy(stpcpy(text, "/proc/"), first), "/");
}

/*
 * In the broker, /proc/self is the broker's. So a path in there is sent with our process id, or as
 * the descriptor that it names. `exe` and `ns/` are the same for both processes, and stay.
 */
bool broker_add_path(struct broker_request *request, int which, int directory, const char *path)
{
	char own[24] = "";
	if (starts_with(path, "/proc/"))
		write_own_directory(own);
	const char *within = starts_with(path, "/proc/self/") ? path + strlen("/proc/self/")
			     : *own && starts_with(path, own) ? path + strlen(own)
							      : NULL;
	if (*path != '/' && (!*path || (directory < 0 && directory != AT_FDCWD))) {
		errno = *path ? EBADF : ENOENT;
		return false;
	}
	request->fds[which] = *path == '/' ? -1 : directory;
	if (within && starts_with(within, "fd/") && isdigit((unsigned char)within[3])) {
		char *rest;
		request->fds[which] = (int)strtol(within + 3, &rest, 10);
		path = rest + strspn(rest, "/");
	} else if (within && !equal(within, "exe") && !starts_with(within, "ns/")) {
		broker_add(request, own, strlen(own));
		path = within;
	}
	return broker_add(request, path, strlen(path) + 1);
}

int broker_ask(const struct broker_request *request, struct broker_reply *reply)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	bool sent =
		message_send(broker, request, offsetof(struct broker_request, data) + request->size,
			     (int[]){ends[1], request->fds[0], request->fds[1]}, 3);
	int error = errno, fd = -1;
	close(ends[1]);
	if (sent && message_receive(ends[0], reply, sizeof(*reply), &fd, 1) > 0)
		error = reply->fd >= 0 && fd < 0 ? EMFILE : reply->error;
	else if (sent)
		error = EPIPE;
	close(ends[0]);
	errno = error;
	return error ? -1 : MAX(fd, 0);
}
