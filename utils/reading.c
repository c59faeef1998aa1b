// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/reading.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/text.h"
#include "libop/base/units.h"
#include "libop/event/access.h"
#include "libop/profile/session.h"

enum { KEY_SESSION_DIR = 0x1000, KEY_FROM, KEY_TO };

#define DAY_US (UINT64_C(86400) * 1000000)

static const struct argp_option options[] = {
	{"session-dir", KEY_SESSION_DIR, "DIR", 0,
	 "Read sessions from DIR (default: ./" SESSION_LOCAL_DIR
	 " if it exists, else " SESSION_SYSTEM_DIR ")",
	 0},
	{"from", KEY_FROM, "TIME", 0,
	 "Only samples from then on: 10m (ago), 03:12, or '2031-05-04 03:12:30'", 0},
	{"since", KEY_FROM, NULL, OPTION_ALIAS, NULL, 0},
	{"to", KEY_TO, "TIME", 0, "Only samples before then", 0},
	{"image-path", 'p', "DIRS", 0,
	 "Where else to look for binaries; names come from the session, and need none", 0},
	{"root", 'R', "DIR", 0, "Look for binaries under DIR", 0},
	{"verbose", 'V', "LIST", 0,
	 "Say what is read: all, debug, bfd, level1, sfile, stats or xml", 0},
	{0},
};

#define BRACES_USAGE \
	"write a difference as: opreport -l { session:previous } { }, with spaces around each brace"

// Whether the word was a brace, or two.
static bool take_braces(struct reading *reading, const char *word)
{
	if (*word != '{' && !equal(word, "}"))
		return false;
	if (reading->side == TAKES_NO_BRACES)
		cli_check(error_new("only opreport compares profiles with { } { }"));
	for (const char *brace = word; *brace; brace++)
		if (reading->braces == 4 || *brace != "{}"[reading->braces++ % 2])
			cli_check(error_new("'%s' is out of place; " BRACES_USAGE, word));
	return true;
}

