// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/worker.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "libop/base/broker.h"
#include "libop/base/message.h"

#define TICK_US 100000
// A step that uses no CPU for so long is stuck on its file system.
#define STALL_NS (120 * NS_PER_S)

enum { PIECE_BYTES = 32 << 10, EXIT_WAIT_S = 2 };

// One message of a reply.
struct piece {
	uint8_t state, failure; // an enum worker_state, and an enum parse_failure
	uint8_t bytes[PIECE_BYTES];
};

// The worker's own state, which its signal handler needs.
static struct {
	int socket;
	uint64_t base_bytes, most_bytes, allowed_bytes;
	// Of the present step.
	volatile uint64_t allowed_ns, first_cpu_ns, last_cpu_ns, stalled_ns;
	volatile bool is_new, may_download;
} self;

static void send_state(int socket, enum worker_state state, enum parse_failure failure)
{
	send(socket, (uint8_t[]){state, failure}, offsetof(struct piece, bytes), MSG_NOSIGNAL);
}

static _Noreturn void fail(enum parse_failure failure)
{
	send_state(self.socket, WORKER_FAILED, failure);
	_exit(1);
}

// Only the allocators of libiberty and libdw call exit, when they fail.
static void on_exit_called(void)
{
	fail(PARSE_TOO_LARGE);
}

static void take_tick(int number)
{
	(void)number;
	int saved = errno;
	if (poll(&(struct pollfd){.fd = self.socket}, 1, 0) > 0)
		_exit(0);
	uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	if (self.is_new)
		self.first_cpu_ns = cpu_ns;
	bool is_stalled = !self.is_new && cpu_ns - self.last_cpu_ns < NS_PER_MS;
	self.stalled_ns = is_stalled ? self.stalled_ns + TICK_US * NS_PER_US : 0;
	self.last_cpu_ns = cpu_ns;
	self.is_new = false;
	if (!is_stalled)
		send_state(self.socket, WORKER_BUSY, PARSE_OK);
	if (cpu_ns - self.first_cpu_ns > self.allowed_ns ||
	    (self.stalled_ns > STALL_NS && !self.may_download))
		fail(PARSE_TOO_SLOW);
	errno = saved;
}

static void set_ticking(bool is_ticking)
{
	struct timeval tick = {.tv_usec = is_ticking ? TICK_US : 0};
	self.is_new = true;
	setitimer(ITIMER_REAL, &(struct itimerval){tick, tick}, NULL);
}

// With no bytes, the limit on memory stays.
static void begin_step(struct parse_limits limits, bool may_download)
{
	self.allowed_ns = UINT64_MAX;
	self.is_new = true;
	self.may_download = may_download;
	self.allowed_ns = limits.ns;
	struct rlimit data;
	if (!limits.bytes || limits.bytes == self.allowed_bytes ||
	    getrlimit(RLIMIT_DATA, &data) < 0)
		return;
	self.allowed_bytes = limits.bytes;
	data.rlim_cur = MIN(self.base_bytes + MIN(limits.bytes, self.most_bytes), data.rlim_max);
	setrlimit(RLIMIT_DATA, &data);
}

static void send_reply(const byte_vec *reply)
{
	struct piece piece = {0};
	for (size_t sent = 0, size; piece.state == WORKER_BUSY; sent += size) {
		size = MIN(reply->count - sent, PIECE_BYTES);
		memcpy(piece.bytes, reply->at + sent, size);
		piece.state = sent + size < reply->count ? WORKER_BUSY : WORKER_ANSWERED;
		if (!message_send(self.socket, &piece, offsetof(struct piece, bytes) + size, NULL,
				  0))
			_exit(0);
	}
}

static _Noreturn void become_worker(const struct debug_search *search, int socket, bool modest)
{
	static struct lookup_request request;
	struct lookups lookups = {.search = search, .limit = begin_step};
	self.socket = socket;
	self.most_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * getpagesize() / 4 * (modest ? 1 : 3);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	atexit(on_exit_called);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = take_tick, .sa_flags = SA_RESTART},
		  NULL);
	self.allowed_ns = UINT64_MAX;
	for (int fds[LOOKUP_FDS];
	     message_receive(socket, &request, sizeof(request), fds, LOOKUP_FDS) > 0;) {
		autoclose int file = fds[LOOKUP_FILE], root = fds[LOOKUP_ROOT];
		autovec byte_vec reply = {0};
		set_ticking(true);
		if (!lookups_answer(&lookups, &request, (int[]){file, root}, &reply))
			fail(PARSE_TOO_LARGE);
		set_ticking(false);
		send_reply(&reply);
	}
	_exit(0);
}

static void reap_workers(int number)
{
	(void)number;
	int saved = errno;
	while (waitpid(-1, NULL, WNOHANG) > 0)
		continue;
	errno = saved;
}

