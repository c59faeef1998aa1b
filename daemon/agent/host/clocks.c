// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/agent/host/clocks.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "daemon/command/priority.h"
#include "libop/base/clock.h"
#include "libop/base/map.h"
#include "libop/base/queue.h"
#include "libop/event/access.h"

// It also repeats at this rate for as long as the thread is in the kernel.
#define SOON_NS (25 * NS_PER_US)

enum {
	SPARE_DESCRIPTORS = 128, // for the rest of operf
	MOST_KINDS = 4,		 // of core
	// glibc keeps this one for pthread_cancel, so it is none that operf has to pass on.
	OVERFLOW_SIGNAL = 32,
	INSTRUCTIONS_IN_NS = 4, // a guess, until some have been counted
	WATCHDOG_PERIODS = 3,
	LEAST_MEAN = 100000, // instructions; the agent's own would make up much of a shorter period
	LEAST_PERIOD = 1000,
	TRIAL_ROUNDS = 100,
	TRIAL_TURNS = 100000, // in each
};

// Of the instructions that a thread runs on one kind of core.
struct instruction_counter {
	int fd;
	uint64_t count, running_ns; // as last read
	uint64_t due;		    // the count at which it overflows; 0 once it has
	uint64_t mean;		    // of the periods, when that one was drawn
};

struct clock {
	struct clocks *clocks;
	struct agent_post *post;
	int timer;
	bool is_watchdog;
	size_t counter_count; // 0 if the timer alone spaces the ticks
	struct instruction_counter counters[MOST_KINDS];
};

struct clocks {
	uint64_t period_ns;
	size_t kind_count; // 0 if no instructions are counted
	struct perf_event_attr attrs[MOST_KINDS];
	pthread_t listener;
	uint32_t listener_tid; // 0 if there is none
	sem_t has_tried;
	atomic_bool ending;
	pthread_mutex_t lock;		   // of what follows, and of each clock
	struct map by_counter;		   // a descriptor, to its clock
	uint64_t instructions, running_ns; // of all threads so far
	const char *trouble;		   // why the counters were given up, if they were
};

static const char taken[] = "others had pinned all the counters";
static const char idle[] = "the counter stood still, as under a hypervisor that withholds the PMU";

int event_route_signals(int event, uint32_t tid, int signal)
{
	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	if (event < 0)
		return -1;
	errno = EMFILE;
	if ((rlim_t)event + SPARE_DESCRIPTORS < limit.rlim_cur &&
	    fcntl(event, F_SETSIG, signal) == 0 &&
	    fcntl(event, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, (pid_t)tid}) == 0 &&
	    fcntl(event, F_SETFL, O_ASYNC) == 0)
		return event;
	int cause = errno;
	close(event);
	errno = cause;
	return -1;
}

static struct perf_event_attr clock_attr(uint32_t type, uint64_t config)
{
	return (struct perf_event_attr){.type = type,
					.size = sizeof(struct perf_event_attr),
					.config = config,
					.sample_period = LEAST_PERIOD,
					.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING,
					.disabled = 1,
					.exclude_kernel = 1,
					.exclude_hv = 1,
					.remove_on_exec = 1};
}

static void set_period(int event, uint64_t period)
{
	ioctl(event, PERF_EVENT_IOC_PERIOD, &period);
}

// The instructions in a period, at the rate that the program has shown.
static uint64_t mean_period(const struct clocks *clocks)
{
	if (!clocks->instructions || !clocks->running_ns)
		return clocks->period_ns * INSTRUCTIONS_IN_NS;
	double rate = (double)clocks->instructions / (double)clocks->running_ns;
	return MAX((uint64_t)(rate * (double)clocks->period_ns), LEAST_MEAN);
}

static bool open_counters(struct clock *clock, uint32_t tid)
{
	struct clocks *clocks = clock->clocks;
	for (size_t i = 0; i < clocks->kind_count; i++) {
		int fd = event_route_signals(perf_open(&clocks->attrs[i], (pid_t)tid, -1, -1),
					     clocks->listener_tid, OVERFLOW_SIGNAL);
		if (fd < 0)
			return false;
		clock->counters[clock->counter_count++] = (struct instruction_counter){.fd = fd};
		map_put_pointer(&clocks->by_counter, fd, clock);
	}
	return true;
}

static void close_counters(struct clock *clock)
{
	while (clock->counter_count) {
		int fd = clock->counters[--clock->counter_count].fd;
		map_remove(&clock->clocks->by_counter, fd);
		close(fd);
	}
}

/*
 * Credits the next tick with each period that has run out, and returns the instructions since the
 * last reading. A pinned event that once found no counter is off for good, and reads as empty.
 */
