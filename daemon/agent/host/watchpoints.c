// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Each event may fire only so often before it is given more shots, so that signals cannot pile up
 * while operf is stopped. A watchpoint that has run out is replaced: some kernels cannot restart
 * one.
 */
#include "daemon/agent/host/watchpoints.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <linux/hw_breakpoint.h>
#include <sys/ioctl.h>

#include "daemon/command/priority.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/map.h"
#include "libop/base/queue.h"
#include "libop/event/access.h"

#define MOST_SILENCING_NS (500 * NS_PER_MS)

enum { ENOUGH_AIMS = 20 }; // for some to be hit

// What operf holds for one post. It believes only this copy of the ids.
struct watched_thread {
	uint32_t pid, tid; // 0 if the post is not open
	uint64_t claimed_ns;
	struct clock *clock; // NULL if it has none
	uint32_t ticks, outputs;
	bool has_tried_watchpoints, is_blind_to_output;
	struct watchpoint {
		int fd;
		uint64_t aim;
		uint32_t traps_made_up; // those that it has been given new shots for
	} watchpoints[AGENT_WATCHES];
};

struct watchpoints {
	struct agent_watching *shared;
	struct clocks *clocks;
	pthread_t server;
	bool is_serving;
	atomic_bool ending;
	_Atomic uint32_t posts_in_use; // none beyond these
	struct map thread_counts;      // by process id
	struct map failures; // whether it has some watchpoints and an errno, to a count of threads
	uint32_t blind_to_output; // threads
	bool has_clocks, has_ticked, has_trapped;
	uint64_t ticks_with_aims;
	uint64_t newcomers[AGENT_POSTS / 64]; // a bit for each post that waits to be opened
	size_t last_newcomer;
	struct watched_thread threads[AGENT_POSTS];
};

static struct perf_event_attr watchpoint_attr(uint64_t aim)
{
	return (struct perf_event_attr){.type = PERF_TYPE_BREAKPOINT,
					.size = sizeof(struct perf_event_attr),
					.sample_period = 1,
					.disabled = !aim,
					.exclude_kernel = 1,
					.exclude_hv = 1,
					.remove_on_exec = 1,
					.bp_type = aim & AIM_WRITES_ONLY ? HW_BREAKPOINT_W
									 : HW_BREAKPOINT_RW,
					.bp_addr = aim & ~AIM_WRITES_ONLY,
					.bp_len = HW_BREAKPOINT_LEN_1};
}

int watchpoint_open(pid_t tid)
{
	struct perf_event_attr attr = watchpoint_attr(0);
	return perf_open(&attr, tid, -1, -1);
}

// Whether one of the sets of signals in a thread's status has ours.
static bool has_signal(const struct watched_thread *thread, const char *set)
{
	autofree char *path = format_text("/proc/%u/task/%u/status", thread->pid, thread->tid);
	autofree char *bits = file_read_field(path, set);
	return bits && (strtoull(bits, NULL, 16) >> (AGENT_SIGNAL - 1) & 1);
}

// A post can name any process, and operf may have the right to signal them all.
static bool has_agent(uint32_t pid, uint32_t tid)
{
	autofree char *path = format_text("/proc/%u/task/%u/maps", pid, tid), *line = NULL;
	autofclose FILE *maps = fopen(path, "re");
	for (size_t size = 0; maps && getline(&line, &size, maps) > 0;)
		if (strstr(line, "/memfd:" AGENT_MEMORY))
			return true;
	return false;
}

static void count_failure(struct watchpoints *watchpoints, bool has_some)
{
	if (errno != ESRCH) // it has ended already
		map_add(&watchpoints->failures, map_key(has_some, errno), 1);
}

static void thread_close(struct watchpoints *watchpoints, struct watched_thread *thread)
{
	if (!thread->clock)
		return;
	uint64_t others = map_remove(&watchpoints->thread_counts, thread->pid) - 1;
	if (others)
		map_put(&watchpoints->thread_counts, thread->pid, others);
	clock_close(take(thread->clock));
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		close_indirect(&thread->watchpoints[i].fd);
}

