// SPDX-License-Identifier: GPL-2.0-or-later
/* Input: a daemonrc. One that is accepted must mean the same once it has been saved. */
#include "daemon/service/settings.h"
#include "tests/fuzz/fuzz.h"

void fuzz_daemonrc(struct cursor input)
{
	cleanup(settings_deinit) struct settings first, again;
	settings_init(&first);
	settings_init(&again);
	fuzz_write("daemonrc", input);
	if (!fuzz_accepts(settings_load(&first)))
		return;
	first.changed = (1U << SETTINGS) - 1;
	REQUIRE(fuzz_accepts(settings_save(&first)) && fuzz_accepts(settings_load(&again)));
	for (enum setting key = 0; key < SETTINGS; key++)
		REQUIRE(equal(first.texts[key], again.texts[key]));
	REQUIRE(first.events.count == again.events.count);
	for (size_t i = 0; i < first.events.count; i++)
		REQUIRE(equal(first.events.at[i], again.events.at[i]));
}