static uint64_t read_counters(struct clock *clock)
{
	struct clocks *clocks = clock->clocks;
	uint64_t before = clocks->instructions;
	for (size_t i = 0; i < clock->counter_count; i++) {
		struct instruction_counter *counter = &clock->counters[i];
		struct {
			uint64_t count, running_ns;
		} now;
		if (read(counter->fd, &now, sizeof(now)) != sizeof(now)) {
			clocks->trouble = clocks->trouble ?: taken;
			continue;
		}
		clocks->instructions += now.count - counter->count;
		clocks->running_ns += now.running_ns - counter->running_ns;
		counter->count = now.count;
		counter->running_ns = now.running_ns;
		if (counter->due && counter->count >= counter->due) {
			counter->due = 0;
			clock->post->instructions += counter->mean;
		}
	}
	return clocks->instructions - before;
}

static void stop_counters(const struct clock *clock)
{
	for (size_t i = 0; i < clock->counter_count; i++)
		if (clock->counters[i].due)
			ioctl(clock->counters[i].fd, PERF_EVENT_IOC_DISABLE, 0);
}

/*
 * One that has not overflowed keeps its place in the period. So each stands for its own kind of
 * core however the thread moves, and a change of the mean adds no tick and drops none.
 */
static void start_counter(struct instruction_counter *counter, uint64_t mean, double share)
{
	bool goes_on = counter->due;
	if (goes_on)
		share = (double)(counter->due - counter->count) / (double)counter->mean;
	uint64_t period = MAX((uint64_t)(share * (double)mean), LEAST_PERIOD);
	counter->due = counter->count + period;
	counter->mean = mean;
	set_period(counter->fd, period);
	if (goes_on)
		ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
	else
		ioctl(counter->fd, PERF_EVENT_IOC_REFRESH, 1);
}

struct clock *clock_open(struct clocks *clocks, uint32_t tid, struct agent_post *post)
{
	struct perf_event_attr attr = clock_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK);
	int timer = event_route_signals(perf_open(&attr, (pid_t)tid, -1, -1), tid, AGENT_SIGNAL);
	if (timer < 0)
		return NULL;
	struct clock *clock = xmalloc(sizeof(*clock));
	*clock = (struct clock){.clocks = clocks, .post = post, .timer = timer};
	pthread_mutex_lock(&clocks->lock);
	int cause = clocks->trouble || open_counters(clock, tid) ? 0 : errno;
	pthread_mutex_unlock(&clocks->lock);
	if (!cause)
		return clock;
	clock_close(clock);
	errno = cause;
	return NULL;
}

void clock_close(struct clock *clock)
{
	if (!clock)
		return;
	pthread_mutex_lock(&clock->clocks->lock);
	read_counters(clock); // threads may all end before their watchdogs fire
	close_counters(clock);
	pthread_mutex_unlock(&clock->clocks->lock);
	close(clock->timer);
	free(clock);
}

int clock_descriptor(const struct clock *clock)
{
	return clock->timer;
}

void clock_start(struct clock *clock, double share)
{
	struct clocks *clocks = clock->clocks;
	struct agent_post *post = clock->post;
	pthread_mutex_lock(&clocks->lock);
	stop_counters(clock);
	uint64_t before_ns = clocks->running_ns;
	// A watchdog fires only in user mode, so by then some instructions have run.
	if (!read_counters(clock) && clock->is_watchdog &&
	    clocks->running_ns - before_ns > clocks->period_ns)
		clocks->trouble = clocks->trouble ?: idle;
	if (clocks->trouble)
		close_counters(clock);
	uint64_t mean = mean_period(clocks);
	for (size_t i = 0; i < clock->counter_count; i++)
		start_counter(&clock->counters[i], mean, share);
	// A timer that takes over keeps to the scale of what has been counted.
	post->by_instructions = clock->counter_count || clocks->instructions;
	if (!clock->counter_count)
		post->instructions = mean;
	clock->is_watchdog = clock->counter_count && !post->instructions;
	set_period(clock->timer, !clock->counter_count
					 ? (uint64_t)(share * (double)clocks->period_ns) + 1
				 : clock->is_watchdog ? WATCHDOG_PERIODS * clocks->period_ns
						      : SOON_NS);
	ioctl(clock->timer, PERF_EVENT_IOC_REFRESH, 1);
	pthread_mutex_unlock(&clocks->lock);
}

// The counts decide, since the signal may be for an earlier holder of the descriptor.
static void take_overflow(struct clocks *clocks, int fd)
{
	pthread_mutex_lock(&clocks->lock);
	struct clock *clock = map_get_pointer(&clocks->by_counter, fd);
	if (clock && read_counters(clock)) {
		clock->is_watchdog = false;
		if (clock->post->instructions)
			set_period(clock->timer, SOON_NS);
	}
	pthread_mutex_unlock(&clocks->lock);
}

