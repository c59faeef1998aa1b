// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/tracer/host/tracing.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include "daemon/command/installed.h"
#include "daemon/tracer/traceable.h"
#include "libop/base/file.h"
#include "libop/trace/checkpoint.h"
#include "libop/trace/protocol.h"

#define TRACER_NAME "oplens-tracer"

enum { MOST_THREADS = 4000, LARGEST_STACK = 1 << 30, POLL_MS = 20, SILENCE_US = 250000 };

struct channel {
	struct stream_source source;
	struct tracing *tracing;
	int socket;
	uint32_t taken;	 // whole buffers
	uint32_t offset; // how much of the next has been taken ahead of its being sent
	bool holds_buffer, has_ended;
};

// A process that is silent may be asleep or dead, so what it has written so far is taken too.
static struct error *take_records(struct channel *channel, struct cursor *ret)
{
	const struct wire_ring *ring = channel->source.ring;
	uint32_t length = 0;
	ssize_t got = recv(channel->socket, &length, sizeof(length), 0);
	// A process that ends with our bytes unread has that reported once, ahead of what it sent.
	if (got < 0 && (errno == EINTR || errno == ECONNRESET))
		return NULL;
	channel->holds_buffer = got == sizeof(length);
	if (!channel->holds_buffer) {
		channel->has_ended = got >= 0 || errno != EAGAIN;
		uint64_t unsent = __atomic_load_n(&ring->unsent, __ATOMIC_ACQUIRE);
		length = unsent >> 32 == channel->taken ? (uint32_t)unsent : channel->offset;
	}
	if (length > WIRE_BUFFER_SIZE || length < channel->offset || length % 4)
		return error_new(
			"the trace of process %u is damaged: it wrote over the tracer's memory",
			channel->source.live_pid);
	*ret = cursor_over(ring->buffers[channel->taken % WIRE_BUFFERS] + channel->offset,
			   length - channel->offset);
	channel->taken += channel->holds_buffer;
	channel->offset = channel->holds_buffer ? 0 : length;
	return NULL;
}

static struct error *fill(struct stream_source *source, struct oplens_stream *stream,
			  struct cursor *ret)
{
	struct channel *channel = (struct channel *)source;
	for (*ret = (struct cursor){0}; !cursor_left(ret) && !channel->has_ended;) {
		if (channel->holds_buffer)
			send(channel->socket, "", 1, MSG_NOSIGNAL);
		checkpoint_tend(stream, !channel->holds_buffer);
		channel->holds_buffer = false;
		TRY(take_records(channel, ret));
	}
	return NULL;
}

static void hang_up(struct stream_source *source)
{
	struct channel *channel = (struct channel *)source;
	TRACE_LOCKED(channel->tracing->trace);
	map_remove(&channel->tracing->channels, source->number);
	close(channel->socket);
	munmap(source->ring, sizeof(*source->ring));
	free(channel);
}

static bool send_descriptor(int socket, int fd, uint32_t number)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(fd))];
	} rights = {{CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS}};
	memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
	struct msghdr message = {.msg_iov = &(struct iovec){&number, sizeof(number)},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};
	return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

static void remove_socket(struct tracing *tracing)
{
	if (tracing->socket_path) {
		unlink(tracing->socket_path);
		rmdir(tracing->directory);
	}
	free(take(tracing->socket_path));
}

