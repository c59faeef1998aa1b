// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/relay.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/queue.h"

/*
 * timeout(1) signals its child and then the group; systemd, each process of a cgroup in turn. So a
 * signal is held for a moment, in which a witness may get it too, and longer while its sender runs.
 */
#define SHORTEST_HOLD_NS (20 * NS_PER_MS)
#define LONGEST_HOLD_NS (250 * NS_PER_MS)

#define THREAD_NAME "oplens-relay" // while there is a recording to detach from
#define DETACH_VALUE UINT64_C(0x6f706c656e732d64)

enum { HOLD_STEP_MS = 5, FOLLOW_MS = 50, SYNC_MS = 1000, MOST_SYNCS = 8 };

struct arrival {
	struct signalfd_siginfo info;
	uint64_t time_ns;
	unsigned witnessed; // a bit for each witness that got it
};

typedef VEC(struct arrival) arrival_vec;

struct relay {
	struct job_control *control;
	struct workload *workload;
	pid_t parent;
	int signals, faults[2], news_fd, wake_fd;
	pthread_t thread;
	bool is_started;
	atomic_bool is_quitting, is_detached; // wake_fd is signalled once either is set
	arrival_vec held;		      // signals that we got, in order
	arrival_vec sightings;		      // those that witnesses got, until matched or too old
	pthread_mutex_t lock;		      // for the news
	struct relay_news news;
};

/*
 * These cannot be blocked, or a fault of our own would skip its handler. Their handler writes the
 * ones that somebody sent to a pipe, as a signalfd would give them.
 */
static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
static struct sigaction fault_actions[NSIG];
static int fault_pipe = -1;

static void take_fault(int number, siginfo_t *info, void *context)
{
	int saved = errno;
	const struct sigaction *earlier = &fault_actions[number];
	struct signalfd_siginfo sent = {.ssi_signo = number,
					.ssi_code = info->si_code,
					.ssi_pid = info->si_pid,
					.ssi_uid = info->si_uid,
					.ssi_ptr = (uintptr_t)info->si_ptr};
	if (info->si_code <= 0)
		(void)!write(fault_pipe, &sent, sizeof(sent));
	else if (earlier->sa_flags & SA_SIGINFO)
		earlier->sa_sigaction(number, info, context);
	else if (sigaction(number, earlier, NULL) == 0 && number == SIGSYS)
		raise(number); // any other instruction faults again
	errno = saved;
}

