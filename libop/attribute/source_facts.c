// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/source_facts.h"

#include <inttypes.h>

#include "libop/image/fingerprint.h"

uint32_t source_facts_add(struct profile *profile, const struct image *image, const char *path)
{
	uint32_t known = profile_count(profile, TABLE_STRING),
		 id = strtab_add(&profile->strings, path);
	cleanup(source_text_free) struct source_text text = {0};
	if (id == known && source_text_read(image->origin, path, &text)) {
		autofree char *fact =
			format_text("%" PRIx64 "%c%s", text.fingerprint,
				    text.mtime_ns > image->mtime_ns ? '>' : ' ', path);
		profile_add_fact(profile, FACT_SOURCE, fact);
	}
	return id;
}
