// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/event_times.h"

#include <inttypes.h>

#include "libibs/ibs.h"

enum { NEGLIGIBLE_PERCENT = 1 };

const char *const event_time_names[EVENT_TIMES] = {"running-ns", "scaled-ns", "unscaled-ns",
						   "throttled-ns"};

const char *event_times_name(const char *metric_name)
{
	enum ibs_event derived = ibs_event_named(metric_name);
	if (derived == IBS_EVENTS)
		return metric_name;
	return ibs_is_fetch_event(derived) ? "ibs_fetch" : "ibs_op";
}

void event_times_add(struct event_times *to, const struct event_times *from)
{
	for (enum event_time kind = 0; kind < EVENT_TIMES; kind++)
		to->ns[kind] += from->ns[kind];
	to->scaled_elsewhere |= from->scaled_elsewhere;
}

static double enabled_ns(const struct event_times *times)
{
	return (double)times->ns[TIME_RUNNING] + (double)times->ns[TIME_SCALED] +
	       (double)times->ns[TIME_UNSCALED];
}

static double percent_of_enabled(const struct event_times *times, enum event_time kind)
{
	return times->ns[kind] ? 100 * (double)times->ns[kind] / enabled_ns(times) : 0;
}

double event_times_running_percent(const struct event_times *times)
{
	return enabled_ns(times) ? percent_of_enabled(times, TIME_RUNNING) : 100;
}

// Times are stored about once a second, so a shorter range may have samples but no times.
bool event_times_took_turns(const struct event_times *times)
{
	return enabled_ns(times) ? event_times_running_percent(times) < 100 - NEGLIGIBLE_PERCENT
				 : times->scaled_elsewhere;
}

bool event_times_never_ran(const struct event_times *times)
{
	return enabled_ns(times) && !times->ns[TIME_RUNNING] && !times->ns[TIME_SCALED];
}

static bool is_scaled(const struct event_times *times)
{
	return event_times_took_turns(times) && (times->ns[TIME_SCALED] || !enabled_ns(times));
}

// A frequency starts at a period of 1, which a low limit throttles once in each task.
static bool is_throttled(const struct event_times *times)
{
	return times->ns[TIME_THROTTLED] > times->ns[TIME_RUNNING] / 100 * NEGLIGIBLE_PERCENT;
}

static bool has_gaps(const struct event_times *times)
{
	return percent_of_enabled(times, TIME_UNSCALED) > NEGLIGIBLE_PERCENT;
}

char *event_times_mark(const struct event_times *times)
{
	if (event_times_never_ran(times))
		return xstrdup("never got a counter");
	autostrings string_vec marks = {0};
	if (is_scaled(times) && enabled_ns(times))
		strings_add(&marks, "estimated from %.0f%% of the time",
			    event_times_running_percent(times));
	else if (is_scaled(times))
		strings_add(&marks, "estimated");
	if (has_gaps(times))
		strings_add(&marks, "%.0f%% of the time left out",
			    percent_of_enabled(times, TIME_UNSCALED));
	if (is_throttled(times))
		strings_add(&marks, "throttled");
	return marks.count ? strings_join(&marks, ", ") : NULL;
}

// With its unit mask, if another has the same name.
static char *label_of(const event_times_vec *events, const struct event_times *times)
{
	vec_each (other, events)
		if (equal(other->name, times->name) && other->unit_mask != times->unit_mask)
			return format_text("%s with mask %#" PRIx64, times->name, times->unit_mask);
	return xstrdup(times->name);
}

static void explain_throttling(const struct event_times *times, const char *label,
			       string_vec *notes)
{
	autofree char *remedy =
		times->count ? format_text("a count above %" PRIu64, times->count) : NULL;
	strings_add(
		notes,
		"The kernel throttled %s for up to %.3f s of CPU time, so its total is too low, and its busiest moments have too small a share. Record with %s, or raise kernel.perf_event_max_sample_rate with sysctl.",
		label, MAX((double)times->ns[TIME_THROTTLED] / 1e9, 0.001),
		remedy ? remedy : "a lower -F");
}

static void explain_list(const string_vec *items, const char *before, const char *after,
			 string_vec *notes)
{
	autofree char *list = strings_join(items, ", ");
	if (items->count)
		strings_add(notes, "%s: %s. %s", before, list, after);
}

void event_times_explain(const event_times_vec *events, string_vec *notes)
{
	autostrings string_vec scaled = {0}, gaps = {0}, never = {0};
	vec_each (times, events) {
		autofree char *label = label_of(events, times);
		if (is_throttled(times))
			explain_throttling(times, label, notes);
		if (event_times_never_ran(times)) {
			strings_add(&never, "%s", label);
			continue;
		}
		if (is_scaled(times) && enabled_ns(times))
			strings_add(&scaled, "%s (ran %.0f%%)", label,
				    event_times_running_percent(times));
		else if (is_scaled(times))
			strings_add(&scaled, "%s", label);
		if (has_gaps(times))
			strings_add(&gaps, "%s (%.0f%% of the time)", label,
				    percent_of_enabled(times, TIME_UNSCALED));
	}
	explain_list(
		&scaled, "Events took turns on the counters, so their weights are estimates",
		"Weights are scaled up by the time that each ran; counts of samples are not. Record fewer events at once, with no other profiler running, to avoid that.",
		notes);
	explain_list(
		&gaps,
		"Events got no turn on a counter for a while or on some CPU, so their totals are too low",
		"That time is left out. A profiler of the whole system comes first in line for counters; stop it, or record fewer events.",
		notes);
	explain_list(
		&never, "These events never got a counter, so nothing is known of them",
		"Record fewer events at once, or stop whatever holds the counters: a profiler of the whole system, such as oprofiled, or the NMI watchdog (kernel.nmi_watchdog).",
		notes);
}
