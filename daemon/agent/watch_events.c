// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A thread's clock and watchpoints. operf holds the perf events, so that the program has no
 * descriptor of ours; they signal the thread. The thread says in its post what it wants of them,
 * and waits for the answer where an access could otherwise be missed.
 */
#include <linux/futex.h>

#include "daemon/agent/next.h"
#include "daemon/agent/watch.h"
#include "libop/base/clock.h"

// operf mostly answers sooner than a thread could go to sleep and wake.
#define SPIN_NS (60 * NS_PER_US)
#define SLEEP_NS (50 * NS_PER_MS)
// On a busy machine, operf may have to wait this long for a CPU.
#define LATENESS_NS (4 * NS_PER_MS)

// The spins are counted too, since a program may have a clock_gettime that stands still.
enum { MOST_SPINS = 10000, MOST_SLEEPS = 4, NAPS_FOR_SILENCE = 8000 };

static void call_operf(const struct agent_post *post)
{
	struct agent_watching *shared = &header->watching;
	size_t index = post - shared->posts;
	shared->calling[index / 64] |= UINT64_C(1) << index % 64;
	if (!atomic_exchange(&shared->bell, 1))
		arch_syscall(SYS_futex, &shared->bell, FUTEX_WAKE, 1);
}

bool events_ask(bool waits)
{
	struct agent_post *post = watcher->post;
	watcher->is_unanswered &= post->answered != watcher->asked;
	watcher->traps_untold = 0;
	post->asked = ++watcher->asked;
	call_operf(post);
	if (!waits || watcher->is_unanswered)
		return false;
	uint64_t until_ns = monotonic_ns() + SPIN_NS;
	for (int spins = 0;
	     post->answered != watcher->asked && spins < MOST_SPINS && monotonic_ns() < until_ns;
	     spins++)
		continue;
	uint32_t answered;
	for (int sleeps = 0; (answered = post->answered) != watcher->asked &&
			     sleeps < MOST_SLEEPS && is_recording();
	     sleeps++)
		arch_syscall(SYS_futex, &post->answered, FUTEX_WAIT, answered,
			     &(struct timespec){.tv_nsec = SLEEP_NS});
	watcher->is_unanswered = answered != watcher->asked;
	return !watcher->is_unanswered;
}

// A tick that is due before operf has started the clock would be missed, as would a short thread.
static void ask_for_clock(uint64_t due_ns)
{
	bool waits = due_ns < LATENESS_NS && !header->is_stalled;
	if (!events_ask(waits) && waits)
		header->is_stalled = true;
}

bool events_open(void)
{
	struct agent_post *post = header->watching.posts, *end = post + AGENT_POSTS;
	for (uint32_t free = POST_FREE; post < end; post++, free = POST_FREE)
		if (post->state == POST_FREE &&
		    atomic_compare_exchange_strong(&post->state, &free, POST_CLAIMED))
			break;
	if (post == end)
		return false;
	*post = (struct agent_post){POST_CLAIMED,     .pid = process->pid,
				    .tid = own_tid(), .claimed_ns = monotonic_ns(),
				    .clock_fd = -1,   .watch_fds = {-1, -1, -1, -1}};
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		watcher->watches[i].state = WATCH_FREE;
	watcher->asked = 0;
	watcher->post = post;
	uint64_t due_ns = watch_begin();
	post->state = POST_OPEN;
	ask_for_clock(due_ns);
	return true;
}

static void end_post(struct agent_post *post, enum post_state ending)
{
	uint32_t open = POST_OPEN;
	if (atomic_compare_exchange_strong(&post->state, &open, ending))
		call_operf(post);
}

void events_close(void)
{
	struct agent_post *post = take(watcher->post);
	if (post && is_recording())
		end_post(post, POST_ENDED);
}

void watch_end_process(bool waits)
{
	struct agent_post *posts = header->watching.posts, *end = posts + AGENT_POSTS;
	for (struct agent_post *post = posts; process->pid && post < end; post++)
		if (post->pid == process->pid)
			end_post(post, waits ? POST_SILENCED : POST_ENDED);
	int naps = 0;
	for (struct agent_post *post = posts; waits && post < end; post++)
		while (post->state >= POST_ENDED && post->pid == process->pid && !header->closed &&
		       naps++ < NAPS_FOR_SILENCE)
			nap();
}

size_t watchpoint_count(void)
{
	struct agent_post *post = watcher->post;
	if (!post->wants_watchpoints) {
		post->wants_watchpoints = true;
		events_ask(true);
	}
	size_t count = 0;
	while (count < AGENT_WATCHES && post->watch_fds[count] >= 0)
		count++;
	return count;
}

void watchpoint_aim(const struct watch *watch)
{
	watcher->post->aims[watch - watcher->watches] =
		watch->address | (watch->kind == WASTE_SILENT_STORES ? AIM_WRITES_ONLY : 0);
}

void watchpoint_stop(const struct watch *watch)
{
	watcher->post->aims[watch - watcher->watches] = 0;
}

void clock_restart(double share)
{
	watcher->post->tick_share = (float)share;
	atomic_thread_fence(memory_order_release);
	watcher->post->ticks++;
}

// The kernel's count of written bytes leaves these out.
#define DEFINE_SENDER(name)                                                     \
	WORD_HOOK(name)                                                         \
	{                                                                       \
		if (watcher)                                                    \
			watcher->sends++;                                       \
		return next_call(NEXT_##name, (uintptr_t[]){a, b, c, d, e, f}); \
	}

DEFINE_SENDER(send)
DEFINE_SENDER(sendto)
DEFINE_SENDER(sendmsg)
DEFINE_SENDER(sendmmsg)
DEFINE_SENDER(msgsnd)

uint64_t output_mark(void)
{
	watcher->post->outputs++;
	// Without an answer there is no mark that another could equal.
	return events_ask(true) ? watcher->post->written + watcher->sends : monotonic_ns();
}
