// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/settings.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "libop/base/file.h"
#include "libop/base/sort.h"
#include "libop/base/text.h"
#include "libop/base/units.h"
#include "libop/profile/session.h"

#define EVENT_KEY "CHOSEN_EVENTS_"
#define EVENT_COUNT_KEY "NR_CHOSEN"

enum { FILE_LIMIT = 1 << 20 };
enum kind { TEXT, PATH, NUMBER, FLAG, DURATION, SIZE };

static const struct key {
	const char *name;
	enum kind kind;
	const char *usual;
} keys[SETTINGS] = {
	[SET_SESSION_DIR] = {"SESSION_DIR", PATH, SESSION_SYSTEM_DIR},
	[SET_SEPARATE_LIB] = {"SEPARATE_LIB", FLAG, "0"},
	[SET_SEPARATE_KERNEL] = {"SEPARATE_KERNEL", FLAG, "0"},
	[SET_SEPARATE_THREAD] = {"SEPARATE_THREAD", FLAG, "0"},
	[SET_SEPARATE_CPU] = {"SEPARATE_CPU", FLAG, "0"},
	[SET_VMLINUX] = {"VMLINUX", PATH, "none"},
	[SET_IMAGE_FILTER] = {"IMAGE_FILTER", TEXT, ""},
	[SET_CALLGRAPH] = {"CALLGRAPH", NUMBER, "0"},
	[SET_FREQUENCY] = {"FREQUENCY", NUMBER, "0"},
	[SET_MEMORY] = {"MEMORY", FLAG, "0"},
	[SET_OFF_CPU] = {"OFF_CPU", FLAG, "0"},
	[SET_KEEP] = {"KEEP", DURATION, "forever"},
	[SET_DISK_BUDGET] = {"DISK_BUDGET", SIZE, "10G"},
	[SET_COMPACT_AFTER] = {"COMPACT_AFTER", DURATION, "1h"},
	[SET_PPROF_EVERY] = {"PPROF_EVERY", DURATION, "never"},
	[SET_PPROF_FILES] = {"PPROF_FILES", NUMBER, "100"},
	[SET_BUF_SIZE] = {"BUF_SIZE", NUMBER, "0"},
	[SET_BUF_WATERSHED] = {"BUF_WATERSHED", NUMBER, "0"},
	[SET_CPU_BUF_SIZE] = {"CPU_BUF_SIZE", NUMBER, "0"},
	[SET_NOTE_SIZE] = {"NOTE_SIZE", NUMBER, "0"},
	[SET_KERNEL_RANGE] = {"KERNEL_RANGE", TEXT, ""},
	[SET_XENIMAGE] = {"XENIMAGE", TEXT, ""},
	[SET_XEN_RANGE] = {"XEN_RANGE", TEXT, ""},
	[SET_ACTIVE_DOMAINS] = {"ACTIVE_DOMAINS", TEXT, ""},
	[SET_S390_BUFFER] = {"S390_HW_SAMPLER_BUFSIZE", NUMBER, "0"},
};

const char *settings_directory(void)
{
	const char *chosen = getenv("OPLENS_SETUP_DIR");
	return chosen ? chosen : "/root/.oprofile";
}

const char *runtime_directory(void)
{
	const char *chosen = getenv("OPLENS_SETUP_DIR");
	return chosen ? chosen : "/run/oplens";
}

void settings_init(struct settings *settings)
{
	*settings = (struct settings){0};
	for (enum setting key = 0; key < SETTINGS; key++)
		error_free(settings_set(settings, key, ""));
	settings->changed = 0;
}

void settings_deinit(struct settings *settings)
{
	for (enum setting key = 0; key < SETTINGS; key++)
		free(settings->texts[key]);
	strings_free(&settings->events);
	strings_free(&settings->lines);
}

static bool is_one_of(const char *text, const char *words)
{
	autofree char *word = concat(" ", text, " ", NULL);
	return strcasestr(words, word) && !strchr(text, ' ');
}

