// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A thread's clock and watchpoints. Each may fire only so often before it is given more shots, so
 * that signals cannot pile up. A watchpoint must never run out: some kernels cannot restart one.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "daemon/agent/watch.h"

enum { HIGH_DESCRIPTOR = 1 << 14, SHOTS = 64 };

enum { DESCRIPTORS = AGENT_WATCHES + 2, HELPER_STACK = 8192 };

struct move {
	int *fds[DESCRIPTORS];
	struct rlimit limit;
	rlim_t least;
	int failure;
};

static void move_all(struct move *move)
{
	for (size_t i = 0; i < DESCRIPTORS; i++) {
		int fd = *move->fds[i];
		if (!fd)
			continue;
		long moved = syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, move->least);
		move->failure = moved < 0 ? EMFILE : move->failure;
		*move->fds[i] = (int)MAX(moved, 0);
		syscall(SYS_close, fd);
	}
}

static int move_above_limit(void *context)
{
	struct move *move = context;
	if (setrlimit(RLIMIT_NOFILE,
		      &(struct rlimit){move->limit.rlim_max, move->limit.rlim_max}) == 0)
		move->least = move->limit.rlim_cur;
	move_all(move);
	return 0;
}

/*
 * Gives the thread's descriptors numbers that the program will not miss: above its limit, or else
 * among the last quarter. Other threads would see the limit raised, so that is done by a passing
 * process which shares only their table. Returns why some were lost, or 0.
 */
static int move_aside(void)
{
	struct move move = {.fds = {&watcher->clock.fd, [DESCRIPTORS - 1] = &watcher->io_fd}};
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		move.fds[i + 1] = &watcher->watches[i].event.fd;
	getrlimit(RLIMIT_NOFILE, &move.limit);
	rlim_t soft = move.limit.rlim_cur;
	move.least = MIN(soft - soft / 4, HIGH_DESCRIPTOR);
	_Alignas(16) char stack[HELPER_STACK];
	int helper = soft <= HIGH_DESCRIPTOR && move.limit.rlim_max >= 2 * soft
			     ? clone(move_above_limit, stack + sizeof(stack),
				     CLONE_VM | CLONE_FILES | CLONE_VFORK, &move)
			     : -1;
	if (helper > 0)
		syscall(SYS_wait4, helper, NULL, __WCLONE, NULL);
	else
		move_all(&move);
	return move.failure;
}

// Here 0 stands for none, so a program that has closed its input must not make us get that.
static int nonzero(long fd)
{
	if (fd)
		return (int)MAX(fd, 0);
	long moved = syscall(SYS_fcntl, 0, F_DUPFD_CLOEXEC, 1);
	syscall(SYS_close, 0);
	return (int)MAX(moved, 0);
}

static bool open_event(struct event *event, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.disabled = attr.exclude_kernel = attr.exclude_hv = attr.remove_on_exec = 1;
	*event = (struct event){.fd = nonzero(syscall(SYS_perf_event_open, &attr, 0L, -1L, -1L,
						      PERF_FLAG_FD_CLOEXEC)),
				.shots_used = attr.type == PERF_TYPE_BREAKPOINT ? SHOTS : 1};
	return event->fd;
}

// Its signals carry the number that its descriptor has now.
static bool route_signals(struct event *event)
{
	if (!event->fd)
		return false;
	ioctl(event->fd, PERF_EVENT_IOC_ID, &event->id);
	fcntl(event->fd, F_SETSIG, OUR_SIGNAL);
	fcntl(event->fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()});
	fcntl(event->fd, F_SETFL, O_ASYNC);
	return true;
}

// Retired instructions, precisely where that can be had, sample accesses evenly; time does not.
static bool open_clock(void)
{
	uint64_t period_ns = lane_header()->watching.period_ns;
	struct perf_event_attr attr = {.type = PERF_TYPE_HARDWARE,
				       .config = PERF_COUNT_HW_INSTRUCTIONS,
				       .sample_period = period_ns * INSTRUCTIONS_IN_NS};
	watcher->counts_instructions = lane_header()->watching.by_instructions;
	watcher->period = watcher->counts_instructions ? attr.sample_period : period_ns;
	for (int precision = 2; watcher->counts_instructions && precision >= 0; precision -= 2) {
		attr.precise_ip = precision;
		if (open_event(&watcher->clock, attr))
			return true;
	}
	return !watcher->counts_instructions &&
	       open_event(&watcher->clock,
			  (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
						   .config = PERF_COUNT_SW_CPU_CLOCK,
						   .sample_period = period_ns});
}

