// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/count_run.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <sys/wait.h>

#include "daemon/count/late_meters.h"
#include "daemon/rings/hotplug.h"
#include "libop/base/clock.h"
#include "libop/event/access.h"
#include "libop/privilege/confine.h"
#include "utils/cli.h"
#include "utils/supervise.h"

enum { IDLE_MS = 250 };

struct run {
	const struct count_plan *plan;
	struct machine machine;
	event_vec events;
	struct meters meters;
	struct hotplug hotplug; // if whole CPUs are counted
	struct workload workload;
	struct supervisor *supervisor;
	struct count_text text;
	char *program;
	uint64_t started_ns, due_ns, blocks;
	bool is_done, told_of_scaling;
};

static void run_deinit(struct run *run)
{
	meters_close(&run->meters);
	hotplug_deinit(&run->hotplug);
	events_free(&run->events);
	machine_deinit(&run->machine);
	fclose_indirect(&run->text.out);
	free(run->program);
}

static const char *output_name(const struct run *run)
{
	return run->plan->output ? run->plan->output : "the counts";
}

static void follow_cpus(struct run *run)
{
	if (!meters_are_by_cpu(&run->meters) || run->is_done)
		return;
	autovec id_vec cpus = {0};
	uint64_t uncounted_ms = hotplug_look(&run->hotplug, &run->events, &cpus);
	vec_each (cpu, &cpus) {
		if (!meters_want_cpu(&run->meters, *cpu))
			continue;
		autofree char *failure = error_to_message(meters_add_cpu(&run->meters, *cpu));
		if (!failure)
			cli_say("CPU %u came on line, and went uncounted for up to %" PRIu64 " ms.",
				*cpu, uncounted_ms);
		else if (hotplug_put_back(&run->hotplug, *cpu))
			cli_say("CPU %u came on line, but cannot be counted: %s.", *cpu, failure);
	}
}

static struct error *write_block(struct run *run)
{
	TRY(meters_read(&run->meters));
	run->blocks++;
	bool scaled = count_text_write(&run->text, &run->meters, monotonic_ns() - run->started_ns,
				       clock_ns(CLOCK_REALTIME));
	if (fflush(run->text.out) != 0)
		return error_os(errno, "write %s", output_name(run));
	if (scaled && !run->told_of_scaling)
		cli_say("The events had to share counters, so the counts are estimates, scaled from the time that each was counted. Fewer events at a time are exact.");
	run->told_of_scaling |= scaled;
	return NULL;
}

static bool has_interval(const struct run *run)
{
	return run->text.interval_ms && !run->is_done;
}

static int timeout_ms(void *context)
{
	const struct run *run = context;
	uint64_t left_ns = run->due_ns - MIN(run->due_ns, monotonic_ns());
	return has_interval(run) ? (int)MIN((left_ns + NS_PER_MS - 1) / NS_PER_MS, IDLE_MS)
				 : IDLE_MS;
}

static struct error *step(void *context)
{
	struct run *run = context;
	follow_cpus(run);
	uint64_t now_ns = monotonic_ns(), interval_ns = run->text.interval_ms * NS_PER_MS;
	if (!has_interval(run) || now_ns < run->due_ns)
		return NULL;
	// Intervals keep to their grid; one that was slept through joins the next.
	run->due_ns += ((now_ns - run->due_ns) / interval_ns + 1) * interval_ns;
	TRY(write_block(run));
	run->is_done = run->blocks == run->plan->most_intervals;
	return NULL;
}

static char *progress(void *context)
{
	const struct run *run = context;
	return format_text("counting %zu event%s", run->events.count,
			   run->events.count == 1 ? "" : "s");
}

static struct error *open_events(struct run *run, string_vec *notes)
{
	const struct count_plan *plan = run->plan;
	vec_each (list, &plan->events)
		TRY(events_parse_counted(&run->machine, *list, &run->events));
	bool by_cpu = plan->scope == SCOPE_SYSTEM || plan->scope == SCOPE_CPUS;
	TRY(by_cpu ? access_check(-1, sched_getcpu()) : access_check(0, -1));
	vec_each (event, &run->events)
		TRY(event_prepare_counting(&run->machine, event, notes));
	if (!run->events.count)
		TRY(events_add_counted_default(&run->machine, &run->events, notes));
	access_raise_limits();
	if (by_cpu)
		hotplug_init(&run->hotplug, &run->machine, true);
	uint32_t child = run->workload.pid;
	return meters_open(&run->meters, &run->machine, &run->events, plan->scope,
			   child ? &(id_vec){&child, 1, 1} : &plan->ids, notes);
}

