// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/access.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "libop/base/file.h"

#define PARANOID_FILE "/proc/sys/kernel/perf_event_paranoid"

int perf_open(const struct perf_event_attr *attr, pid_t pid, int cpu, int group)
{
	struct perf_event_attr copy = *attr; // the kernel may write to it
	return (int)syscall(SYS_perf_event_open, &copy, pid, cpu, group, PERF_FLAG_FD_CLOEXEC);
}

struct perf_event_attr perf_dummy_attr(void)
{
	return (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
					.size = sizeof(struct perf_event_attr),
					.config = PERF_COUNT_SW_DUMMY,
					.disabled = 1,
					.exclude_kernel = 1,
					.exclude_hv = 1};
}

bool perf_can_open(const struct perf_event_attr *attr, pid_t pid, int cpu)
{
	autoclose int fd = perf_open(attr, pid, cpu, -1);
	return fd >= 0;
}

static long paranoid_level(void)
{
	return file_read_number(2, PARANOID_FILE);
}

static struct error *needs_level(const char *what, int level)
{
	if (paranoid_level() <= level)
		return error_new(
			"%s is denied although kernel.perf_event_paranoid allows it; a security module (SELinux, AppArmor) or kernel lockdown is the cause",
			what);
	return error_new(
		"%s is not allowed while kernel.perf_event_paranoid is %ld; run 'sudo sysctl kernel.perf_event_paranoid=%d', or use sudo",
		what, paranoid_level(), level);
}

static struct error *explain_limit(int errnum)
{
	struct rlimit limit = {0};
	getrlimit(RLIMIT_NOFILE, &limit);
	if (errnum == EMFILE)
		return error_new(
			"each thread takes a descriptor for each CPU and event, and the hard limit of %" PRIu64
			" open files is too low; raise it ('ulimit -Hn', limits.conf), or start the program under operf",
			(uint64_t)limit.rlim_max);
	return error_os(errnum, "perf_event_open");
}

static struct error *needs_level_for(pid_t pid)
{
	return pid < 0 ? needs_level("profiling the whole system", 0) : needs_level("profiling", 2);
}

static struct error *explain_no_access(int errnum, pid_t pid)
{
	if (access(PARANOID_FILE, F_OK) < 0 && errnum == ENOSYS)
		return error_new(
			"this kernel has no perf events (CONFIG_PERF_EVENTS), or a sandbox such as gVisor hides them");
	// The kernel rejects unknown flags before anything else, so any other answer is a filter's.
	if (syscall(SYS_perf_event_open, NULL, 0, -1, -1, ~0UL) < 0 && errno != EINVAL)
		return error_new(
			"a seccomp filter blocks perf_event_open (%s); in a container, add the capability PERFMON (docker run --cap-add PERFMON), and in a systemd unit, allow the call in SystemCallFilter",
			strerror(errnum));
	return errnum == EACCES || errnum == EPERM ? needs_level_for(pid) : explain_limit(errnum);
}

struct error *access_check(pid_t pid, int cpu)
{
	struct perf_event_attr dummy = perf_dummy_attr();
	if (!perf_can_open(&dummy, 0, -1))
		return explain_no_access(errno, pid);
	// A process whose first thread has ended is still there.
	if (!pid || perf_can_open(&dummy, pid, cpu) || (errno == ESRCH && kill(pid, 0) == 0))
		return NULL;
	if (errno == ESRCH)
		return error_new("there is no process %d", pid);
	if (errno != EACCES && errno != EPERM)
		return explain_limit(errno);
	if (pid < 0)
		return needs_level_for(pid);
	return error_new("process %d is another user's, or has made itself undumpable; use sudo",
			 pid);
}

// The highest level of kernel.perf_event_paranoid that allows a refused event.
static int level_for(const struct event *event)
{
	// Who may not see the kernel is refused before it shows whether IBS can follow a task.
	struct utsname system = {0};
	uname(&system);
	bool whole_cpu = event->encodings.at->whole_cpu ||
			 (event->by_ibs && strverscmp(system.release, "6.2") < 0);
	return whole_cpu ? 0 : 1;
}

char *access_remedy(const struct event *event)
{
	int level = level_for(event);
	return paranoid_level() > level
		       ? format_text("root, or 'sudo sysctl kernel.perf_event_paranoid=%d'", level)
		       : NULL;
}

static struct error *explain_denial(const struct event *event)
{
	int level = level_for(event);
	if (!level && event->is_counted)
		return needs_level("counting an event that CPUs share", level);
	const char *why = "which needs a view of the kernel";
	if (event->by_ibs)
		why = level ? "whose IBS needs a view of the kernel before Linux 6.14"
			    : "whose IBS this kernel can only open for a whole CPU";
	autofree char *what = format_text("event %s, %s,", event->name, why);
	return needs_level(what, level);
}

static struct error *explain_refusal(const struct machine *machine, const struct event *event,
				     int errnum)
{
	const char *instead =
		event->is_counted
			? "task-clock and page-faults can be counted everywhere, and ophelp lists what else works here"
			: "cpu-clock samples time everywhere, and ophelp lists what else works here";
	const struct perf_event_attr *attr = &event->encodings.at->attr;
	bool hardware = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE ||
			attr->type == PERF_TYPE_RAW;
	if (hardware && !machine->core_pmus.count)
		return error_new(
			"event %s needs hardware counters, and this %s; %s", event->name,
			machine->virtual
				? "virtual machine has no PMU, since its hypervisor passes none through"
				: "machine has no PMU that the kernel knows",
			instead);
	switch (errnum) {
	case EACCES:
	case EPERM:
		return explain_denial(event);
	case ENOENT:
	case ENODEV:
		return error_new("event %s is not one that this CPU has; %s", event->name, instead);
	case EOPNOTSUPP:
	case EINVAL:
		return error_new(
			"event %s cannot be %s%s here, or not with these settings (%s); %s",
			event->name, event->is_counted ? "counted" : "sampled",
			event->precise && !event->is_counted ? " precisely" : "", strerror(errnum),
			instead);
	case EBUSY:
		return error_new(
			"event %s needs a counter that another profiler holds; stop that one first",
			event->name);
	default:
		return explain_limit(errnum);
	}
}

struct error *access_explain(const struct machine *machine, const struct event *event, int errnum)
{
	struct error *error = explain_refusal(machine, event, errnum);
	error->errnum = errnum;
	return error;
}

static void raise_limit(int resource)
{
	struct rlimit limit;
	if (getrlimit(resource, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
}

void access_raise_limits(void)
{
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
}