static struct error *parse_value(enum setting key, const char *text, uint64_t *number)
{
	enum kind kind = keys[key].kind;
	*number = 0;
	if (kind >= DURATION ? is_one_of(text, " 0 none never forever off ")
			     : key == SET_VMLINUX && is_one_of(text, " none "))
		return NULL;
	switch (kind) {
	case PATH:
		*number = 1;
		return *text == '/'
			       ? NULL
			       : error_new(
					 "'%s' is no absolute path; variables and ~ are not expanded",
					 text);
	case NUMBER:
		return text_to_u64(text, number) && *number <= INT32_MAX
			       ? NULL
			       : error_new("'%s' is no number", text);
	case FLAG:
		*number = is_one_of(text, " 1 yes on true ");
		return *number || is_one_of(text, " 0 no off false ")
			       ? NULL
			       : error_new("'%s' is neither 1 nor 0", text);
	case DURATION:
		return parse_duration(text, number);
	case SIZE:
		return parse_size(text, number);
	default:
		return NULL;
	}
}

static struct error *check_storable(const char *text)
{
	if (strpbrk(text, "\r\n") || (strchr(text, '"') && strchr(text, '\'')))
		return error_new(
			"daemonrc cannot hold a line break, or both kinds of quotation mark");
	return NULL;
}

struct error *settings_set(struct settings *settings, enum setting key, const char *text)
{
	uint64_t number;
	text = *text ? text : keys[key].usual;
	TRY(check_storable(text));
	TRY(parse_value(key, text, &number));
	free(settings->texts[key]);
	settings->texts[key] = xstrdup(text);
	settings->numbers[key] = number;
	settings->changed |= 1U << key;
	return NULL;
}

struct error *settings_check(const struct settings *settings)
{
	uint64_t every_us = settings->numbers[SET_PPROF_EVERY],
		 keep_us = settings->numbers[SET_KEEP];
	// Compaction keeps times to the second.
	if (every_us % 1000000)
		return error_new("--pprof-every takes whole seconds, and not %s",
				 settings->texts[SET_PPROF_EVERY]);
	if (!settings->numbers[SET_PPROF_FILES])
		return error_new(
			"--pprof-files must be at least 1; --pprof-every=never writes none");
	if (keep_us && keep_us / 2 < every_us)
		return error_new(
			"--keep=%s would delete samples before --pprof-every=%s has written them; keep them for at least two intervals",
			settings->texts[SET_KEEP], settings->texts[SET_PPROF_EVERY]);
	return NULL;
}

// Splits a line in place. *name is NULL for a line that sets nothing.
static struct error *split_line(char *line, char **name, char **value)
{
	line = text_trim(line);
	*name = NULL;
	if (!*line || *line == '#')
		return NULL;
	*name = text_trim(strsep(&line, "="));
	if (starts_with(*name, "export "))
		*name = text_trim(*name + strlen("export "));
	if (!line)
		return error_new("it is not of the form KEY=value");
	*value = text_trim(line);
	char *end = **value == '"' || **value == '\'' ? strchr(*value + 1, **value) : NULL;
	if (end) {
		*end++ = 0;
		++*value;
		end = text_trim(end);
		return !*end || *end == '#'
			       ? NULL
			       : error_new("there is text after the closing quotation mark");
	}
	for (end = *value;
	     *end && !(*end == '#' && (end == *value || isspace((unsigned char)end[-1])));)
		end++;
	*end = 0;
	*value = text_trim(*value);
	return NULL;
}

static enum setting key_named(const char *name)
{
	enum setting key = 0;
	while (key < SETTINGS && strcasecmp(name, keys[key].name) != 0)
		key++;
	return key;
}

static bool is_about_events(const char *name)
{
	return strncasecmp(name, EVENT_KEY, strlen(EVENT_KEY)) == 0 ||
	       strcasecmp(name, EVENT_COUNT_KEY) == 0;
}