static struct error *fork_command(struct run *run, char **command)
{
	autofree char *found = workload_find(command[0]);
	if (!found)
		return workload_failure(command[0], errno);
	// A link keeps its own name: a program such as busybox acts by that.
	autofree char *directory = xstrndup(found, lbasename(found) - found),
		      *real = realpath(directory, NULL);
	run->text.subject = run->program =
		real ? concat(real, equal(real, "/") ? "" : "/", lbasename(found), NULL)
		     : take(found);
	run->workload = (struct workload){.name = command[0], .is_witnessed = true};
	return workload_fork(&run->workload, command, NULL, NULL);
}

static void tell_encodings(const struct run *run)
{
	vec_each (event, &run->events) {
		vec_each (encoding, &event->encodings) {
			const struct perf_event_attr *attr = &encoding->attr;
			cli_say("%s: type %u, config 0x%llx, config1 0x%llx, kernel %d, user %d",
				event->name, attr->type, attr->config, attr->config1, event->kernel,
				event->user);
		}
	}
	cli_say("%s: %zu", meters_are_by_cpu(&run->meters) ? "CPUs" : "tasks",
		run->meters.places.count);
}

static void tell_outcome(const struct run *run)
{
	int status = run->workload.status;
	if (workload_is_running(&run->workload))
		cli_say(run->is_done
				? "the last interval is over; waiting for %s (process %d) to end"
				: "detached from %s, which runs on as process %d",
			run->workload.name, run->workload.pid);
	else if (WIFSIGNALED(status))
		cli_say("%s was ended by signal %d (%s)", run->program, WTERMSIG(status),
			strsignal(WTERMSIG(status)));
	else if (WIFEXITED(status) && WEXITSTATUS(status))
		cli_say("%s exited with status %d", run->program, WEXITSTATUS(status));
}

static struct error *count(struct run *run)
{
	const struct count_plan *plan = run->plan;
	bool one_task = (plan->scope == SCOPE_PROCESSES || plan->scope == SCOPE_THREADS) &&
			plan->ids.count == 1;
	run->started_ns = monotonic_ns();
	run->due_ns = run->started_ns + run->text.interval_ms * NS_PER_MS;
	meters_enable(&run->meters, true);
	TRY(supervisor_release(run->supervisor));
	if (!plan->command)
		cli_say("Press Ctl-c or 'kill -SIGINT %d' to stop counting", getpid());
	TRY(supervisor_run(
		run->supervisor,
		&(struct supervised){.fd = -1,
				     .timeout_ms = timeout_ms,
				     .step = step,
				     .progress = plan->text.interval_ms ? NULL : progress,
				     .is_done = &run->is_done,
				     .context = run,
				     .process = one_task ? (pid_t)plan->ids.at[0] : 0}));
	follow_cpus(run); // to tell of one that has only just come
	meters_enable(&run->meters, false);
	tell_outcome(run);
	if (!run->is_done)
		TRY(write_block(run));
	return cli_close_output(take(run->text.out), output_name(run));
}

static struct error *start_and_count(struct run *run)
{
	const struct count_plan *plan = run->plan;
	autostrings string_vec notes = {0};
	if (plan->command)
		TRY(fork_command(run, plan->command));
	run->supervisor = supervisor_create(&run->workload);
	TRY(open_events(run, &notes));
	// Only now, so that a refusal leaves earlier results in place. The supervisor lets go of
	// descriptor 1, and the copy is closed after the last count.
	run->text.out = plan->output ? confine_create_file(plan->output)
				     : fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
	if (!run->text.out)
		return error_os(plan->output ? errno : EBADF, "write %s", output_name(run));
	vec_each (note, &notes)
		cli_say("%s", *note);
	if (plan->verbose)
		tell_encodings(run);
	return count(run);
}

int count_run(const struct count_plan *plan)
{
	static const char *const subjects[] = {[SCOPE_SYSTEM] = "the whole system",
					       [SCOPE_CPUS] = "the specified CPU(s)",
					       [SCOPE_PROCESSES] = "the specified process(es)",
					       [SCOPE_THREADS] = "the specified thread(s)"};
	struct run run = {.plan = plan, .text = plan->text};
	machine_init_here(&run.machine);
	run.text.subject = subjects[plan->scope];
	struct error *error = start_and_count(&run);
	bool failed = supervisor_report(run.supervisor, error);
	run_deinit(&run);
	return supervisor_finish(run.supervisor, failed);
}