// After exec, the last program's watchpoints keep their debug registers until they are closed.
static void close_last_program(struct watchpoints *watchpoints, const struct watched_thread *leader)
{
	for (struct watched_thread *at = watchpoints->threads;
	     at < watchpoints->threads + watchpoints->posts_in_use; at++)
		if (at->pid == leader->pid && at->claimed_ns < leader->claimed_ns)
			thread_close(watchpoints, at);
}

static void thread_open(struct watchpoints *watchpoints, struct watched_thread *thread,
			struct agent_post *post)
{
	*thread = (struct watched_thread){
		.pid = post->pid, .tid = post->tid, .claimed_ns = post->claimed_ns};
	if (thread->tid == thread->pid)
		close_last_program(watchpoints, thread);
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		thread->watchpoints[i].fd = -1;
	thread->clock = clock_open(watchpoints->clocks, thread->tid, post);
	if (!thread->clock)
		return count_failure(watchpoints, false);
	// An exec from now on removes the event. After an earlier one, our signal would be fatal.
	if (!has_signal(thread, "SigCgt") || (!map_get(&watchpoints->thread_counts, thread->pid) &&
					      !has_agent(thread->pid, thread->tid)))
		return clock_close(take(thread->clock));
	map_add(&watchpoints->thread_counts, thread->pid, 1);
	watchpoints->has_clocks = true;
	post->clock_fd = clock_descriptor(thread->clock);
}

static bool watchpoint_replace(struct watched_thread *thread, struct agent_post *post, size_t i)
{
	struct watchpoint *watchpoint = &thread->watchpoints[i];
	close_indirect(&watchpoint->fd);
	*watchpoint =
		(struct watchpoint){.fd = event_route_signals(watchpoint_open((pid_t)thread->tid),
							      thread->tid, AGENT_SIGNAL),
				    .traps_made_up = post->traps[i] - AGENT_SHOTS};
	post->watch_fds[i] = watchpoint->fd;
	return watchpoint->fd >= 0;
}

// Only threads that have run for a tick get these.
static void open_watchpoints(struct watchpoints *watchpoints, struct watched_thread *thread,
			     struct agent_post *post)
{
	thread->has_tried_watchpoints = true;
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		if (!watchpoint_replace(thread, post, i))
			return count_failure(watchpoints, i > 0);
}

static void watchpoint_update(struct watchpoint *watchpoint, uint64_t aim, uint32_t traps)
{
	uint32_t used = MIN(traps - watchpoint->traps_made_up, AGENT_SHOTS);
	struct perf_event_attr attr = watchpoint_attr(aim);
	bool is_refused = aim && aim != watchpoint->aim &&
			  ioctl(watchpoint->fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &attr) < 0;
	if (is_refused || (!aim && watchpoint->aim))
		ioctl(watchpoint->fd, PERF_EVENT_IOC_DISABLE, 0);
	watchpoint->aim = is_refused ? 0 : aim;
	if (watchpoint->aim && used >= AGENT_SHOTS / 4 &&
	    ioctl(watchpoint->fd, PERF_EVENT_IOC_REFRESH, used) == 0)
		watchpoint->traps_made_up = traps;
}

/*
 * The kernel's count of the bytes that the thread has passed to write and its kin. If that cannot
 * be read it grows all the same, so that no store is wrongly called dead.
 */
static void read_written(struct watchpoints *watchpoints, struct watched_thread *thread,
			 struct agent_post *post)
{
	autofree char *path = format_text("/proc/%u/task/%u/io", thread->pid, thread->tid);
	autofree char *bytes = file_read_field(path, "wchar");
	post->written = bytes ? strtoull(bytes, NULL, 10) : post->written + 1;
	watchpoints->blind_to_output += !bytes && !thread->is_blind_to_output;
	thread->is_blind_to_output |= !bytes;
}

static void thread_update(struct watchpoints *watchpoints, struct watched_thread *thread,
			  struct agent_post *post)
{
	if (post->wants_watchpoints && !thread->has_tried_watchpoints)
		open_watchpoints(watchpoints, thread, post);
	unsigned ran_out = atomic_exchange(&post->ran_out, 0);
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		if (thread->watchpoints[i].fd >= 0 &&
		    (!(ran_out >> i & 1) || watchpoint_replace(thread, post, i)))
			watchpoint_update(&thread->watchpoints[i], post->aims[i], post->traps[i]);
	if (post->outputs != thread->outputs) {
		thread->outputs = post->outputs;
		read_written(watchpoints, thread, post);
	}
	uint32_t ticks = post->ticks;
	if (ticks == thread->ticks)
		return;
	watchpoints->has_ticked |= thread->ticks != 0; // the first start follows no tick
	bool has_aims = false;
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		has_aims |= thread->watchpoints[i].aim != 0;
	watchpoints->ticks_with_aims += has_aims;
	thread->ticks = ticks;
	atomic_thread_fence(memory_order_acquire); // with the one in clock_restart
	double share = post->tick_share;
	clock_start(thread->clock, share > 0 && share < 2 ? share : 1);
}

