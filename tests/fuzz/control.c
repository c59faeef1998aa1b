// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Input: a line for each client of a daemon that samples only this process. Its first byte says
 * how the client behaves, and the rest is its request. Each that waits must get one reply.
 */
#include <sys/socket.h>
#include <sys/un.h>

#include "daemon/service/requests.h"
#include "libop/base/file.h"
#include "tests/fuzz/fuzz.h"

enum { IS_GUEST = 1, IS_SILENT = 2, LEAVES = 4, MOST_CLIENTS = 40 };

struct daemon {
	struct settings settings;
	struct service service;
	struct control control;
};

// As service_open, which would sample the whole system.
static void daemon_init(struct daemon *daemon)
{
	settings_init(&daemon->settings);
	strings_add(&daemon->settings.events, "page-faults:1000000:0:0:1");
	struct service *service = &daemon->service;
	*service = (struct service){.settings = &daemon->settings,
				    .options = service_options(&daemon->settings),
				    .log = fopen("/dev/null", "we")};
	service->options.target = (struct target){.kind = TARGET_PROCESS, .pid = getpid()};
	REQUIRE(fuzz_accepts(collector_create(&service->options, &service->collector)));
	REQUIRE(fuzz_accepts(collector_open(service->collector, &service->options)));
	REQUIRE(fuzz_accepts(session_open(".", SESSION_DAEMON, FUZZ_OWNER, &service->session)));
	REQUIRE(fuzz_accepts(
		collector_start(service->collector, &service->options, service->session)));
	REQUIRE(fuzz_accepts(control_open(&daemon->control)));
}

static int call(const void *request, size_t size)
{
	struct sockaddr_un address = {AF_UNIX, "control"};
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	REQUIRE(connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
	if (size)
		send(fd, request, size, MSG_NOSIGNAL);
	return fd;
}

static void require_reply(int fd)
{
	char reply[CONTROL_MESSAGE_LIMIT];
	ssize_t size = recv(fd, reply, sizeof(reply), 0);
	// Hanging up on a request that was not read is reported first.
	size = size < 0 ? recv(fd, reply, sizeof(reply), 0) : size;
	REQUIRE(size > 0 && size < CONTROL_MESSAGE_LIMIT);
	REQUIRE(*reply == '+' || (*reply == '-' && size > 1));
	REQUIRE(recv(fd, reply, sizeof(reply), 0) == 0);
	close(fd);
}

// Sessions that were saved must be beside the current one, and are erased again.
static void erase_saved(void)
{
	autostrings string_vec names = {0}, top = {0};
	file_list(&names, "samples");
	vec_each (name, &names) {
		autofree char *path = concat("samples/", *name, NULL);
		if (!equal(*name, "current"))
			fuzz_remove(path);
	}
	file_list(&top, ".");
	vec_each (name, &top)
		REQUIRE(equal(*name, "samples") || equal(*name, "control") ||
			equal(*name, "daemon.lock") || equal(*name, "lock") ||
			equal(*name, "complete_dump"));
}

void fuzz_control(struct cursor input)
{
	static struct daemon daemon; // it outlasts its clients
	struct control *control = &daemon.control;
	if (!daemon.service.collector)
		daemon_init(&daemon);
	autovec VEC(int) waiting = {0};
	for (int clients = 0; cursor_left(&input) && clients < MOST_CLIENTS; clients++) {
		uint8_t manner = cursor_uint(&input, 1);
		const uint8_t *end = memchr(input.at, '\n', cursor_left(&input));
		size_t size = (end ? end : input.end) - input.at, before = control->count;
		int fd = call(cursor_take(&input, size, 1), manner & IS_SILENT ? 0 : size);
		cursor_take(&input, 1, 1);
		if (manner & LEAVES)
			close(fd);
		else
			vec_push(&waiting, fd);
		control_receive(control);
		if (control->count > before && (manner & IS_GUEST))
			control->clients[control->count - 1].privileged = false;
	}
	vec_push(&waiting, call("shutdown", strlen("shutdown")));
	requests_serve(&daemon.service, control, -1);
	while (control->count)
		control_reply(control, control->clients, NULL, "");
	vec_each (fd, &waiting)
		require_reply(*fd);
	collector_pause(daemon.service.collector);
	erase_saved();
}
