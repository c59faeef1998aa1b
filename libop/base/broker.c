// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/broker.h"

#include <errno.h>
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

bool broker_add(struct broker_request *request, const void *data, size_t size)
{
	if (size > sizeof(request->data) - request->size) {
		errno = ENAMETOOLONG;
		return false;
	}
	memcpy(request->data + request->size, data, size);
	request->size += size;
	return true;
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