/*
 * Even the return from a handler is a system call. The signal is pending until the thread next
 * runs, and then blocked until it has returned.
 */
static void wait_for_silence(const struct watched_thread *thread, uint64_t until_ns)
{
	while ((has_signal(thread, "SigPnd") || has_signal(thread, "SigBlk")) &&
	       monotonic_ns() < until_ns)
		usleep(200);
}

static void serve_post(struct watchpoints *watchpoints, size_t index, uint64_t *silencing_ns)
{
	struct agent_post *post = &watchpoints->shared->posts[index];
	struct watched_thread *thread = &watchpoints->threads[index];
	uint32_t state = post->state, asked = post->asked;
	if (state < POST_OPEN)
		return;
	if (index >= watchpoints->posts_in_use)
		watchpoints->posts_in_use = index + 1;
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		watchpoints->has_trapped |= post->traps[i] != 0;
	if (state != POST_OPEN)
		thread_close(watchpoints, thread);
	else if (!thread->tid && post->tid)
		thread_open(watchpoints, thread, post);
	if (thread->clock)
		thread_update(watchpoints, thread, post);
	if (atomic_exchange(&post->answered, asked) != asked)
		syscall(SYS_futex, &post->answered, FUTEX_WAKE, 1);
	if (state == POST_OPEN)
		return;
	if (state == POST_SILENCED && thread->tid) {
		*silencing_ns = *silencing_ns ?: monotonic_ns() + MOST_SILENCING_NS;
		wait_for_silence(thread, *silencing_ns);
	}
	thread->tid = 0;
	post->state = POST_FREE;
}

// There must be one. They take turns, so that none is passed over for ever.
static size_t take_newcomer(struct watchpoints *watchpoints)
{
	size_t index = watchpoints->last_newcomer;
	do
		index = (index + 1) % AGENT_POSTS;
	while (!(watchpoints->newcomers[index / 64] >> index % 64 & 1));
	watchpoints->newcomers[index / 64] &= ~(UINT64_C(1) << index % 64);
	return watchpoints->last_newcomer = index;
}

/*
 * Answers all that call, but opens the events of one new thread only: a crowd of those would keep
 * the others waiting until they give up. Returns whether there was one.
 */
static bool serve_callers(struct watchpoints *watchpoints)
{
	struct agent_watching *shared = watchpoints->shared;
	uint64_t silencing_ns = 0;
	bool some_wait = false;
	for (size_t word = 0; word < ARRAY_SIZE(shared->calling); word++) {
		uint64_t *newcomers = &watchpoints->newcomers[word];
		uint64_t bits =
			shared->calling[word] ? atomic_exchange(&shared->calling[word], 0) : 0;
		for (; bits; bits &= bits - 1) {
			size_t index = 64 * word + __builtin_ctzll(bits);
			if (shared->posts[index].state == POST_OPEN &&
			    !watchpoints->threads[index].tid)
				*newcomers |= bits & -bits;
			else
				serve_post(watchpoints, index, &silencing_ns);
		}
		some_wait |= *newcomers != 0;
	}
	if (some_wait)
		serve_post(watchpoints, take_newcomer(watchpoints), &silencing_ns);
	return some_wait;
}

static void *serve(void *context)
{
	struct watchpoints *watchpoints = context;
	struct agent_watching *shared = watchpoints->shared;
	ask_for_priority();
	while (!watchpoints->ending) {
		shared->bell = 0;
		if (!serve_callers(watchpoints) && !watchpoints->ending)
			syscall(SYS_futex, &shared->bell, FUTEX_WAIT, 0,
				&(struct timespec){.tv_sec = 1});
	}
	for (size_t i = 0; i < watchpoints->posts_in_use; i++)
		thread_close(watchpoints, &watchpoints->threads[i]);
	return NULL;
}