// glibc's own functions leave this signal out of every set.
static const uint64_t overflow_set = UINT64_C(1) << (OVERFLOW_SIGNAL - 1);

static bool await_overflow(siginfo_t *info, const struct timespec *timeout)
{
	return syscall(SYS_rt_sigtimedwait, &overflow_set, info, timeout, sizeof(overflow_set)) > 0;
}

// A hypervisor may show a PMU that does not count, or that never interrupts.
static void try_counters(struct clocks *clocks)
{
	struct agent_post post = {0};
	struct clock clock = {.clocks = clocks, .post = &post};
	siginfo_t info;
	if (!open_counters(&clock, clocks->listener_tid))
		clocks->trouble = "the kernel refused the event 'instructions'";
	for (size_t i = 0; i < clock.counter_count; i++)
		start_counter(&clock.counters[i], LEAST_PERIOD, 1);
	bool has_interrupted = false;
	for (int round = 0; round < TRIAL_ROUNDS && !has_interrupted; round++) {
		for (int turn = 0; turn < TRIAL_TURNS; turn++)
			__asm__ volatile("");
		has_interrupted = await_overflow(&info, &(struct timespec){0});
	}
	bool has_counted = read_counters(&clock);
	if (!clocks->trouble && !has_interrupted)
		clocks->trouble = has_counted ? "the counter raised no interrupt" : idle;
	close_counters(&clock);
	clocks->instructions = clocks->running_ns = 0;
	clocks->kind_count = clocks->trouble ? 0 : clocks->kind_count;
}

static void *listen_for_overflows(void *context)
{
	struct clocks *clocks = context;
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &overflow_set, NULL, sizeof(overflow_set));
	ask_for_priority();
	clocks->listener_tid = gettid();
	try_counters(clocks);
	sem_post(&clocks->has_tried);
	// The time limit is for a signal to end that found the user's queue full.
	for (siginfo_t info; !clocks->ending;)
		if (await_overflow(&info, &(struct timespec){.tv_sec = 1}) && info.si_code > 0)
			take_overflow(clocks, info.si_fd);
	return NULL;
}

/*
 * Pinned, a counter never takes turns with other events. It is not precise: the agent sees the
 * registers of a later moment anyway, and PEBS would gather its records without interrupts.
 */
static struct error *start_counting(struct clocks *clocks, const struct machine *machine)
{
	cleanup(events_free) event_vec events = {0};
	TRY(events_parse(machine, "instructions", false, &events));
	vec_each (encoding, &events.at->encodings) {
		if (clocks->kind_count == MOST_KINDS)
			return error_new("too many kinds of core");
		clocks->attrs[clocks->kind_count] =
			clock_attr(encoding->attr.type, encoding->attr.config);
		clocks->attrs[clocks->kind_count++].pinned = 1;
	}
	TRY(thread_start(&clocks->listener, "oplens-count", listen_for_overflows, clocks));
	TEMP_FAILURE_RETRY(sem_wait(&clocks->has_tried));
	return NULL;
}

struct clocks *clocks_create(const struct machine *machine, uint64_t period_ns)
{
	struct clocks *clocks = xmalloc(sizeof(*clocks));
	*clocks = (struct clocks){.period_ns = period_ns, .lock = PTHREAD_MUTEX_INITIALIZER};
	sem_init(&clocks->has_tried, 0, 0);
	struct error *error = machine ? start_counting(clocks, machine) : NULL;
	if (error) {
		clocks->kind_count = 0;
		clocks->trouble = "the counters could not be set up";
	}
	error_free(error);
	return clocks;
}

void clocks_destroy(struct clocks *clocks)
{
	if (!clocks)
		return;
	if (clocks->listener_tid) {
		clocks->ending = true;
		tgkill(getpid(), (pid_t)clocks->listener_tid, OVERFLOW_SIGNAL);
		pthread_join(clocks->listener, NULL);
	}
	sem_destroy(&clocks->has_tried);
	map_free(&clocks->by_counter);
	free(clocks);
}

bool clocks_count_instructions(const struct clocks *clocks)
{
	return clocks->kind_count;
}

void clocks_explain(const struct clocks *clocks, string_vec *notes)
{
	if (clocks->trouble)
		strings_add(
			notes,
			"%s timer spaced the watchpoints in place of a count of instructions, so code that stalls counts for more than its share: %s.",
			clocks->kind_count ? "For part of the run, the" : "The", clocks->trouble);
}
