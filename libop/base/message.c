// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/message.h"

#include <errno.h>
#include <sys/socket.h>

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(MESSAGE_FDS * sizeof(int))];
};

bool message_send(int socket, const void *data, size_t size, const int *fds, size_t count)
{
	union rights rights = {.room = {0}};
	size_t used = 0;
	for (size_t i = 0; i < count; i++)
		if (fds[i] >= 0)
			memcpy(CMSG_DATA(&rights.header) + sizeof(int) * used++, &fds[i],
			       sizeof(int));
	rights.header = (struct cmsghdr){CMSG_LEN(used * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, size},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = used ? CMSG_SPACE(used * sizeof(int)) : 0};
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) >= 0;
}

ssize_t message_receive(int socket, void *data, size_t size, int *fds, size_t count)
{
	union rights rights = {.room = {0}};
	// The kernel closes the descriptors for which there is no room.
	struct msghdr message = {.msg_iov = &(struct iovec){data, size},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = CMSG_LEN(count * sizeof(int))};
	ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
	memset(fds, -1, count * sizeof(int));
	if (got >= 0 && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
	return got;
}
