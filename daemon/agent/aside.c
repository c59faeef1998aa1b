// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Stepping aside: the agent stops for good in a process that it would otherwise disturb. One thread
 * does it for all, and first waits until the others have left the agent's system calls and memory.
 */
#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "daemon/agent/agent.h"
#include "libop/base/clock.h"

// Each comes to a few seconds. Only a thread that is stopped within the agent takes that long.
enum { MOST_NAPS = 10000, MOST_SPINS = 1 << 30 };

// A forked child inherits these, as it does the limits and filters that led to them.
static _Atomic bool has_stepped_aside, is_forbidden;
static bool has_given_back;
static _Atomic int calls; // the sum of all threads' depths
static _Atomic bool is_stepping_aside;

static void forget_other_threads(void)
{
	calls = thread.calls;
	is_stepping_aside = false;
}

__attribute__((constructor(101))) static void follow_forks(void)
{
	pthread_atfork(NULL, NULL, forget_other_threads);
}

// The count is raised before the flag is read; agent_step_aside takes them in the other order.
bool calls_begin(void)
{
	if (is_forbidden)
		return false;
	thread.calls++;
	calls++;
	if (!is_forbidden)
		return true;
	calls_end();
	return false;
}

void calls_end(void)
{
	calls--;
	thread.calls--;
}

void calls_forbid(void)
{
	is_forbidden = true;
}

bool calls_are_forbidden(void)
{
	return is_forbidden;
}

void nap(void)
{
	arch_syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 200000}, NULL);
}

void agent_report(enum coverage coverage)
{
	if (!is_recording())
		return;
	process->rules_slot->coverage_ns = monotonic_ns();
	process->rules_slot->coverage = coverage;
}

void agent_stay_out(void)
{
	has_stepped_aside = true;
}

bool agent_has_stepped_aside(void)
{
	return has_stepped_aside;
}

static bool is_single_threaded(void)
{
	extern char __libc_single_threaded __attribute__((weak));
	return &__libc_single_threaded && __libc_single_threaded;
}

static bool wait_for_calls(void)
{
	for (int naps = 0; calls > thread.calls && naps < MOST_NAPS; naps++)
		nap();
	return calls <= thread.calls;
}

// After the barrier, a thread either shows that it is writing or sees that the phase is off.
static bool wait_for_writers(void)
{
	if (arch_syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) < 0 ||
	    arch_syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) < 0)
		return false;
	int naps = 0;
	for (uint32_t i = 0; i < process->ring_count; i++)
		for (; process->rings[i].slot->is_writing && naps < MOST_NAPS; naps++)
			nap();
	return naps < MOST_NAPS;
}

static void unmap(const volatile void *start, size_t size)
{
	if (start)
		arch_syscall(SYS_munmap, start, size);
}

// Other threads may still look at the header and the table of rings, so those have to stay.
static void give_back(void)
{
	struct process_state *state = process;
	if (!state || has_given_back || (!is_single_threaded() && !wait_for_writers()))
		return;
	has_given_back = true;
	for (uint32_t i = 0; i < state->ring_count; i++) {
		unmap(state->rings[i].bytes, AGENT_SLOT_SIZE);
		unmap(state->rings[i].path, sizeof(struct path));
	}
	unmap(state->rules, AGENT_SLOT_SIZE);
	unmap(state->seen, sizeof(state->seen));
	if (!is_single_threaded())
		return;
	process = NULL;
	unmap(state, offsetof(struct process_state, seen));
	unmap(header, AGENT_SLOT_SIZE);
}

// From within the agent, its memory cannot be taken away.
static void step_aside(enum coverage cause, bool is_within)
{
	agent_join(); // so that operf hears of it
	agent_report(cause);
	has_stepped_aside = true;
	if (process)
		process->phase = PHASE_OFF;
	if (cause >= COVERAGE_SANDBOX)
		calls_forbid();
	bool is_alone = wait_for_calls();
	if (watch_end_process && process)
		watch_end_process(cause >= COVERAGE_DEBUGGED);
	if (is_alone && !is_within)
		give_back();
}

void agent_step_aside(enum coverage cause)
{
	bool is_within = thread.calls || thread.is_writing;
	// The thread that is at it may have forbidden system calls already, so this one spins.
	for (int spins = 0; is_stepping_aside || atomic_exchange(&is_stepping_aside, true); spins++)
		if (is_within || spins == MOST_SPINS)
			return cause >= COVERAGE_SANDBOX ? calls_forbid() : (void)0;
	if (calls_begin()) {
		// The child of vfork has our memory, but its limits and filters are not our
		// process's.
		if (!is_recording() || !is_on_borrowed_thread())
			step_aside(cause, is_within);
		calls_end();
	}
	is_stepping_aside = false;
}

uint64_t memory_limit(void)
{
	struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY}, data = space;
	arch_syscall(SYS_prlimit64, 0, RLIMIT_AS, NULL, &space);
	arch_syscall(SYS_prlimit64, 0, RLIMIT_DATA, NULL, &data);
	return MIN(space.rlim_cur, data.rlim_cur);
}

bool memory_fits(size_t size, uint64_t limit)
{
	return (process ? process->mapped : 0) + size <= limit / AGENT_SHARE_OF_LIMIT;
}

bool agent_gives_way(size_t size)
{
	if (!size || !process || has_given_back || !calls_begin())
		return false;
	uint64_t limit = memory_limit();
	calls_end();
	if (limit == RLIM_INFINITY || size >= limit)
		return false;
	agent_step_aside(COVERAGE_MEMORY_LIMIT);
	return has_given_back;
}
