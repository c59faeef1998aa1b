// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/collector.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>

#include "libop/base/clock.h"

// Writes begin early, so that symbols are read while the program runs and not after it.
#define FIRST_FLUSH_NS (40 * NS_PER_MS)
#define FLUSH_NS NS_PER_S

struct collector {
	struct debug_search search;
	struct search_paths paths;
	string_vec notes;
	struct sampler *sampler;
	struct recorder *recorder;
	struct session *session;       // borrowed
	struct feed *feed;	       // borrowed, or NULL
	struct error *no_room;	       // why the recorder is paused, or NULL
	uint64_t started_ns, flush_ns; // when the next write is due
};

struct error *collector_create(const struct collector_options *options, struct collector **ret)
{
	struct collector *collector = xcalloc(1, sizeof(*collector));
	debug_search_init(&collector->search);
	collector->search.distrust = options->target.kind == TARGET_SYSTEM;
	struct sampling_options sampling = {.target = options->target,
					    .events = options->events,
					    .frequency_hz = options->frequency_hz,
					    .memory = options->memory,
					    .least_latency = options->least_latency,
					    .waste = options->waste,
					    .has_agent = options->feed,
					    .off_cpu = options->off_cpu};
	struct error *error = sampler_create(&sampling, &collector->notes, &collector->sampler);
	if (error)
		collector_destroy(collector);
	else
		*ret = collector;
	return error;
}

void collector_destroy(struct collector *collector)
{
	if (!collector)
		return;
	sampler_destroy(collector->sampler);
	recorder_destroy(collector->recorder);
	strings_free(&collector->notes);
	error_free(collector->no_room);
	debug_search_deinit(&collector->search);
	free(collector);
}

const event_vec *collector_events(const struct collector *collector)
{
	return &sampler_choice(collector->sampler)->events;
}

const string_vec *collector_notes(const struct collector *collector)
{
	return &collector->notes;
}

bool collector_sees_kernel(const struct collector *collector)
{
	vec_each (event, collector_events(collector))
		if (event->kernel)
			return true;
	return false;
}

static void declare_facts(struct collector *collector, const struct collector_options *options)
{
	struct recorder *recorder = collector->recorder;
	recorder_add_fact(recorder, FACT_COMMAND, options->command);
	if (options->memory)
		recorder_add_fact(recorder, FACT_MEMORY, "yes");
	if (options->merge)
		recorder_add_fact(recorder, FACT_MERGE, options->merge);
	if (options->separate_thread)
		recorder_add_fact(recorder, FACT_SEPARATE, "thread");
	if (options->separate_cpu)
		recorder_add_fact(recorder, FACT_SEPARATE, "cpu");
	vec_each (note, &collector->notes)
		recorder_add_fact(recorder, FACT_NOTE, *note);
}

struct error *collector_open(struct collector *collector, const struct collector_options *options)
{
	struct target target = options->target;
	target.switches = options->off_cpu;
	return sampler_open(collector->sampler, target, options->log);
}

static struct error *start_feed(struct collector *collector,
				const struct collector_options *options)
{
	collector->feed = options->feed;
	feed_attach(collector->feed, collector->recorder, options->waste);
	if (options->waste)
		feed_start_watching(collector->feed, options->waste, options->frequency_hz,
				    sampler_choice(collector->sampler)->machine.core_pmus.count);
	return feed_listen(collector->feed, collector_fd(collector));
}

struct error *collector_start(struct collector *collector, const struct collector_options *options,
			      struct session *session)
{
	// Batches and debug sections come and go; the heap should keep their pages.
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
	mallopt(M_TRIM_THRESHOLD, 16 << 20);
	collector->session = session;
	collector->search.log = options->log;
	struct recorder_options recording = {.live = true,
					     .search = &collector->search,
					     .paths = &collector->paths,
					     .only_images = options->images};
	TRY(recorder_create(session, &recording, &collector->recorder));
	if (collector_sees_kernel(collector) || options->vmlinux)
		TRY(recorder_map_kernel(collector->recorder, options->vmlinux));
	sampler_declare(collector->sampler, collector->recorder);
	declare_facts(collector, options);
	if (options->off_cpu)
		recorder_follow_switches(collector->recorder,
					 options->target.kind == TARGET_SYSTEM);
	TRY(sampler_start(collector->sampler));
	if (options->feed)
		TRY(start_feed(collector, options));
	if (options->target.kind == TARGET_COMMAND)
		TRY(session_prepare_commit(session));
	if (!options->paused)
		sampler_enable(collector->sampler, false);
	collector->started_ns = monotonic_ns();
	collector->flush_ns = collector->started_ns + FIRST_FLUSH_NS;
	return NULL;
}