struct relay *relay_create(struct job_control *control)
{
	struct relay *relay = xmalloc(sizeof(*relay));
	*relay = (struct relay){.control = control,
				.workload = control->workload,
				.parent = getppid(),
				.faults = {-1, -1},
				.lock = PTHREAD_MUTEX_INITIALIZER};
	sigset_t set;
	sigfillset(&set);
	struct sigaction action = {.sa_sigaction = take_fault,
				   .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
	if (pipe2(relay->faults, O_CLOEXEC | O_NONBLOCK) == 0)
		fault_pipe = relay->faults[1];
	for (size_t i = 0; i < ARRAY_SIZE(fault_signals); i++) {
		sigdelset(&set, fault_signals[i]);
		sigaction(fault_signals[i], &action, &fault_actions[fault_signals[i]]);
	}
	sigprocmask(SIG_SETMASK, &set, NULL);
	relay->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	relay->news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	relay->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return relay;
}

void relay_destroy(struct relay *relay)
{
	if (!relay)
		return;
	if (relay->is_started) {
		relay->is_quitting = true;
		eventfd_write(relay->wake_fd, 1);
		pthread_join(relay->thread, NULL);
	}
	fault_pipe = -1;
	close_indirect(&relay->faults[0]);
	close_indirect(&relay->faults[1]);
	close_indirect(&relay->signals);
	close_indirect(&relay->news_fd);
	close_indirect(&relay->wake_fd);
	vec_free(&relay->held);
	vec_free(&relay->sightings);
	free(relay);
}

static void publish(struct relay *relay, struct relay_news news)
{
	pthread_mutex_lock(&relay->lock);
	relay->news.has_ended |= news.has_ended;
	relay->news.is_asked_to_detach |= news.is_asked_to_detach;
	if (news.request) {
		relay->news.request = news.request;
		relay->news.request_ns = news.request_ns;
	}
	pthread_mutex_unlock(&relay->lock);
	eventfd_write(relay->news_fd, 1);
}

struct relay_news relay_news(struct relay *relay)
{
	eventfd_read(relay->news_fd, &(eventfd_t){0});
	pthread_mutex_lock(&relay->lock);
	struct relay_news news = relay->news;
	pthread_mutex_unlock(&relay->lock);
	return news;
}

int relay_fd(const struct relay *relay)
{
	return relay->news_fd;
}

// Whether it tells of our own children, limits or writes, or is a witness waking us.
static bool is_about_us(const struct relay *relay, const struct signalfd_siginfo *info)
{
	pid_t sender = (pid_t)info->ssi_pid;
	if (info->ssi_code > 0)
		return info->ssi_signo == SIGCHLD || info->ssi_signo == SIGXCPU;
	return sender && (sender == getpid() || sender == relay->workload->witnesses[INSIDE].pid ||
			  sender == relay->workload->witnesses[OUTSIDE].pid);
}

// Returns whether any was added to those that are held.
static bool take_signals(struct relay *relay)
{
	size_t before = relay->held.count;
	for (struct signalfd_siginfo info; read(relay->faults[0], &info, sizeof(info)) > 0 ||
					   read(relay->signals, &info, sizeof(info)) > 0;) {
		if (info.ssi_signo == SIGURG && info.ssi_code == SI_QUEUE &&
		    info.ssi_ptr == DETACH_VALUE)
			publish(relay, (struct relay_news){.is_asked_to_detach = true});
		else if (!is_about_us(relay, &info))
			vec_push(&relay->held, {.info = info, .time_ns = monotonic_ns()});
	}
	return relay->held.count > before;
}

// Takes in every signal that the witnesses have been sent so far.
static void take_sightings(struct relay *relay)
{
	for (int side = 0; side < WITNESSES; side++) {
		struct witness *witness = &relay->workload->witnesses[side];
		bool matters = side == INSIDE || job_control_stands_apart(relay->control);
		witness_request(witness, WITNESS_SYNC);
		// Answers that once came too late are followed by the one to this request.
		struct signalfd_siginfo info;
		for (int wait_ms = SYNC_MS; witness_read(witness, wait_ms, &info);)
			if (!info.ssi_signo)
				wait_ms = 0;
			else if (matters)
				vec_push(&relay->sightings, {info, monotonic_ns(), 1U << side});
	}
}

/*
 * Real-time signals queue, so a sighting stands for one. Others merge while they are pending, in
 * the witness as in the command, so it stands for all that are held.
 */
static bool match(struct relay *relay, const struct arrival *sighting)
{
	bool found = false, queues = sighting->info.ssi_signo >= (uint32_t)SIGRTMIN;
	vec_each (held, &relay->held) {
		if (held->info.ssi_signo != sighting->info.ssi_signo ||
		    (queues && (found || held->witnessed & sighting->witnessed ||
				held->info.ssi_code != sighting->info.ssi_code)))
			continue;
		held->witnessed |= sighting->witnessed;
		found = true;
	}
	return found;
}

static void forget_old_sightings(struct relay *relay)
{
	size_t kept = 0;
	vec_each (sighting, &relay->sightings)
		if (monotonic_ns() - sighting->time_ns < LONGEST_HOLD_NS)
			relay->sightings.at[kept++] = *sighting;
	relay->sightings.count = kept;
}

// Marks the held signals that the witnesses got too.
static void compare_with_witnesses(struct relay *relay)
{
	forget_old_sightings(relay);
	// Until we get no more: a signal to a group has then reached us and a witness, or neither.
	int syncs = 0;
	do
		take_sightings(relay);
	while (take_signals(relay) && ++syncs < MOST_SYNCS);
	size_t kept = 0;
	// A SIGCONT that was kept could be mistaken for the next, and leave the command stopped.
	vec_each (sighting, &relay->sightings)
		if (!match(relay, sighting) && sighting->info.ssi_signo != SIGCONT)
			relay->sightings.at[kept++] = *sighting;
	relay->sightings.count = kept;
}

// One from sigqueue keeps its value and its sender. The kernel lets no other be imitated.
static void send_signal(pid_t target, const struct signalfd_siginfo *info)
{
	int number = (int)info->ssi_signo;
	siginfo_t queued = {.si_signo = number, .si_code = SI_QUEUE};
	queued.si_pid = (pid_t)info->ssi_pid;
	queued.si_uid = info->ssi_uid;
	queued.si_ptr = (void *)(uintptr_t)info->ssi_ptr;
	if (info->ssi_code == SI_QUEUE && target > 0)
		syscall(SYS_rt_sigqueueinfo, target, number, &queued);
	else
		kill(target, number);
}

static bool is_due(const struct arrival *held)
{
	uint64_t held_ns = monotonic_ns() - held->time_ns;
	if (held_ns < SHORTEST_HOLD_NS || held_ns >= LONGEST_HOLD_NS)
		return held_ns >= LONGEST_HOLD_NS;
	char state = process_state((pid_t)held->info.ssi_pid);
	return state != 'R' && state != 'D';
}

// Returns false if the signal is to be held for longer.
static bool dispatch(struct relay *relay, const struct arrival *held, bool has_ended)
{
	pid_t command = relay->workload->pid;
	int number = (int)held->info.ssi_signo;
	bool to_group = held->witnessed & 1U << INSIDE;
	bool has_arrived = held->witnessed & 1U << OUTSIDE ||
			   (to_group && !job_control_stands_apart(relay->control));
	if (held->info.ssi_pid == (uint32_t)command) {
		if (!held->witnessed && relay->parent && getppid() == relay->parent)
			send_signal(relay->parent, &held->info);
		return true;
	}
	if (!has_arrived && !has_ended) {
		if (!is_due(held))
			return false;
		job_control_follow(relay->control); // after `fg`, it needs the terminal first
		send_signal(to_group ? -command : command, &held->info);
	}
	if (number == SIGINT || number == SIGTERM)
		publish(relay, (struct relay_news){.request = number, .request_ns = held->time_ns});
	return true;
}

// Signals leave in the order in which they came.
static void dispatch_held(struct relay *relay, bool has_ended)
{
	arrival_vec *held = &relay->held;
	size_t done = 0;
	while (done < held->count && dispatch(relay, &held->at[done], has_ended))
		done++;
	held->count -= done;
	if (done)
		memmove(held->at, held->at + done, held->count * sizeof(*held->at));
}

// The command stays a zombie, so that its id cannot pass to another process while we use it.
static bool has_command_ended(const struct relay *relay)
{
	siginfo_t info = {0};
	return waitid(P_PID, relay->workload->pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 ||
	       info.si_pid;
}

// The signal that has newly stopped the command, or 0.
static int stop_signal_of_command(const struct relay *relay, int options)
{
	siginfo_t info = {0};
	waitid(P_PID, relay->workload->pid, &info, WSTOPPED | WNOHANG | options);
	return info.si_code == CLD_STOPPED ? info.si_status : 0;
}

// Returns whether the command had stopped.
static bool stop_with_command(struct relay *relay)
{
	/*
	 * A SIGSTOP to the whole group is about to stop us too. It must not do so just before we
	 * stop ourselves, since our stop would then discard the SIGCONT that ended the first.
	 */
	if (stop_signal_of_command(relay, WNOWAIT) == SIGSTOP)
		poll(NULL, 0, SHORTEST_HOLD_NS / NS_PER_MS);
	int number = stop_signal_of_command(relay, 0);
	if (number)
		job_control_stop(relay->control, number);
	return number;
}

// Returns whether a witness has a report.
static bool wait_for_events(struct relay *relay, int timeout_ms)
{
	const struct witness *witnesses = relay->workload->witnesses;
	struct pollfd waits[] = {
		{witnesses[INSIDE].pid ? witnesses[INSIDE].socket : -1, POLLIN, 0},
		{witnesses[OUTSIDE].pid ? witnesses[OUTSIDE].socket : -1, POLLIN, 0},
		{relay->signals, POLLIN, 0},
		{relay->faults[0], POLLIN, 0},
		{relay->wake_fd, POLLIN, 0}};
	poll(waits, ARRAY_SIZE(waits), timeout_ms);
	eventfd_read(relay->wake_fd, &(eventfd_t){0});
	pthread_setname_np(pthread_self(), relay->is_detached ? "oplens-detached" : THREAD_NAME);
	return waits[INSIDE].revents || waits[OUTSIDE].revents;
}

// The command's state is read after our signals, so that no SIGCHLD is used up unnoticed.
static void *run(void *context)
{
	struct relay *relay = context;
	struct job_control *control = relay->control;
	int idle_ms = control->leads && control->terminal >= 0 ? FOLLOW_MS : -1;
	for (bool was_stopped = true; !relay->is_quitting || relay->held.count;) {
		bool has_reports = wait_for_events(relay, was_stopped	      ? 0
							  : relay->held.count ? HOLD_STEP_MS
									      : idle_ms);
		take_signals(relay);
		if (relay->held.count || has_reports || was_stopped)
			compare_with_witnesses(relay);
		if (has_command_ended(relay))
			break;
		dispatch_held(relay, false);
		job_control_follow(control);
		// A held SIGCONT would wait with us for ever.
		was_stopped = !relay->held.count && stop_with_command(relay);
	}
	// Its last act may have been to signal its parent.
	take_signals(relay);
	if (relay->held.count)
		compare_with_witnesses(relay);
	dispatch_held(relay, true);
	publish(relay, (struct relay_news){.has_ended = true});
	// The thread stays, since --detach tells by its name that the results are not yet whole.
	while (!relay->is_quitting) {
		poll(&(struct pollfd){relay->wake_fd, POLLIN, 0}, 1, -1);
		eventfd_read(relay->wake_fd, &(eventfd_t){0});
	}
	return NULL;
}

struct error *relay_start(struct relay *relay)
{
	if (relay->signals < 0 || relay->faults[0] < 0 || relay->news_fd < 0 || relay->wake_fd < 0)
		return error_new("there are too many open files; raise 'ulimit -n'");
	TRY(thread_start(&relay->thread, THREAD_NAME, run, relay));
	relay->is_started = true;
	return NULL;
}

void relay_confirm_detached(struct relay *relay)
{
	relay->is_detached = true;
	eventfd_write(relay->wake_fd, 1);
}

static bool is_attached(pid_t pid)
{
	autostrings string_vec threads = {0};
	file_list(&threads, "/proc/%d/task", pid);
	vec_each (thread, &threads) {
		autofree char *name = file_read_text("/proc/%d/task/%s/comm", pid, *thread);
		if (name && equal(name, THREAD_NAME))
			return true;
	}
	return false;
}

struct error *relay_ask_to_detach(pid_t pid)
{
	if (!is_attached(pid))
		return error_new(
			"process %d is no operf or ocount that is attached to a command of its own; one with --pid or --system-wide is stopped by SIGINT",
			pid);
	if (process_state(pid) == 'T')
		return error_new("process %d is stopped; continue it first, with 'bg' or SIGCONT",
				 pid);
	if (sigqueue(pid, SIGURG, (union sigval){.sival_ptr = (void *)DETACH_VALUE}) < 0)
		return error_os(errno, "signal process %d", pid);
	while (is_attached(pid))
		poll(NULL, 0, FOLLOW_MS);
	return NULL;
}