static void ring_bell(struct agent_watching *shared)
{
	shared->bell = 1;
	syscall(SYS_futex, &shared->bell, FUTEX_WAKE, 1);
}

static void stop_serving(struct watchpoints *watchpoints)
{
	if (!watchpoints->is_serving)
		return;
	watchpoints->is_serving = false;
	watchpoints->ending = true;
	ring_bell(watchpoints->shared);
	pthread_join(watchpoints->server, NULL);
}

struct watchpoints *watchpoints_create(struct agent_watching *shared, struct clocks *clocks)
{
	struct watchpoints *watchpoints = xcalloc(1, sizeof(*watchpoints));
	watchpoints->shared = shared;
	watchpoints->clocks = clocks;
	return watchpoints;
}

void watchpoints_destroy(struct watchpoints *watchpoints)
{
	if (!watchpoints)
		return;
	stop_serving(watchpoints);
	clocks_destroy(watchpoints->clocks);
	map_free(&watchpoints->thread_counts);
	map_free(&watchpoints->failures);
	free(watchpoints);
}

struct error *watchpoints_start(struct watchpoints *watchpoints)
{
	TRY(thread_start(&watchpoints->server, "oplens-watch", serve, watchpoints));
	watchpoints->is_serving = true;
	return NULL;
}

void watchpoints_retire(struct watchpoints *watchpoints, uint32_t pid, uint64_t time_ns)
{
	struct agent_watching *shared = watchpoints->shared;
	for (size_t i = 0; i < watchpoints->posts_in_use; i++) {
		struct agent_post *post = &shared->posts[i];
		uint32_t open = POST_OPEN;
		if (post->state != POST_OPEN || post->pid != pid || post->claimed_ns > time_ns ||
		    !atomic_compare_exchange_strong(&post->state, &open, POST_ENDED))
			continue;
		shared->calling[i / 64] |= UINT64_C(1) << i % 64;
		ring_bell(shared);
	}
}

static void note_threads(string_vec *notes, uint64_t count, bool has_some, const char *cause)
{
	strings_add(notes, "%" PRIu64 " thread%s had %s: %s.", count, count == 1 ? "" : "s",
		    has_some ? "fewer than four watchpoints, and so fewer distant pairs are seen"
			     : "no watchpoints, and so no wasted accesses are seen there",
		    cause);
}

static void note_silence(const struct watchpoints *watchpoints, bool was_busy, string_vec *notes)
{
	if (was_busy && watchpoints->has_clocks && !watchpoints->has_ticked)
		strings_add(
			notes,
			"The clock that sets the watchpoints never ticked, though the program was busy: it blocks signal 33 without libc, or its time went to the kernel or to processes without the agent. 'operf --exact --redundancy' needs no clock.");
	if (watchpoints->ticks_with_aims >= ENOUGH_AIMS && !watchpoints->has_trapped)
		strings_add(
			notes,
			"Watchpoints were set, but none ever trapped, as under a hypervisor that ignores the debug registers. 'operf --exact --redundancy' needs none.");
}

void watchpoints_finish(struct watchpoints *watchpoints, bool was_busy, string_vec *notes)
{
	stop_serving(watchpoints);
	clocks_explain(watchpoints->clocks, notes);
	note_silence(watchpoints, was_busy, notes);
	for (struct map_slot *slot = NULL; (slot = map_next(&watchpoints->failures, slot));) {
		int cause = (int)slot->key;
		note_threads(
			notes, slot->value, slot->key >> 32,
			cause == ENOSPC ? "something else has them, such as a debugger"
			: cause == EMFILE
				? "operf needs five to seven descriptors for each, so raise 'ulimit -Hn'"
			: cause == EACCES ? "the process had changed its user or was not dumpable"
					  : strerror(cause));
	}
	if (watchpoints->blind_to_output)
		strings_add(
			notes,
			"In %u of the threads only stores to the stack are found dead: their /proc/PID/io could not be read.",
			watchpoints->blind_to_output);
	uint32_t unserved = watchpoints->shared->unserved;
	if (unserved)
		note_threads(
			notes, unserved, false,
			"there were too many at once, or too little address space ('ulimit -v')");
}