struct recorder *collector_recorder(const struct collector *collector)
{
	return collector->started_ns ? collector->recorder : NULL;
}

struct error *collector_open_logs(struct collector *collector)
{
	unsigned wanted = 0;
	vec_each (event, collector_events(collector))
		if (event->unit == UNIT_IBS_OP)
			wanted = event->unit_mask & (IBS_LOG_MEMORY | IBS_LOG_BRANCHES);
	autofree char *failure = error_to_message(recorder_open_logs(collector->recorder, wanted));
	if (failure)
		strings_add(&collector->notes, "There is no IBS log: %s.", failure);
	return NULL;
}

int collector_fd(const struct collector *collector)
{
	return sampler_fd(collector->sampler);
}

uint64_t collector_next_write_ns(const struct collector *collector)
{
	return collector->flush_ns;
}

int collector_timeout_ms(const struct collector *collector)
{
	uint64_t now_ns = monotonic_ns();
	return collector->flush_ns > now_ns && !sampler_has_backlog(collector->sampler)
		       ? (int)((collector->flush_ns - now_ns) / NS_PER_MS + 1)
		       : 0;
}

static void take_news(struct collector *collector)
{
	autostrings string_vec news = recorder_take_news(collector->recorder);
	vec_each (item, &news)
		if (!strings_contain(&collector->notes, *item))
			vec_push(&collector->notes, take(*item));
}

// The events stay on during a pause, so that no process or mapping goes unseen.
static struct error *pause_while_full(struct collector *collector)
{
	error_free(collector->no_room);
	collector->no_room = recorder_reserve(collector->recorder);
	if (collector->no_room && collector->no_room->errnum == EFBIG)
		return take(collector->no_room); // no wait makes a file's limit larger
	if (collector->no_room && !recorder_count(collector->recorder, COUNT_PAUSED_MS))
		strings_add(&collector->notes, "Recording pauses until there is room: %s.",
			    collector->no_room->message);
	return recorder_set_paused(collector->recorder, collector->no_room);
}

struct error *collector_step(struct collector *collector)
{
	if (collector->feed && feed_was_called(collector->feed))
		sampler_catch_up(collector->sampler);
	// Under a backlog, what has been taken in is written on time all the same.
	while (sampler_take_batch(collector->sampler) && monotonic_ns() < collector->flush_ns)
		continue;
	uint64_t now_ns = monotonic_ns();
	if (now_ns < collector->flush_ns)
		return NULL;
	collector->flush_ns = now_ns + MIN(FLUSH_NS, now_ns - collector->started_ns);
	sampler_tend(collector->sampler);
	TRY(recorder_flush(collector->recorder));
	if (collector->session->is_daemon)
		return NULL; // its service pauses it, and logs the news
	if (session_has_lost_broker())
		return collector_finish(collector);
	take_news(collector);
	return pause_while_full(collector);
}

bool collector_is_sampling(const struct collector *collector)
{
	return sampler_is_enabled(collector->sampler);
}

void collector_pause(struct collector *collector)
{
	sampler_disable(collector->sampler);
}

void collector_resume(struct collector *collector)
{
	sampler_enable(collector->sampler, true);
}

struct error *collector_sync(struct collector *collector, bool end_part)
{
	sampler_settle(collector->sampler);
	return (end_part ? recorder_end_part : recorder_flush_now)(collector->recorder);
}

struct error *collector_finish(struct collector *collector)
{
	sampler_finish(collector->sampler);
	autofree char *trouble = collector->feed ? feed_watching_trouble(collector->feed) : NULL;
	if (trouble) {
		recorder_note(collector->recorder, trouble);
		strings_add(&collector->notes, "%s", trouble);
	}
	if (collector->no_room)
		error_free(pause_while_full(collector)); // a failure shows again below
	struct error *error = recorder_finish(collector->recorder);
	take_news(collector);
	event_times_explain(recorder_event_times(collector->recorder), &collector->notes);
	uint64_t unstored = recorder_count(collector->recorder, COUNT_UNSTORED);
	if (!unstored)
		return error;
	autofree char *gap = format_text("%" PRIu64 " samples were left out for lack of room",
					 unstored),
		      *failure = error_to_message(error);
	if (failure)
		return error_new("%s: %s", gap, failure);
	if (collector->no_room)
		return error_new("%s, and those before are stored: %s", gap,
				 collector->no_room->message);
	strings_add(&collector->notes, "%s.", gap);
	return NULL;
}