// A tag within braces replaces the same tag outside, also in what a report says was selected.
static void drop_tag(struct selection *selection, const char *word)
{
	selection_drop_tag(selection, word);
	const char *colon = strchr(word, ':');
	size_t kept = 0;
	vec_each (old, &selection->words)
		if (colon ? strncasecmp(*old, word, colon - word + 1) == 0 : !strchr(*old, ':'))
			free(*old);
		else
			selection->words.at[kept++] = *old;
	selection->words.count = kept;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct reading *reading = state->input;
	struct time_range *times = &reading->selection.times;
	if (key == ARGP_KEY_ARG && take_braces(reading, argument))
		return 0;
	if (reading_is_of_other_side(reading) && key != ARGP_KEY_END)
		return 0;
	switch (key) {
	case KEY_SESSION_DIR:
		reading->directory = argument;
		return 0;
	case KEY_FROM:
	case KEY_TO:
		cli_check(parse_moment(argument, clock_ns(CLOCK_REALTIME) / NS_PER_US,
				       key == KEY_FROM ? &times->first_us : &times->last_us));
		times->last_us -= key == KEY_TO && times->last_us;
		// "--to 04:00" at half past three is today's, though the last such was yesterday.
		reading->ends_by_time_of_day |=
			key == KEY_TO && strchr(argument, ':') && !strchr(argument, '-');
		return 0;
	case ARGP_KEY_END:
		if (reading->braces % 4)
			cli_check(error_new("a brace is missing; " BRACES_USAGE));
		vec_each (word, &reading->own)
			drop_tag(&reading->selection, *word);
		vec_each (word, &reading->own)
			cli_check(selection_add(&reading->selection, *word));
		times->last_us += reading->ends_by_time_of_day && times->last_us < times->first_us
					  ? DAY_US
					  : 0;
		if (times->last_us < times->first_us)
			cli_check(error_new("--to is not after --from"));
		return 0;
	case 'p':
		strings_split(&reading->paths.binaries.directories, argument, ",");
		return 0;
	case 'R':
		reading->paths.binaries.root = argument;
		return 0;
	case 'V':
		reading->verbose = cli_choices("--verbose", argument,
					       "all, debug, bfd, level1, sfile, stats, xml");
		return 0;
	case ARGP_KEY_ARG:
		if (reading->braces % 2)
			strings_add(&reading->own, "%s", argument);
		else
			cli_check(selection_add(&reading->selection, argument));
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

const struct argp reading_argp = {.options = options, .parser = parse_option};

void reading_init(struct reading *reading)
{
	*reading = (struct reading){
		.labels = {.profile = &reading->reader.profile, .style = DEMANGLE_NORMAL}};
	selection_init(&reading->selection);
}

void reading_deinit(struct reading *reading)
{
	free(reading->archived);
	strings_free(&reading->own);
	labels_deinit(&reading->labels);
	reader_deinit(&reading->reader);
	selection_deinit(&reading->selection);
	strings_free(&reading->paths.binaries.directories);
	strings_free(&reading->paths.search_directories);
	strings_free(&reading->paths.base_directories);
}

static struct error *enter_archive(struct reading *reading)
{
	const string_vec *archives = &reading->selection.archives;
	if (archives->count > 1)
		return error_new("name one archive: at a time, or compare two with { } { }");
	reading->paths.binaries.root = archives->at[0];
	reading->directory = reading->archived = concat(archives->at[0], SESSION_SYSTEM_DIR, NULL);
	return access(reading->directory, F_OK) == 0
		       ? NULL
		       : error_append(error_os(errno, "read %s", reading->directory),
				      "; archive: names a directory that 'oparchive -o' made");
}

struct error *reading_locate(struct reading *reading)
{
	struct stat status;
	if (reading->selection.archives.count && !reading->archived)
		TRY(enter_archive(reading));
	if (!reading->directory) {
		reading->directory =
			stat(SESSION_LOCAL_DIR, &status) == 0 && S_ISDIR(status.st_mode)
				? SESSION_LOCAL_DIR
				: SESSION_SYSTEM_DIR;
		autofree char *real = realpath(reading->directory, NULL);
		autofree char *shown =
			text_escape(real ? real : reading->directory, ESCAPE_TERMINAL);
		if (!reading->is_quiet)
			fprintf(stderr, "Using %s/samples/ for samples directory.\n", shown);
	}
	access_raise_limits(); // each part stays open
	return NULL;
}

void reading_settle_rights(struct reading *reading, const struct reader *reader)
{
	const char *stated = profile_fact(&reader->profile, FACT_OWNER);
	reading->paths.binaries.user = reader->owner
					       ?: stated ? strtoul(stated, NULL, 10)
							 : USER_SELF;
	reading->paths.root_is_own_archive = reading->archived && !reader->owner;
}

struct error *reading_open(struct reading *reading)
{
	TRY(reading_locate(reading));
	reader_init(&reading->reader, reading->selection.times);
	TRY(selection_read(&reading->selection, reading->directory, &reading->reader));
	reading_settle_rights(reading, &reading->reader);
	const struct profile *profile = &reading->reader.profile;
	if (reading->verbose)
		cli_say("read %zu parts: %u images, %u functions, %u addresses, %u contexts",
			reading->reader.parts.count, profile_count(profile, TABLE_IMAGE) - 1,
			profile_count(profile, TABLE_FUNCTION) - 1,
			profile_count(profile, TABLE_FRAME) - 1,
			profile_count(profile, TABLE_NODE) - 1);
	return NULL;
}

struct error *reading_explain_empty(const struct query *query)
{
	const char *ranks = profile_fact(query->profile, FACT_RANKS),
		   *host = profile_fact(query->profile, FACT_HOST);
	if (query->selection->ranks.count || query->selection->hosts.count)
		return ranks ? error_new(
				       "no sample files found: no sample matches the profile specification; the job had %s ranks, from 0, on hosts such as %s",
				       ranks, host ? host : "none")
			     : error_new(
				       "no sample files found: rank: and host: are for a session of 'mpirun operf COMMAND'");
	if (query_counter(query, COUNTER_SAMPLES))
		return error_new(
			"no sample files found: no sample matches the profile specification; 'opreport --summary' shows what the session holds");
	const struct time_range *times = &query->reader->times;
	if (times->first_us || times->last_us != UINT64_MAX)
		return error_new(
			"No sample found: the session has none at those times; 'opreport --summary' shows what it covers");
	const char *silent = profile_fact(query->profile, FACT_SILENT);
	if (silent)
		return error_new(
			"No sample found: the session is empty, as %s gave none while it was recorded; 'opreport --summary' says why",
			silent);
	return error_new(
		"No sample found: the session is empty. A program that runs for a millisecond, or only waits, has no samples; run it for longer, or raise the rate with 'operf -F'. Nor has a setuid program, which only root may profile");
}

void reading_add_symbols(string_vec *symbols, const char *list)
{
	const char *start = list;
	for (int depth = 0;; list++) {
		depth += (*list == '(' || *list == '<') -
			 (depth > 0 && (*list == ')' || *list == '>'));
		if (*list && (*list != ',' || depth))
			continue;
		autofree char *name = xstrndup(start, list - start);
		strings_split(symbols, name, "");
		start = list + 1;
		if (!*list)
			return;
	}
}
