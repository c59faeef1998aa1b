// SPDX-License-Identifier: GPL-2.0-or-later
/* What the commands share: options, messages and exit. */
#pragma once

#include <argp.h>

#include "libop/base/error.h"
#include "libop/base/vec.h"

// Parses the command line, with --version added. Usage errors exit with status 1.
void cli_parse(const struct argp *argp, int argc, char **argv, unsigned flags, void *options);
// Prints "PROG: text" on stderr, as text.
void cli_say(const char *format, ...) printf_like(1, 2);
// Prints an error, if there is one, and frees it. Returns the exit status.
int cli_report(struct error *error);
// The same, and exits if there was one.
void cli_check(struct error *error);
// Gives up root's rights, if it has them. The command may then write only at `place`, unless NULL.
void cli_confine(const char *place);
// A number from `least` to `most`, or a usage error.
uint64_t cli_number(const char *option, const char *text, uint64_t least, uint64_t most);
// The same for a percentage.
double cli_percent(const char *option, const char *text);
// The position of the word in a comma-separated list of choices, or a usage error.
size_t cli_choice(const char *option, const char *word, const char *choices);
// A bit for each word of a comma-separated list, by its position among the choices.
unsigned cli_choices(const char *option, const char *words, const char *choices);
// Closes a stream, and says whether all that was written to it arrived.
struct error *cli_close_output(FILE *out, const char *name);
// The size of the terminal on a descriptor; false if it is none.
bool cli_terminal_size(int fd, unsigned *lines, unsigned *width);
// The text as one word for a shell.
char *cli_quote(const char *text);
