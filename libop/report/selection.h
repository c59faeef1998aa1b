// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A profile specification, as OProfile calls it: which sessions to read, and which of their samples
 * count. It holds only the user's words; filter.h applies them to a profile.
 */
#pragma once

#include "libop/profile/reader.h"

// Lists that are empty select everything.
struct selection {
	string_vec words; // as they were given
	string_vec archives;
	string_vec sessions, excluded_sessions;
	string_vec any_images, applications, libraries, excluded_images,
		excluded_libraries; // globs
	string_vec events, counts, unit_masks;
	string_vec tgids, tids, cpus, ranks;  // numbers and ranges
	string_vec processes, cgroups, hosts; // globs
	string_vec objects;		      // globs
	string_vec levels;		      // of memory
	string_vec symbols, excluded_symbols;
	bool exclude_dependent;
	struct time_range times;
};

void selection_init(struct selection *selection);
void selection_deinit(struct selection *selection);
// Adds one word of a specification, such as "tid:12,13" or a path.
struct error *selection_add(struct selection *selection, const char *word);
// Forgets all that was added with that word's tag.
void selection_drop_tag(struct selection *selection, const char *word);
// Whether a FACT_RANK is of a rank and host that it allows.
bool selection_allows_rank(const struct selection *selection, const char *fact);
void selection_list_sessions(const struct selection *selection, string_vec *names);
struct error *selection_read_session(const char *directory, const char *name,
				     struct reader *reader);
// Reads all its sessions from a session directory.
struct error *selection_read(const struct selection *selection, const char *directory,
			     struct reader *reader);

// Whether a list, if it is not empty, has the number or a range that holds it.
bool numbers_allow(const string_vec *list, uint64_t number);
// The same for globs of hosts, which answer to their names with or without the domain.
bool hosts_allow(const string_vec *globs, const char *host);
bool globs_match(const string_vec *globs, const char *text);
// The same for an image: a glob without a slash is matched against the last part of the path.
bool globs_match_path(const string_vec *globs, const char *path);