static struct error *welcome(struct tracing *tracing, int *socket)
{
	struct wire_hello hello;
	struct ucred peer;
	if (getsockopt(*socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
	    TEMP_FAILURE_RETRY(recv(*socket, &hello, sizeof(hello), 0)) != sizeof(hello))
		return NULL;
	// The first tracer holds it now, and passes it on; so none is left if we are killed.
	remove_socket(tracing);
	autoclose int fd = memfd_create("oplens-trace", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct wire_ring *ring =
		fd >= 0 && ftruncate(fd, sizeof(*ring)) == 0 &&
				fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0
			? mmap(NULL, sizeof(*ring), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
			: MAP_FAILED;
	if (ring == MAP_FAILED)
		return error_os(errno, "make the buffers for process %d", peer.pid);
	setsockopt(*socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = SILENCE_US},
		   sizeof(struct timeval));
	struct channel *channel = xmalloc(sizeof(*channel));
	*channel = (struct channel){.source = {.number = ++tracing->connections,
					       .parent_stream = hello.parent_stream,
					       .fork_serial = hello.fork_serial,
					       .live_pid = MAX(peer.pid, 1),
					       .fill = fill,
					       .destroy = hang_up,
					       .ring = ring},
				    .tracing = tracing,
				    .socket = take_fd(socket)};
	{
		TRACE_LOCKED(tracing->trace);
		map_put_pointer(&tracing->channels, channel->source.number, channel);
	}
	send_descriptor(channel->socket, fd, channel->source.number);
	trace_start_stream(tracing->trace, &channel->source);
	return NULL;
}

struct error *tracing_accept(struct tracing *tracing)
{
	for (;;) {
		autoclose int socket = accept4(tracing->listener, NULL, NULL, SOCK_CLOEXEC);
		if (socket < 0)
			return errno == EAGAIN || errno == EINTR || errno == ECONNABORTED
				       ? NULL
				       : error_os(errno, "take in a traced process");
		TRY(welcome(tracing, &socket));
	}
}

static struct error *watch_plainly(struct tracing *tracing, void *unused)
{
	(void)unused;
	TRY(workload_release(tracing->workload));
	while (!workload_reap(tracing->workload, false)) {
		poll(&(struct pollfd){.fd = tracing->listener, .events = POLLIN}, 1, POLL_MS);
		TRY(tracing_accept(tracing));
	}
	return NULL;
}

// What they have sent is still read, and they run on by themselves.
static void cut_off_stragglers(struct tracing *tracing)
{
	size_t count = 0;
	close(take_fd(&tracing->listener));
	TRACE_LOCKED(tracing->trace);
	for (struct map_slot *slot = NULL; (slot = map_next(&tracing->channels, slot));) {
		struct channel *channel = slot->pointer;
		if (poll(&(struct pollfd){.fd = channel->socket}, 1, 0) == 0) {
			shutdown(channel->socket, SHUT_RD);
			count++;
		}
	}
	if (workload_is_running(tracing->workload))
		sink_note(
			&tracing->trace->sink,
			"The recording ended before the command, which is counted only that far.");
	else if (count)
		sink_note(
			&tracing->trace->sink,
			"%zu of the command's processes outlasted it, and are counted only up to its end.",
			count);
}

static struct error *read_processes(struct oplens_trace *trace)
{
	struct tracing *tracing = (struct tracing *)trace->driver;
	struct error *error = tracing->watch(tracing, tracing->argument);
	cut_off_stragglers(tracing);
	trace->exit_status = workload_exit_code(tracing->workload);
	if (!error && !tracing->connections)
		error = error_new(
			"the tracer could not start the command; sample it without --exact");
	return error;
}

static void destroy(struct trace_driver *driver)
{
	struct tracing *tracing = (struct tracing *)driver;
	workload_deinit(&tracing->own_workload);
	close_indirect(&tracing->listener);
	remove_socket(tracing);
	free(tracing->directory);
	strings_free(&tracing->arguments);
	map_free(&tracing->channels);
	free(tracing);
}

// Only its directory keeps other users out, so a process that holds it may change its user.
static struct error *listen_for_tracers(struct tracing *tracing, const struct passwd *user)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *base = getenv("TMPDIR");
	if (!base || *base != '/' || strlen(base) > sizeof(address.sun_path) / 2)
		base = "/tmp";
	tracing->directory = concat(base, "/oplens-XXXXXX", NULL);
	if (!mkdtemp(tracing->directory))
		return error_os(errno, "create a directory in %s", base);
	tracing->socket_path = concat(tracing->directory, "/socket", NULL);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", tracing->socket_path);
	tracing->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (tracing->listener < 0 ||
	    bind(tracing->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(tracing->listener, SOMAXCONN) < 0 ||
	    chmod(tracing->socket_path, user ? 0600 : 0666) < 0 ||
	    (user && (chown(tracing->socket_path, user->pw_uid, -1) < 0 ||
		      chmod(tracing->directory, 0711) < 0)))
		return error_os(errno, "listen at %s", tracing->socket_path);
	return NULL;
}

// Valgrind's own messages for these name no remedy.
static struct error *check_program(const char *name)
{
	autofree char *path = workload_find(name);
	if (!path)
		return workload_failure(name, errno);
	struct stat status;
	autoclose int fd = file_open_regular(-1, path);
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_os(errno, "read %s", path);
	const char *kind = untraceable_kind(pread, fd, status.st_mode,
					    fgetxattr(fd, "security.capability", NULL, 0) >= 0);
	if (kind)
		return error_new(
			"%s is %s program, which cannot be traced; sample it without --exact", path,
			kind);
	return NULL;
}

static struct error *prepare(struct tracing *tracing, char *const *command, unsigned wants,
			     const struct passwd *user)
{
	autofree char *tracer = installed_file(TRACER_NAME);
	if (!tracer)
		return error_new(
			"exact mode needs the tracer, which this oplens was built without. Install Valgrind with its headers (on Debian and Ubuntu: valgrind and pkg-config), then configure and build oplens again");
	TRY(check_program(*command));
	TRY(listen_for_tracers(tracing, user));
	struct rlimit stack = {0};
	getrlimit(RLIMIT_STACK, &stack);
	string_vec *arguments = &tracing->arguments;
	strings_add(arguments, "%s", tracer);
	// Without debug information, the callers that Valgrind prints at a crash are stack
	// contents.
	strings_split(
		arguments,
		"--tool=oplens --command-line-only=yes -q --vgdb=no --num-callers=1 "
		"--fair-sched=try --sigill-diagnostics=no --run-libc-freeres=no --run-cxx-freeres=no",
		" ");
	strings_add(arguments, "--max-threads=%d",
		    MOST_THREADS + 2); // one is none, and one is refused
	strings_add(arguments, "--main-stacksize=%ju",
		    (uintmax_t)MIN(stack.rlim_cur, LARGEST_STACK));
	strings_add(arguments, "--socket=%s", tracing->socket_path);
	strings_add(arguments, "--wants=%u", wants);
	strings_add(arguments, "--");
	for (char *const *word = command; *word; word++)
		strings_add(arguments, "%s", *word);
	vec_push(arguments, NULL);
	return workload_fork(tracing->workload, arguments->at, NULL, user);
}

struct error *tracing_create(struct workload *workload, char *const *command, unsigned wants,
			     const struct passwd *user, struct tracing **ret)
{
	struct tracing *tracing = xmalloc(sizeof(*tracing));
	*tracing = (struct tracing){.driver = {read_processes, destroy},
				    .workload = workload ?: &tracing->own_workload,
				    .own_workload.name = *command,
				    .listener = -1,
				    .watch = watch_plainly};
	tracing->wants = wants ? wants | OPLENS_ADDRESSES : 0;
	struct error *error = prepare(tracing, command, tracing->wants, user);
	if (error)
		tracing_destroy(tracing);
	else
		*ret = tracing;
	return error;
}

void tracing_destroy(struct tracing *tracing)
{
	destroy(&tracing->driver);
}

struct error *tracing_open(struct tracing *tracing, struct oplens_trace **ret)
{
	TRY(trace_create(&tracing->driver, tracing->wants, ret));
	tracing->trace = *ret;
	(*ret)->modules.live = true;
	// Only the program is kept, since arguments may hold secrets.
	trace_fact(*ret, FACT_COMMAND, "%s", tracing->workload->name);
	return NULL;
}

char *oplens_open_command(char *const *arguments, unsigned wants, struct oplens_trace **ret)
{
	struct tracing *tracing = NULL;
	return error_to_message(*arguments ? tracing_create(NULL, arguments, wants, NULL, &tracing)
						     ?: tracing_open(tracing, ret)
					   : error_new("the command is empty"));
}
