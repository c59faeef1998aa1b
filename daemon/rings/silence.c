// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/silence.h"

#include <inttypes.h>

#include "libop/base/clock.h"

// A shorter run is simply too short. While one goes on, IBS adds to its count only at a sample.
#define LEAST_AT_END_NS (20 * NS_PER_MS)
#define LEAST_MEANWHILE_NS (2 * NS_PER_S)

static bool is_hardware(const struct event *event)
{
	return event->encodings.at->core_pmu || event->by_ibs;
}

static bool awaits_sample(const struct silence *silence, size_t index, bool is_end)
{
	const struct event_state *state = &silence->states[index];
	const struct event *event = &silence->events->at[index];
	if (state->is_kept || state->is_explained || event->secondary || event->at_switch)
		return false;
	return is_end || (is_hardware(event) && !state->has_sample);
}

bool silence_read(struct silence *silence, bool is_end)
{
	bool any = false;
	for (size_t i = 0; i < silence->events->count; i++) {
		struct event_state *state = &silence->states[i];
		state->count = state->running_ns = state->largest_count = 0;
		any |= awaits_sample(silence, i, is_end);
	}
	if (!any)
		return false;
	const struct counters *counters = silence->counters;
	// A task's descriptor for any CPU is enabled for all of its time, so one CPU's will do.
	const struct channel *tracker = &counters->channels.at[counters->channels.count - 1];
	silence->busy_ns = 0;
	vec_each (counter, &counters->open) {
		const struct stream_event *stream = &counter->channel->stream;
		bool is_clock = counter->channel == tracker && !counter->ring;
		if (stream->silent && !is_clock)
			continue;
		struct count_reading reading = counter_read(counter);
		silence->busy_ns += is_clock ? reading.enabled_ns : 0;
		if (stream->silent)
			continue;
		struct event_state *state = &silence->states[stream->index];
		state->count += reading.value;
		state->running_ns += reading.running_ns;
		state->largest_count = MAX(state->largest_count, reading.value);
	}
	return silence->busy_ns >= (is_end ? LEAST_AT_END_NS : LEAST_MEANWHILE_NS);
}

/*
 * Whether some task must have passed a period. A descriptor's count includes that of the tasks that
 * inherited it, each of which began a period of its own. At a frequency, the kernel's first period
 * is at most that of an event of 1 GHz (intel_pmu_freq_start_period).
 */
static bool has_passed_period(const struct silence *silence, const struct event_state *state,
			      const struct event *event)
{
	uint64_t period = event->count ?: NS_PER_S / event->frequency_hz,
		 tasks = silence->counters->target.kind == TARGET_SYSTEM ? 1 : silence->forks + 1;
	return state->largest_count / tasks / 2 > period;
}

// Whether it counts more than what it gives samples of.
static bool drops_samples(const struct event *event)
{
	return event->filtered ||
	       ((event->nanoseconds || event->by_ibs) && !(event->kernel && event->user));
}

static const char *likely_cause(const struct machine *machine, const struct event *event)
{
	if (machine->virtual)
		return "This is a virtual machine, whose hypervisor probably does not pass that through; 'operf -e cpu-clock' works everywhere";
	return event->precise && !event->by_ibs && !event->pebs
		       ? "Probably this CPU cannot sample it precisely; leave out the p"
		       : "Probably the firmware has switched that off or uses it itself; see the kernel's log (dmesg). 'operf -e cpu-clock' works everywhere";
}

// NULL unless the source does not work.
static char *describe_fault(const struct silence *silence, const struct event_state *state,
			    const struct event *event)
{
	if (state->has_sample || !is_hardware(event))
		return NULL;
	const char *cause = likely_cause(silence->counters->machine, event);
	if (!drops_samples(event) && has_passed_period(silence, state, event))
		return format_text("it occurred %" PRIu64 " times, but no interrupt came. %s",
				   state->count, cause);
	// A process that was running already may have been in the kernel all along.
	bool must_occur = event->is_ceaseless && event->user &&
			  (event->kernel || silence->counters->target.kind != TARGET_PROCESS);
	return must_occur && !state->count && state->running_ns >= LEAST_AT_END_NS
		       ? format_text(
				 "the hardware counted nothing, though every program causes it. %s",
				 cause)
		       : NULL;
}

static char *describe_rarity(const struct silence *silence, const struct event_state *state,
			     const struct event *event, bool took_turns)
{
	if (!state->running_ns)
		return xstrdup(
			event->encodings.at->cpus.count
				? "the program ran only on cores that lack it, or it never had a counter"
				: "it never had a counter");
	if (event->filtered)
		return xstrdup("nothing passed its filter");
	if (!state->count)
		return format_text(
			"%s%s",
			event->pebs == PEBS_LOADS
				? "no load was slow enough; --latency lowers the threshold"
			: took_turns ? "it did not occur while it had a counter"
				     : "it did not occur",
			event->precise && !event->pebs && event->encodings.at->core_pmu
				? ", or this CPU cannot sample it precisely"
				: "");
	if (drops_samples(event) && (state->has_sample || has_passed_period(silence, state, event)))
		return xstrdup(
			event->user
				? "the program hardly ran in user mode, and the kernel is left out"
				: "the program hardly ran in the kernel, and user mode is left out");
	autofree char *remedy =
		event->count && !event->nanoseconds
			? format_text("A count below %" PRIu64, event->count)
			: xstrdup(event->nanoseconds ? "A higher -F" : "A count of 1");
	return format_text("no thread had enough of it for one. %s gives more", remedy);
}

void silence_explain(struct silence *silence, bool is_end, struct recorder *recorder)
{
	for (size_t i = 0; i < silence->events->count; i++) {
		struct event_state *state = &silence->states[i];
		const struct event *event = &silence->events->at[i];
		if (!awaits_sample(silence, i, is_end))
			continue;
		bool took_turns = event_times_took_turns(&recorder_event_times(recorder)->at[i]);
		bool may_be_lost = recorder_count(recorder, COUNT_LOST) &&
				   has_passed_period(silence, state, event);
		autofree char *cause = may_be_lost ? NULL : describe_fault(silence, state, event);
		if (!cause && is_end)
			cause = may_be_lost
					? xstrdup("they may be among the records that were lost")
					: describe_rarity(silence, state, event, took_turns);
		if (!cause)
			continue;
		state->is_explained = true;
		autofree char *note = format_text(
			"%s gave no samples in %.2f s%s: %s.", event->name,
			(double)silence->busy_ns / NS_PER_S,
			silence->counters->target.kind == TARGET_SYSTEM ? "" : " of CPU time",
			cause);
		recorder_announce(recorder, note);
		recorder_add_fact(recorder, FACT_SILENT, event->name);
	}
}