static void leave(int number)
{
	(void)number;
	_exit(0);
}

// Keeps two descriptors, either of which may be -1. The standard three become harmless stand-ins.
static void close_others(int first, int second)
{
	unsigned next = 0;
	for (int i = 0; i < 2; i++) {
		int kept = i ? MAX(first, second) : MIN(first, second);
		if (kept > (int)next)
			close_range(next, kept - 1, 0);
		next = kept + 1;
	}
	close_range(next, ~0U, 0);
	for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;)
		fd = eventfd(0, EFD_NONBLOCK);
}

static void isolate(int socket)
{
	static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
	setsid();
	prctl(PR_SET_NAME, "oplens-names");
	close_others(socket, broker_socket());
	guard_disable();
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	sigset_t own;
	sigemptyset(&own);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		signal(faults[i], SIG_IGN); // drops one that was sent to the process group just now
		signal(faults[i], SIG_DFL);
		sigaddset(&own, faults[i]);
	}
	signal(SIGALRM, SIG_IGN);
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap_workers, .sa_flags = SA_RESTART},
		  NULL);
	sigaddset(&own, SIGALRM);
	sigaddset(&own, SIGCHLD);
	sigprocmask(SIG_UNBLOCK, &own, NULL);
}

// What counts against RLIMIT_DATA already.
static uint64_t data_bytes(void)
{
	autofree char *size = file_read_field("/proc/self/status", "VmData");
	return size ? strtoull(size, NULL, 10) << 10 : 0;
}

static _Noreturn void become_zygote(const struct debug_search *search, int socket)
{
	isolate(socket);
	self.base_bytes = data_bytes();
	bool modest;
	for (int fd; message_receive(socket, &modest, sizeof(modest), &fd, 1) > 0; close(fd)) {
		pid_t pid = fork();
		if (pid == 0) {
			close(socket);
			become_worker(search, fd, modest);
		}
		if (pid < 0)
			send_state(fd, WORKER_UNBORN, PARSE_OK);
	}
	signal(SIGALRM, leave);
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = EXIT_WAIT_S}, NULL);
	while (wait(NULL) > 0)
		continue;
	_exit(0);
}

void zygote_start(struct zygote *zygote, const struct debug_search *search)
{
	*zygote = (struct zygote){.search = search, .socket = -1};
	int ends[2];
	if (!guard_owns_process() ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	autoclose int ours = ends[0], theirs = ends[1];
	sigset_t all, before;
	sigfillset(&all);
	sigdelset(&all, SIGSYS); // the broker's trap
	pthread_sigmask(SIG_SETMASK, &all, &before);
	zygote->pid = fork();
	if (zygote->pid == 0)
		become_zygote(search, theirs);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (zygote->pid > 0)
		zygote->socket = take_fd(&ours);
}

void zygote_stop(struct zygote *zygote)
{
	if (zygote->socket < 0)
		return;
	shutdown(zygote->socket, SHUT_WR);
	close(take_fd(&zygote->socket));
	TEMP_FAILURE_RETRY(waitpid(zygote->pid, NULL, 0));
}

int worker_start(struct zygote *zygote, bool modest)
{
	int ends[2];
	if (zygote->socket < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	autoclose int ours = ends[0], theirs = ends[1];
	if (message_send(zygote->socket, &modest, sizeof(modest), &theirs, 1))
		return take_fd(&ours);
	// Somebody has killed it.
	zygote_stop(zygote);
	zygote_start(zygote, zygote->search);
	return message_send(zygote->socket, &modest, sizeof(modest), &theirs, 1) ? take_fd(&ours)
										 : -1;
}

void worker_send(int worker, const struct lookup_request *request, const int fds[LOOKUP_FDS])
{
	if (!message_send(worker, request,
			  offsetof(struct lookup_request, addresses) +
				  request->count * sizeof(*request->addresses),
			  fds, LOOKUP_FDS))
		shutdown(worker, SHUT_RDWR);
}

enum worker_state worker_receive(int worker, byte_vec *reply, enum parse_failure *failure)
{
	struct piece piece;
	ssize_t size = TEMP_FAILURE_RETRY(recv(worker, &piece, sizeof(piece), 0));
	// A socket that was closed with our request unread says so before it yields its last words.
	if (size < 0 && errno == ECONNRESET)
		size = recv(worker, &piece, sizeof(piece), MSG_DONTWAIT);
	size -= offsetof(struct piece, bytes);
	*failure = PARSE_CRASHED;
	if (size < 0 || piece.state > WORKER_UNBORN || reply->count > 2 * (size_t)REPLY_LIMIT)
		return WORKER_FAILED;
	if (piece.failure && piece.failure < PARSE_FAILURES)
		*failure = piece.failure;
	bytes_put(reply, piece.bytes, size);
	return piece.state;
}