static bool close_event(struct event *event)
{
	uint64_t id = 0;
	bool is_ours =
		event->fd && ioctl(event->fd, PERF_EVENT_IOC_ID, &id) == 0 && id == event->id;
	if (is_ours)
		syscall(SYS_close, event->fd);
	event->fd = 0;
	return is_ours;
}

void events_close(void)
{
	if (close_event(&watcher->clock) && watcher->io_fd)
		syscall(SYS_close, watcher->io_fd);
	watcher->io_fd = 0;
	for (size_t i = 0; i < AGENT_WATCHES; i++) {
		close_event(&watcher->watches[i].event);
		watcher->watches[i].state = WATCH_FREE;
	}
}

void events_open(void)
{
	struct agent_watching *shared = &lane_header()->watching;
	events_close();
	bool opened = open_clock();
	for (size_t i = 0; opened && i < AGENT_WATCHES; i++)
		opened = open_event(&watcher->watches[i].event,
				    agent_watchpoint((uintptr_t)&watcher->random, true));
	int failure = opened ? 0 : errno;
	if (watcher->clock.fd && (shared->kinds & WASTE_DEAD_STORES))
		watcher->io_fd = nonzero(syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/io",
						 O_RDONLY | O_CLOEXEC));
	failure = move_aside() ?: failure;
	size_t count = 0;
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		count += route_signals(&watcher->watches[i].event);
	count = route_signals(&watcher->clock) ? count : 0;
	if (count < AGENT_WATCHES) {
		shared->failure = failure;
		*(count ? &shared->has_fewer : &shared->has_none) = true;
	}
	if (!count)
		return events_close();
	watch_begin();
}

bool event_start(struct event *event)
{
	bool was_on = event->is_on;
	unsigned shots = event->shots_used;
	event->is_on = true;
	if (was_on && shots < SHOTS / 4)
		return true;
	event->shots_used = 0;
	return ioctl(event->fd, shots ? PERF_EVENT_IOC_REFRESH : PERF_EVENT_IOC_ENABLE, shots) == 0;
}

bool event_aim(struct event *event, uint64_t address, bool writes_only)
{
	struct perf_event_attr attr = agent_watchpoint(address, writes_only);
	attr.disabled = 0;
	event->is_on = true;
	return ioctl(event->fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &attr) == 0 && event_start(event);
}

void clock_restart(double share)
{
	watcher->clock.is_on = false;
	watcher->clock.shots_used = 1;
	ioctl(watcher->clock.fd, PERF_EVENT_IOC_PERIOD,
	      &(uint64_t){(uint64_t)(share * (double)watcher->period)});
	event_start(&watcher->clock);
}

void event_stop(struct event *event)
{
	if (event->is_on)
		ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
	event->is_on = false;
}

/*
 * The kernel's count of written bytes leaves these out. Each is looked up at the start, since a
 * signal handler may be the first to call it; and at need, since a constructor may come earlier.
 */
#define DEFINE_SENDER(name)                                                                 \
	static _Atomic next_fn next_##name;                                                 \
	__attribute__((constructor)) static void find_##name(void)                          \
	{                                                                                   \
		next_##name = (next_fn)dlsym(RTLD_NEXT, #name);                             \
	}                                                                                   \
	EXPORT __typeof__(*(next_fn)0) count_##name __asm__(#name);                         \
	void *count_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, \
			   uintptr_t f)                                                     \
	{                                                                                   \
		if (!next_##name)                                                           \
			find_##name();                                                      \
		if (watcher)                                                                \
			watcher->sends++;                                                   \
		return next_##name(a, b, c, d, e, f);                                       \
	}

DEFINE_SENDER(send)
DEFINE_SENDER(sendto)
DEFINE_SENDER(sendmsg)
DEFINE_SENDER(sendmmsg)
DEFINE_SENDER(msgsnd)

uint64_t output_mark(void)
{
	char text[256];
	long size = watcher->io_fd
			    ? syscall(SYS_pread64, watcher->io_fd, text, sizeof(text) - 1, 0L)
			    : 0;
	text[MAX(size, 0)] = 0;
	uint64_t bytes = 0;
	for (const char *at = strstr(text, "wchar: "); at && *at != '\n' && *at; at++)
		bytes = *at >= '0' && *at <= '9' ? bytes * 10 + (*at - '0') : 0;
	return bytes + watcher->sends;
}
