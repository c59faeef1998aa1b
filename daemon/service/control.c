// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/control.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "daemon/service/settings.h"

#define SOCKET_NAME "control"

// Through a descriptor, since the directory's own path may be too long for an address.
static struct sockaddr_un address_in(int directory)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
		 directory);
	return address;
}

struct error *control_ask(const char *request, char **reply)
{
	*reply = NULL;
	autoclose int directory = open(runtime_directory(), O_PATH | O_DIRECTORY | O_CLOEXEC);
	autoclose int fd = directory < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = address_in(directory);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return errno == ENOENT || errno == ECONNREFUSED
			       ? NULL
			       : error_os(errno, "reach the daemon in %s", runtime_directory());
	char text[CONTROL_MESSAGE_LIMIT] = "";
	// A daemon that hangs up without a word has just ended.
	if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
	    TEMP_FAILURE_RETRY(recv(fd, text, sizeof(text) - 1, 0)) <= 0)
		return NULL;
	if (*text != '+')
		return error_new("%s", text + 1);
	*reply = xstrdup(text + 1);
	return NULL;
}

char *control_socket_path(void)
{
	return concat(runtime_directory(), "/" SOCKET_NAME, NULL);
}

bool control_socket_exists(void)
{
	autofree char *path = control_socket_path();
	return access(path, F_OK) == 0;
}

struct error *control_open(struct control *control)
{
	*control = (struct control){.lock = -1, .listener = -1};
	const char *path = runtime_directory();
	if (mkdir(path, 0755) == 0)
		chmod(path, 0755);
	autoclose int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	// Not the directory itself, which any user could lock.
	control->lock =
		openat(directory, "daemon.lock", O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (control->lock < 0)
		return error_os(errno, "write in %s", path);
	// One that was just killed may still be letting go of its memory.
	for (int tries = 0; flock(control->lock, LOCK_EX | LOCK_NB) < 0; tries++) {
		if (tries == 200)
			return error_new(
				"a daemon is running already; 'opcontrol --shutdown' ends it");
		usleep(10000);
	}
	struct sockaddr_un address = address_in(directory);
	unlinkat(directory, SOCKET_NAME, 0);
	control->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	// Anyone may connect; what they may ask goes by their credentials.
	if (bind(control->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    fchmodat(directory, SOCKET_NAME, 0666, 0) < 0 ||
	    listen(control->listener, SOMAXCONN) < 0)
		return error_os(errno, "listen in %s", path);
	return NULL;
}

static void hang_up(struct control *control, struct control_client *client)
{
	close(client->fd);
	free(client->request);
	memmove(client, client + 1,
		(control->clients + --control->count - client) * sizeof(*client));
}

void control_stop_listening(struct control *control)
{
	autofree char *path = control_socket_path();
	if (control->listener >= 0)
		unlink(path);
	close_indirect(&control->listener);
	close_indirect(&control->lock);
}

size_t control_waits(const struct control *control, struct pollfd *waits)
{
	size_t count = 0;
	waits[count++] = (struct pollfd){.fd = control->listener, .events = POLLIN};
	for (size_t i = 0; i < control->count; i++)
		if (!control->clients[i].request)
			waits[count++] =
				(struct pollfd){.fd = control->clients[i].fd, .events = POLLIN};
	return count;
}

// Other users cannot keep root out by taking every place.
static void admit(struct control *control, int fd)
{
	struct ucred peer = {.uid = -1};
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	struct control_client client = {.fd = fd,
					.privileged = peer.uid == 0 || peer.uid == geteuid()};
	for (size_t i = 0; control->count == CONTROL_CLIENTS && i < CONTROL_CLIENTS; i++)
		if (!control->clients[i].privileged ||
		    (client.privileged && i + 1 == CONTROL_CLIENTS))
			control_reply(control, &control->clients[i],
				      error_new("the daemon has too many requests; try again"), "");
	if (control->count < CONTROL_CLIENTS)
		control->clients[control->count++] = client;
	else
		close(fd);
}

void control_receive(struct control *control)
{
	for (int taken = 0, fd;
	     taken < CONTROL_CLIENTS &&
	     (fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;
	     taken++)
		admit(control, fd);
	for (size_t i = control->count; i--;) {
		struct control_client *client = &control->clients[i];
		if (client->request)
			continue;
		char text[CONTROL_MESSAGE_LIMIT];
		ssize_t size = recv(client->fd, text, sizeof(text), 0);
		if (size > 0)
			client->request = xstrndup(text, size);
		else if (size == 0 || errno != EAGAIN)
			hang_up(control, client);
	}
}

void control_reply(struct control *control, struct control_client *client, struct error *error,
		   const char *text)
{
	autofree char *message = concat(error ? "-" : "+", error ? error->message : text, NULL);
	send(client->fd, message, MIN(strlen(message), CONTROL_MESSAGE_LIMIT - 1), MSG_NOSIGNAL);
	error_free(error);
	hang_up(control, client);
}
