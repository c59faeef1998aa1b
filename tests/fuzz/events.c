// SPDX-License-Identifier: GPL-2.0-or-later
/* Input: a list of events. SYSFS_PATH and OPLENS_CPUINFO choose the machine. */
#include "libop/event/event.h"
#include "tests/fuzz/fuzz.h"

void fuzz_events(struct cursor input)
{
	cleanup(machine_deinit) struct machine machine;
	machine_init_here(&machine);
	autofree char *list = fuzz_text(&input);
	for (int counts = 0; counts < 2; counts++) {
		cleanup(events_free) event_vec events = {0};
		if (!fuzz_accepts(events_parse(&machine, list, counts, &events)))
			continue;
		REQUIRE(events.count && events.count <= EVENT_LIMIT);
		vec_each (event, &events)
			REQUIRE(*event->name && (event->kernel || event->user));
	}
}