// The events count for themselves, so that adding a line is enough to add one.
static struct error *parse_line(struct settings *settings, const char *line)
{
	autofree char *copy = xstrdup(line);
	char *name, *value;
	TRY(split_line(copy, &name, &value));
	if (!name || strcasecmp(name, EVENT_COUNT_KEY) == 0)
		return NULL;
	if (is_about_events(name)) {
		TRY(check_storable(value));
		if (*value)
			strings_add(&settings->events, "%s", value);
		return NULL;
	}
	enum setting key = key_named(name);
	return key == SETTINGS
		       ? error_new("there is no setting '%s'; opcontrol(1) lists them", name)
		       : settings_set(settings, key, value);
}

struct error *settings_parse(struct settings *settings, const char *text, const char *path)
{
	autofree char *copy = xstrdup(text + (starts_with(text, "\xef\xbb\xbf") ? 3 : 0));
	for (char *rest = copy, *line; rest && *rest;) {
		line = strsep(&rest, "\n");
		*strchrnul(line, '\r') = 0;
		strings_add(&settings->lines, "%s", line);
		struct error *cause = parse_line(settings, line);
		if (!cause)
			continue;
		struct error *error =
			error_new("%s, line %zu: %s", path, settings->lines.count, cause->message);
		error_free(cause);
		return error;
	}
	settings->changed = 0;
	return NULL;
}

struct error *settings_load(struct settings *settings)
{
	autofree char *path = concat(settings_directory(), "/daemonrc", NULL);
	autoclose int fd = file_open_regular(-1, path);
	if (fd < 0)
		return errno == ENOENT ? NULL : error_os(errno, "read %s", path);
	off_t size = lseek(fd, 0, SEEK_END);
	if (size > FILE_LIMIT)
		return error_new(
			"%s is larger than 1 MiB, and cannot be a list of settings; move it away",
			path);
	autofree char *text = xcalloc(size + 1, 1);
	if (!file_read_at(fd, text, size, 0))
		return error_os(errno, "read %s", path);
	const char *return_alone = strchr(text, '\r');
	if (strlen(text) < (size_t)size || (return_alone && !strchr(text, '\n') && return_alone[1]))
		return error_new("%s is not plain text with line feeds; save it as UTF-8", path);
	return settings_parse(settings, text, path);
}

static void write_setting(FILE *file, const char *name, const char *value)
{
	const char *quote = !strpbrk(value, " \t\v\f#\"'") ? "" : strchr(value, '"') ? "'" : "\"";
	fprintf(file, "%s=%s%s%s\n", name, quote, value, quote);
}

static void write_settings(const struct settings *settings, FILE *file)
{
	uint32_t unwritten =
		settings->changed | (settings->lines.count ? 0 : (1U << SET_BUF_SIZE) - 1);
	vec_each (line, &settings->lines) {
		autofree char *copy = xstrdup(*line);
		char *name, *value;
		error_free(split_line(copy, &name, &value));
		enum setting key = name ? key_named(name) : SETTINGS;
		if (key < SETTINGS && settings->changed >> key & 1)
			write_setting(file, keys[key].name, settings->texts[key]);
		else if (!name || !is_about_events(name))
			fprintf(file, "%s\n", *line);
		unwritten &= ~(1U << key);
	}
	for (enum setting key = 0; key < SETTINGS; key++)
		if (unwritten >> key & 1)
			write_setting(file, keys[key].name, settings->texts[key]);
	vec_each (event, &settings->events) {
		autofree char *name = format_text(EVENT_KEY "%td", event - settings->events.at);
		write_setting(file, name, *event);
	}
	fprintf(file, EVENT_COUNT_KEY "=%zu\n", settings->events.count);
}

struct error *settings_save(const struct settings *settings)
{
	mkdir(settings_directory(), 0755);
	autofree char *path = concat(settings_directory(), "/daemonrc", NULL),
		      *unfinished = format_text("%s.%d", path, getpid());
	autofclose FILE *file = fopen(unfinished, "we");
	if (file)
		write_settings(settings, file);
	if (file && fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0 &&
	    rename(unfinished, path) == 0)
		return NULL;
	struct error *error = error_os(errno, "write %s", path);
	unlink(unfinished);
	return error;
}
