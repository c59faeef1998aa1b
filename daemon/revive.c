// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/revive.h"

#include <signal.h>

#include "libop/image/guard.h"

#define VARIABLE "OPROFILED_REVIVED"

enum { KEY_DIGITS = 16, MOST_SHUNNED = 256 };

// All that the handler needs is made ready beforehand.
static struct {
	char **argv;
	string_vec environment;
	char *state, *key; // places in its last variable: "NAME=S KEY KEY ..."
	const bool *sampling;
} plan;

bool revive_recall(bool *sampling, string_vec *shunned)
{
	const char *text = getenv(VARIABLE);
	if (!text || !*text)
		return false;
	*sampling = *text == '1';
	strings_split(shunned, text + 1, " ");
	unsetenv(VARIABLE);
	return true;
}

static void on_crash(int number)
{
	uint64_t key = guard_current();
	if (key) {
		*plan.state = *plan.sampling ? '1' : '0';
		for (int i = KEY_DIGITS; i--; key >>= 4)
			plan.key[i] = "0123456789abcdef"[key & 15];
		execve("/proc/self/exe", plan.argv, plan.environment.at);
	}
	raise(number);
}

void revive_arm(char **argv, const bool *sampling, const string_vec *shunned)
{
	static const int crashes[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL};
	if (shunned->count >= MOST_SHUNNED)
		return;
	for (char **variable = environ; *variable; variable++)
		strings_add(&plan.environment, "%s", *variable);
	autofree char *known = strings_join(shunned, " ");
	char *last = format_text(VARIABLE "=0 %s %*s", known, KEY_DIGITS, "");
	vec_push(&plan.environment, last);
	vec_push(&plan.environment, NULL);
	plan.argv = argv;
	plan.sampling = sampling;
	plan.state = strchr(last, '=') + 1;
	plan.key = last + strlen(last) - KEY_DIGITS;
	for (size_t i = 0; i < ARRAY_SIZE(crashes); i++)
		sigaction(crashes[i],
			  &(struct sigaction){.sa_handler = on_crash,
					      .sa_flags = SA_RESETHAND | SA_NODEFER},
			  NULL);
}
