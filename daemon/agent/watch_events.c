// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A thread's clock and watchpoints. Each may fire only so often before it is given more shots, so
 * that signals cannot pile up. A watchpoint must never run out: some kernels cannot restart one.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/agent/watch.h"

enum { HIGH_DESCRIPTOR = 1 << 14, SHOTS = 64 };

/*
 * Takes a descriptor, and returns one that the program will not miss: above its limit if that can
 * be raised for a moment, or else among the last quarter.
 */
static int move_aside(int fd)
{
	struct rlimit limit;
	if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return 0;
	rlim_t least = MIN(limit.rlim_cur - limit.rlim_cur / 4, HIGH_DESCRIPTOR);
	bool raises =
		limit.rlim_cur <= HIGH_DESCRIPTOR && limit.rlim_max >= 2 * limit.rlim_cur &&
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0;
	int moved = fcntl(fd, F_DUPFD_CLOEXEC, raises ? limit.rlim_cur : least), cause = errno;
	if (raises)
		setrlimit(RLIMIT_NOFILE, &limit);
	syscall(SYS_close, fd);
	errno = cause;
	return MAX(moved, 0);
}

static bool open_event(struct event *event, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.disabled = attr.exclude_kernel = attr.exclude_hv = attr.remove_on_exec = 1;
	int fd = move_aside(
		(int)syscall(SYS_perf_event_open, &attr, 0L, -1L, -1L, PERF_FLAG_FD_CLOEXEC));
	*event = (struct event){.fd = fd,
				.shots_used = attr.type == PERF_TYPE_BREAKPOINT ? SHOTS : 1};
	if (!fd)
		return false;
	ioctl(fd, PERF_EVENT_IOC_ID, &event->id);
	fcntl(fd, F_SETSIG, OUR_SIGNAL);
	fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()});
	fcntl(fd, F_SETFL, O_ASYNC);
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
	size_t count = 0;
	events_close();
	bool has_clock = open_clock();
	while (has_clock && count < AGENT_WATCHES &&
	       open_event(&watcher->watches[count].event,
			  agent_watchpoint((uintptr_t)&watcher->random, true)))
		count++;
	if (count < AGENT_WATCHES) {
		shared->failure = errno;
		*(count ? &shared->has_fewer : &shared->has_none) = true;
	}
	if (!count)
		return events_close();
	if (shared->kinds & WASTE_DEAD_STORES)
		watcher->io_fd = move_aside((int)syscall(
			SYS_openat, AT_FDCWD, "/proc/thread-self/io", O_RDONLY | O_CLOEXEC));
	event_start(&watcher->clock);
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
