// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/access_events.h"

#define METRIC_LEFT_OUT "left-out-accesses"

/*
 * Only IBS fills in this value of an entry. Stores that are kept apart count in memory-accesses by
 * it: they add nothing to that metric, and yet a query of it visits them.
 */
enum { EMPTY_SLOT = 1 };

struct access_event {
	struct access_event_key {
		uint32_t name, unit_mask; // a string, from shared_name
	} key;
	const char *title;
	uint32_t metric; // its row of memory-accesses
	bool is_selected, is_hardware, has_loads, has_stores, has_latency;
};

struct choice {
	struct profile *profile;
	struct intern events;
	id_vec event_of; // by shape; 0 for one that is no access
	struct access_event *counted, *apart;
};

static const char *metric_name(const struct profile *profile, uint32_t shape)
{
	return profile_string(profile,
			      profile_metric(profile, profile_shape(profile, shape)->metric)->name);
}

static struct access_event *event_at(const struct choice *choice, uint32_t id)
{
	return intern_row(&choice->events, id);
}

// What perf's "cpu_core/mem-stores/P" has in common with "cpu_atom/mem-stores/P".
static uint32_t shared_name(struct profile *profile, const char *name)
{
	const char *terms = starts_with(name, "cpu_") ? strchr(name, '/') : NULL;
	return terms ? strtab_add_bytes(&profile->strings, terms + 1, strcspn(terms + 1, "/"))
		     : strtab_add(&profile->strings, name);
}

// `first` is the shape at the end of the list, which names the event that was sampled.
static uint32_t add_event(struct choice *choice, uint32_t shape, uint32_t first)
{
	struct profile *profile = choice->profile;
	const struct metric *metric =
		profile_metric(profile, profile_shape(profile, first)->metric);
	const char *title =
		metric->flags & METRIC_HIDDEN ? "the exact run" : metric_name(profile, first);
	uint32_t id =
		intern_add(&choice->events, &(struct access_event_key){shared_name(profile, title),
								       metric->unit_mask});
	struct access_event *event = event_at(choice, id);
	event->title = event->title ?: title;
	event->metric = profile_shape(profile, shape)->metric;
	return id;
}

static bool is_named(const struct selection *selection, const char *name)
{
	vec_each (wanted, &selection->events)
		if (!strcasecmp(*wanted, name))
			return true;
	return globs_match(&selection->events, name);
}

static void find_events(struct choice *choice, const struct selection *selection)
{
	const struct profile *profile = choice->profile;
	autovec id_vec first = {0};
	autovec byte_vec named = {0};
	bool any_named = false;
	vec_extend(&choice->event_of, profile_count(profile, TABLE_SHAPE));
	vec_extend(&first, choice->event_of.count);
	vec_extend(&named, choice->event_of.count);
	for (uint32_t id = 1; id < first.count; id++) {
		uint32_t rest = profile_shape(profile, id)->rest;
		const char *name = metric_name(profile, id);
		first.at[id] = rest ? first.at[rest] : id;
		named.at[id] = named.at[rest] || is_named(selection, name);
		choice->event_of.at[id] = equal(name, METRIC_ACCESSES)
						  ? add_event(choice, id, first.at[id])
						  : choice->event_of.at[rest];
		if (!choice->event_of.at[id])
			continue;
		struct access_event *event = event_at(choice, choice->event_of.at[id]);
		event->is_hardware |= equal(name, METRIC_LATENCY);
		event->is_selected |= named.at[id];
		any_named |= named.at[id];
	}
	bool takes_all = !any_named || is_named(selection, METRIC_STORE_LATENCY);
	for (uint32_t id = 1; id < choice->events.count; id++) {
		struct access_event *event = event_at(choice, id);
		event->is_selected = (event->is_selected || takes_all) &&
				     numbers_allow(&selection->unit_masks, event->key.unit_mask);
	}
}

static void take_entries(void *context, const struct entry *entries, size_t count)
{
	struct choice *choice = context;
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		if (!choice->event_of.at[entry->shape])
			continue;
		struct access_event *event = event_at(choice, choice->event_of.at[entry->shape]);
		event->has_loads |= entry->access.load;
		event->has_stores |= entry->access.store;
		event->has_latency |= entry->access.load && entry->access.has_latency;
	}
}

// The kernel's own two names tell it. For other events it takes a pass over the entries.
static void learn_what_is_sampled(struct choice *choice, struct reader *reader)
{
	for (uint32_t id = 1; id < choice->events.count; id++) {
		const char *title = event_at(choice, id)->title;
		if (!strstr(title, "mem-loads") && !strstr(title, "mem-stores")) {
			reader_scan(reader, take_entries, choice);
			break;
		}
	}
	for (uint32_t id = 1; id < choice->events.count; id++) {
		struct access_event *event = event_at(choice, id);
		bool loads = strstr(event->title, "mem-loads");
		if (loads || strstr(event->title, "mem-stores")) {
			event->has_loads = event->has_latency = loads;
			event->has_stores = !loads;
		}
	}
}

static int merit(const struct access_event *event)
{
	return event->has_latency + event->has_loads;
}

