// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/terminal.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <termios.h>

#include "libop/base/clock.h"
#include "libop/base/text.h"
#include "libop/profile/session.h"
#include "utils/reading.h"

enum { DIGEST_ROWS = 5 };

bool terminal_is_in_use(int terminal)
{
	struct termios modes;
	if (tcgetattr(terminal, &modes) < 0)
		return false;
	// A read of nothing takes no input. It fails if another reader waits (n_tty_read's lock).
	return !(modes.c_lflag & ICANON) || (tcgetpgrp(terminal) == getpgrp() &&
					     read(terminal, &(char){0}, 0) < 0 && errno == EAGAIN);
}

// At the right margin, with the cursor put back: the program may be using the same line.
static void draw(struct status_line *line, const char *text)
{
	const char *terminal = getenv("TERM");
	if (tcgetpgrp(STDERR_FILENO) != getpgrp() || !terminal || equal(terminal, "dumb"))
		return;
	// After Ctrl-S a write would block, and the recording with it.
	if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) <= 0)
		return;
	line->width = MAX(line->width, strlen(text));
	fprintf(stderr, "\0337\033[999C\033[%zuD%*s\0338", line->width, (int)line->width, text);
}

void status_line_show(struct status_line *line, const char *format, ...)
{
	if (monotonic_ns() - line->drawn_ns < NS_PER_S / 2)
		return;
	line->drawn_ns = monotonic_ns();
	va_list arguments;
	va_start(arguments, format);
	autofree char *text = format_text_list(format, arguments);
	va_end(arguments);
	draw(line, text);
}

void status_line_clear(struct status_line *line)
{
	if (line->width)
		draw(line, "");
	line->width = 0;
}

static void write_digest(const struct query *query, const char *directory, unsigned width)
{
	cleanup(group_deinit) struct group group;
	group_cells(&group, query, BY_FUNCTION);
	rows_sort(&group.rows, query, &(struct sort_order){0});
	fputc('\n', stderr);
	for (size_t i = 0; i < MIN(group.rows.count, DIGEST_ROWS); i++) {
		const struct row *row = group.rows.at[i];
		autofree char *line = format_text(
			"%6.1f%%  %.*s  (%s)",
			percent_of(row->amounts->weight, query->columns.at->total.weight),
			(int)MAX(width, 60) - 36, label_plain(query->labels, row->key.function),
			label_image(query->labels, row->key.image));
		text_write(stderr, line, ESCAPE_TERMINAL);
		fputc('\n', stderr);
	}
	autofree char *quoted = cli_quote(directory), *safe = text_escape(quoted, ESCAPE_TERMINAL);
	autofree char *where = equal(directory, SESSION_LOCAL_DIR)
				       ? xstrdup("")
				       : concat(" --session-dir=", safe, NULL);
	const char *view = query_find(query, METRIC_WASTE)   ? "--redundancy"
			   : query_find(query, METRIC_REUSE) ? "--reuse"
							     : "--tree";
	fprintf(stderr,
		"\nNext: opreport%s %s   (or -l for all functions, --tree=callers, --summary)\n",
		where, view);
}

void terminal_digest(const char *directory)
{
	unsigned lines, width;
	if (!cli_terminal_size(STDERR_FILENO, &lines, &width))
		return;
	cleanup(reading_deinit) struct reading reading;
	cleanup(query_deinit) struct query query = {0};
	reading_init(&reading);
	reading.directory = directory;
	struct error *error = reading_open(&reading);
	if (!error)
		error = query_run(&query, &reading.reader, &reading.labels, &reading.selection,
				  (struct query_options){.merge_applications = true});
	if (!error && !query.any)
		error = reading_explain_empty(&query);
	if (error)
		cli_say("%s", error->message);
	else
		write_digest(&query, directory, width);
	error_free(error);
}
