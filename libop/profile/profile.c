// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/profile/profile.h"

#include "libop/base/map.h"
#include "libop/profile/schema.h"

const char *const reuse_names[REUSE_KINDS] = {"instruction", "line",	"page",	       "huge_page",
					      "data",	     "unified", "unified_data"};
const char *const verdict_names[3] = {"load-verdicts", "silence-verdicts", "death-verdicts"};
const char *const cache_names[CACHES] = {"l1i", "l2", "l3", "itlb"};

void profile_init(struct profile *profile)
{
	*profile = (struct profile){0};
	strtab_init(&profile->strings);
	for (enum table_id table = 0; table < TABLES; table++)
		if (table != TABLE_STRING && table != TABLE_ENTRY)
			intern_init(&profile->tables[table], schemas[table].row_size,
				    schemas[table].row_size);
}

void profile_deinit(struct profile *profile)
{
	strtab_deinit(&profile->strings);
	for (enum table_id table = 0; table < TABLES; table++)
		intern_deinit(&profile->tables[table]);
	vec_free(&profile->frame_locations);
}

/*
 * A session may have inlined functions without a place of declaration, and then all of one name,
 * such as the operator() of each lambda, are one row. Each inlined call gets the row for the first
 * line that it shares, directly or through other calls, with calls of the same name.
 */
static void place_undeclared_functions(struct profile *profile)
{
	struct intern *locations = &profile->tables[TABLE_LOCATION];
	autovec id_vec undeclared = {0};
	for (uint32_t id = 1; id < locations->count; id++) {
		const struct location *at = profile_location(profile, id);
		const struct function *function = profile_function(profile, at->function);
		if (function->inlined && !function->file && at->file && at->line)
			vec_push(&undeclared, id);
	}
	// Each has the first place that is known for it yet, as a file and a line.
	cleanup(map_free) struct map calls = {0}, lines = {0};
	for (bool changed = true; changed;) {
		changed = false;
		vec_each (id, &undeclared) {
			const struct location *at = profile_location(profile, *id);
			uint64_t call = map_key(at->caller, at->function),
				 line = hash_bytes(&at->function, 3 * sizeof(uint32_t)),
				 own = map_key(at->file, at->line),
				 first = MIN(map_get(&calls, call) ?: own,
					     map_get(&lines, line) ?: own);
			first = MIN(first, own);
			changed |= map_put(&calls, call, first) != first;
			changed |= map_put(&lines, line, first) != first;
		}
	}
	vec_each (id, &undeclared) {
		struct location *at = intern_row(locations, *id);
		struct function function = *profile_function(profile, at->function);
		uint64_t first = map_get(&calls, map_key(at->caller, at->function));
		function.file = first >> 32;
		function.line = first;
		at->function = profile_add(profile, TABLE_FUNCTION, &function);
	}
}

void profile_index(struct profile *profile)
{
	place_undeclared_functions(profile);
	id_vec *locations = &profile->frame_locations;
	vec_extend(locations, profile_count(profile, TABLE_FRAME));
	for (uint32_t id = 1; id < profile_count(profile, TABLE_NAMING); id++) {
		const struct naming *naming = intern_row(&profile->tables[TABLE_NAMING], id);
		// Of several parts that name one frame, some may have had debug information.
		uint32_t *location = &locations->at[naming->frame];
		if (!*location || !profile_location(profile, *location)->file)
			*location = naming->location;
	}
	for (uint32_t frame = 1; frame < locations->count; frame++) {
		if (locations->at[frame])
			continue;
		struct function unnamed = {.image = profile_frame(profile, frame)->image};
		struct location location = {.function =
						    profile_add(profile, TABLE_FUNCTION, &unnamed)};
		locations->at[frame] = profile_add(profile, TABLE_LOCATION, &location);
	}
}

void profile_add_fact(struct profile *profile, const char *key, const char *value)
{
	struct fact fact = {.key = strtab_add(&profile->strings, key)};
	fact.value = strtab_add(&profile->strings, value);
	profile_add(profile, TABLE_FACT, &fact);
}

const char *profile_next_fact(const struct profile *profile, const char *key, uint32_t *position)
{
	while (++*position < profile_count(profile, TABLE_FACT)) {
		const struct fact *fact = intern_row(&profile->tables[TABLE_FACT], *position);
		if (equal(profile_string(profile, fact->key), key))
			return profile_string(profile, fact->value);
	}
	return NULL;
}

const char *profile_fact(const struct profile *profile, const char *key)
{
	uint32_t position = 0;
	return profile_next_fact(profile, key, &position);
}

uint32_t profile_frame_line(struct profile *profile, uint32_t frame)
{
	struct location location =
		*profile_location(profile, profile_frame_location(profile, frame));
	location.caller = 0;
	return profile_add(profile, TABLE_LOCATION, &location);
}

uint32_t profile_frame_function(const struct profile *profile, uint32_t frame)
{
	const struct location *location =
		profile_location(profile, profile_frame_location(profile, frame));
	while (location->caller)
		location = profile_location(profile, location->caller);
	return location->function;
}
