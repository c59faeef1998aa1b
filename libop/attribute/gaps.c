// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/gaps.h"

#include <inttypes.h>

enum { MOST_NAMES = 8 };

static const char *const causes[COVERAGES] = {
	[COVERAGE_UNSEEN] =
		"the program is static, setuid or 32-bit, runs as another user, in another namespace or under an inherited seccomp filter, or lost LD_PRELOAD",
	[COVERAGE_OWN_ALLOCATOR] = "the allocator is linked into the program itself",
	[COVERAGE_UNREAD] = "operf was not reading",
	[COVERAGE_NO_SLOT] = "there were too many threads at once",
	[COVERAGE_MEMORY_LIMIT] =
		"of the limit on address space or data ('ulimit -v', 'ulimit -d')",
	[COVERAGE_LOCKED_MEMORY] = "of mlockall under a limit ('ulimit -l')",
	[COVERAGE_SIGNAL_LIMIT] = "of the limit on pending signals ('ulimit -i')",
	[COVERAGE_DEBUGGED] = "a debugger or the program itself may need the watchpoints",
	[COVERAGE_SIGNAL_TAKEN] = "the program set the action of a signal that glibc reserves",
	[COVERAGE_SANDBOX] = "of a seccomp filter or a like restriction",
	[COVERAGE_RAW_SANDBOX] = "the program has code that installs a seccomp filter without libc",
};

void gaps_deinit(struct gaps *gaps)
{
	for (enum coverage cause = 0; cause < COVERAGES; cause++)
		strings_free(&gaps->by_cause[cause].names);
	*gaps = (struct gaps){0};
}

void gaps_add(struct gaps *gaps, enum coverage cause, const char *name)
{
	struct gap *gap = &gaps->by_cause[cause];
	gap->processes++;
	if (gap->names.count <= MOST_NAMES && !strings_contain(&gap->names, name))
		strings_add(&gap->names, "%s", gap->names.count < MOST_NAMES ? name : "and others");
}

void gaps_write(struct gaps *gaps, struct sink *sink, bool watches)
{
	for (enum coverage cause = 0; cause < COVERAGES; cause++) {
		const struct gap *gap = &gaps->by_cause[cause];
		if (!gap->processes)
			continue;
		autofree char *names = strings_join(&gap->names, ", ");
		bool is_one = gap->names.count == 1;
		sink_note(
			sink,
			"%s: %s not known by allocation sites%s. In %" PRIu64 " process%s: %s%s.",
			names, is_one ? "its heap is" : "their heaps are",
			!watches || cause == COVERAGE_OWN_ALLOCATOR ? ""
			: is_one ? ", nor are its wasted accesses"
				 : ", nor are their wasted accesses",
			gap->processes, gap->processes == 1 ? "" : "es",
			coverage_is_aside(cause)
				? "the agent stepped aside, so what it had seen may be out of date, because "
			: cause == COVERAGE_UNSEEN ? "the agent could not run there, because "
						   : "",
			causes[cause]);
	}
	gaps_deinit(gaps);
}
