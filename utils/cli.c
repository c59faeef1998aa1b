// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/ioctl.h>

#include "libop/base/text.h"
#include "libop/privilege/confine.h"

static error_t parse_version(int key, char *argument, struct argp_state *state)
{
	(void)argument;
	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = state->input;
	if (key != 'v')
		return ARGP_ERR_UNKNOWN;
	printf("%s: oplens %s (oprofile 1.4 interface)\n", program_invocation_short_name,
	       PACKAGE_VERSION);
	exit(0);
}

static void do_nothing(int number)
{
	(void)number;
}

// A write past 'ulimit -f' then fails with an error. Unlike SIG_IGN, a handler is not inherited.
static void survive_file_size_limit(void)
{
	if (signal(SIGXFSZ, do_nothing) == SIG_IGN)
		signal(SIGXFSZ, SIG_IGN);
}

void cli_parse(const struct argp *argp, int argc, char **argv, unsigned flags, void *options)
{
	static const struct argp_option version[] = {
		{"version", 'v', NULL, 0, "Print the version", -1}, {0}};
	const struct argp_child children[] = {{.argp = argp}, {0}};
	xmalloc_set_program_name(program_invocation_short_name);
	survive_file_size_limit();
	argp_err_exit_status = 1;
	argp_parse(
		&(struct argp){.options = version, .parser = parse_version, .children = children},
		argc, argv, flags, NULL, options);
}

void cli_say(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *text = format_text_list(format, arguments);
	va_end(arguments);
	autofree char *safe = text_escape(text, ESCAPE_TERMINAL);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, safe);
}

int cli_report(struct error *error)
{
	if (error)
		cli_say("error: %s", error->message);
	int status = error != NULL;
	error_free(error);
	return status;
}

void cli_check(struct error *error)
{
	if (cli_report(error))
		exit(1);
}

void cli_confine(const char *place)
{
	cleanup(confinement_deinit) struct confinement confinement = {.invoker = confine_invoker()};
	if (place)
		strings_add(&confinement.places, "%s", place);
	cli_check(confine(&confinement));
}

uint64_t cli_number(const char *option, const char *text, uint64_t least, uint64_t most)
{
	uint64_t number;
	if (!text_to_u64(text, &number) || number < least || number > most)
		cli_check(error_new("%s wants a number from %" PRIu64 " to %" PRIu64 ", not '%s'",
				    option, least, most, text));
	return number;
}

double cli_percent(const char *option, const char *text)
{
	char *end;
	double percent = strtod(text, &end);
	if (end == text || (*end && !equal(end, "%")) || !(percent >= 0 && percent <= 100))
		cli_check(error_new("%s wants a percentage from 0 to 100, not '%s'", option, text));
	return percent;
}

size_t cli_choice(const char *option, const char *word, const char *choices)
{
	autostrings string_vec list = {0};
	strings_split(&list, choices, ",");
	for (size_t i = 0; i < list.count; i++)
		if (!strcasecmp(word, list.at[i]))
			return i;
	exit(cli_report(
		error_new("%s does not know '%s'; the choices are %s", option, word, choices)));
}

unsigned cli_choices(const char *option, const char *words, const char *choices)
{
	autostrings string_vec list = {0};
	strings_split(&list, words, ",");
	unsigned bits = 0;
	vec_each (word, &list)
		bits |= 1U << cli_choice(option, *word, choices);
	return bits;
}

struct error *cli_close_output(FILE *out, const char *name)
{
	bool failed = ferror(out);
	return fclose(out) != 0 || failed ? error_os(errno, "write %s", name) : NULL;
}

bool cli_terminal_size(int fd, unsigned *lines, unsigned *width)
{
	struct winsize size;
	if (ioctl(fd, TIOCGWINSZ, &size) < 0)
		return false;
	*lines = size.ws_row ? size.ws_row : 24;
	*width = size.ws_col ? size.ws_col : 80;
	return true;
}

char *cli_quote(const char *text)
{
	static const char plain[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
	if (*text && !text[strspn(text, plain)])
		return xstrdup(text);
	char *quoted = xmalloc(4 * strlen(text) + 3), *end = stpcpy(quoted, "'");
	for (; *text; text++)
		end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
	stpcpy(end, "'");
	return quoted;
}
