// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/source_facts.h"

#include <inttypes.h>

#include "libop/base/broker.h"
#include "libop/image/fingerprint.h"

uint32_t source_facts_add(struct profile *profile, const struct image *image, const char *path)
{
	uint32_t known = profile_count(profile, TABLE_STRING),
		 id = strtab_add(&profile->strings, path);
	cleanup(source_text_free) struct source_text text = {0};
	const struct origin *origin = &image->origin;
	bool is_read = id == known && source_text_read(*origin, path, &text);
	uid_t user = !broker_is_connected() && origin->user == geteuid() ? USER_SELF : origin->user;
	// Another user's program may name a file that one of our own has named before.
	if (!is_read && !(id && (user != USER_SELF || origin->root >= 0)))
		return id;
	autofree char *fact =
		format_text("%" PRIx64 "/%u%s%c%s", is_read ? text.fingerprint : 0, user,
			    origin->root >= 0 ? "c" : "",
			    is_read && text.mtime_ns > image->mtime_ns ? '>' : ' ', path);
	profile_add_fact(profile, FACT_SOURCE, fact);
	return id;
}

const char *source_fact_parse(const char *text, struct source_fact *fact)
{
	char *rest;
	fact->fingerprint = strtoull(text, &rest, 16);
	if (*rest == '/') {
		fact->user = strtoul(rest + 1, &rest, 10);
		fact->in_container = *rest == 'c';
		rest += fact->in_container;
	}
	fact->is_newer = *rest == '>';
	return rest + (*rest != 0);
}