static void choose(struct choice *choice)
{
	for (uint32_t id = 1; id < choice->events.count; id++) {
		struct access_event *event = event_at(choice, id);
		if (!event->is_selected)
			continue;
		if (!choice->counted || merit(event) > merit(choice->counted))
			choice->counted = event;
		if (!choice->apart && event->is_hardware && event->has_stores && !event->has_loads)
			choice->apart = event;
	}
	if (choice->apart && (choice->counted->has_stores || !choice->counted->is_hardware))
		choice->apart = NULL;
}

static uint32_t add_hidden_metric(struct profile *profile, const char *name, const char *text)
{
	struct metric metric = {.name = strtab_add(&profile->strings, name),
				.flags = METRIC_AUXILIARY | METRIC_HIDDEN};
	metric.description = strtab_add(&profile->strings, text);
	return profile_add(profile, TABLE_METRIC, &metric);
}

static void change_shapes(const struct choice *choice)
{
	struct profile *profile = choice->profile;
	for (uint32_t id = 1; id < choice->event_of.count; id++) {
		struct shape *shape = intern_row(&profile->tables[TABLE_SHAPE], id);
		const struct access_event *event = event_at(choice, choice->event_of.at[id]);
		bool is_latency = equal(metric_name(profile, id), METRIC_LATENCY);
		if (event == choice->counted ||
		    (!is_latency && !equal(metric_name(profile, id), METRIC_ACCESSES)))
			continue;
		if (event != choice->apart)
			shape->metric = add_hidden_metric(profile, METRIC_LEFT_OUT, NULL);
		else if (is_latency)
			shape->metric = add_hidden_metric(profile, METRIC_STORE_LATENCY,
							  "Cycles that stores took");
		else
			shape->slot = EMPTY_SLOT;
	}
}

// Runs that were appended to each other may each describe memory-accesses in their own way.
static void describe_accesses(const struct choice *choice)
{
	struct profile *profile = choice->profile;
	struct metric chosen = *profile_metric(profile, choice->counted->metric);
	if (choice->apart)
		chosen.description = strtab_add(&profile->strings, "Sampled loads");
	for (uint32_t id = 1; id < profile_count(profile, TABLE_METRIC); id++)
		if (profile_metric(profile, id)->name == chosen.name)
			*(struct metric *)intern_row(&profile->tables[TABLE_METRIC], id) = chosen;
	for (uint32_t id = 0; profile_next_fact(profile, FACT_MEMORY_SOURCE, &id);) {
		struct fact *fact = intern_row(&profile->tables[TABLE_FACT], id);
		if (choice->counted->is_hardware)
			fact->key = 0;
		else
			fact->value =
				strtab_add(&profile->strings,
					   chosen.flags & METRIC_NANOSECONDS ? "timer" : "exact");
	}
}

static void add_notes(const struct choice *choice, const struct selection *selection)
{
	autostrings string_vec notes = {0};
	if (choice->apart && is_named(selection, METRIC_ACCESSES))
		strings_add(
			&notes,
			"%s counts the loads of %s alone. Stores were sampled apart, by the event %s.",
			METRIC_ACCESSES, choice->counted->title, choice->apart->title);
	for (uint32_t id = 1; id < choice->events.count; id++) {
		const struct access_event *event = event_at(choice, id);
		if (event->is_selected && event != choice->counted && event != choice->apart)
			strings_add(
				&notes,
				"Memory accesses are from %s. Those from %s cannot be added to them, and are left out unless that event alone is selected.",
				choice->counted->title, event->title);
	}
	vec_each (note, &notes)
		profile_add_fact(choice->profile, FACT_NOTE, *note);
}

void access_events_choose(struct reader *reader, const struct selection *selection)
{
	struct choice choice = {.profile = &reader->profile};
	intern_init(&choice.events, sizeof(struct access_event), sizeof(struct access_event_key));
	find_events(&choice, selection);
	if (choice.events.count > 2) {
		learn_what_is_sampled(&choice, reader);
		choose(&choice);
	}
	if (choice.counted) {
		change_shapes(&choice);
		describe_accesses(&choice);
		add_notes(&choice, selection);
	}
	intern_deinit(&choice.events);
	vec_free(&choice.event_of);
}

void access_roles_init(struct access_roles *roles, const struct profile *profile)
{
	*roles = (struct access_roles){0};
	vec_extend(&roles->of_shape, profile_count(profile, TABLE_SHAPE));
	for (uint32_t id = 1; id < roles->of_shape.count; id++) {
		const struct shape *shape = profile_shape(profile, id);
		const char *name = metric_name(profile, id);
		bool is_apart = equal(name, METRIC_ACCESSES) && shape->slot == EMPTY_SLOT;
		roles->of_shape.at[id] = is_apart ? ACCESS_APART
					 : equal(name, METRIC_LEFT_OUT)
						 ? ACCESS_LEFT_OUT
						 : roles->of_shape.at[shape->rest];
		roles->stores_apart |= is_apart;
	}
}

void access_roles_deinit(struct access_roles *roles)
{
	vec_free(&roles->of_shape);
}
