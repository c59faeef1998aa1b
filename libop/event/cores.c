// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/event/cores.h"

#include <errno.h>

#include "libop/event/pmu.h"

bool encoding_serves(const struct encoding *encoding, uint32_t cpu)
{
	vec_each (served, &encoding->cpus)
		if (*served == cpu)
			return true;
	return !encoding->cpus.count;
}

int cores_try_event(const struct machine *machine, struct event *event, encoding_trial *trial)
{
	int failure = ENODEV;
	size_t kept = 0;
	vec_each (encoding, &event->encodings) {
		if (machine_is_hybrid(machine) && encoding->core_pmu && !encoding->cpus.count)
			continue; // all cores of that kind are off line
		int result = trial(machine, event, encoding);
		if (result) {
			// That one kind lacks the event says less than why another refuses it.
			if (failure == ENODEV || failure == ENOENT)
				failure = result;
			continue;
		}
		struct encoding working = *encoding;
		*encoding = event->encodings.at[kept];
		event->encodings.at[kept++] = working;
	}
	if (!kept)
		return failure;
	while (event->encodings.count > kept)
		free(event->encodings.at[--event->encodings.count].cpus.at);
	return 0;
}

static bool has_encoding_for(const struct event *event, const char *pmu)
{
	vec_each (encoding, &event->encodings)
		if (encoding->core_pmu == pmu)
			return true;
	return false;
}

void cores_note_missing(const struct machine *machine, const struct event *event, string_vec *notes)
{
	if (!event->encodings.at->core_pmu || strchr(event->name, '/'))
		return;
	vec_each (pmu, &machine->core_pmus) {
		autofree char *cpus = pmu_read(machine, *pmu, ".", "cpus");
		if (cpus && *cpus && !has_encoding_for(event, *pmu))
			strings_add(
				notes,
				"%s cannot be had on the cores of %s (CPUs %s); what runs there is not %s.",
				event->name, *pmu, cpus, event->is_counted ? "counted" : "sampled");
	}
}
