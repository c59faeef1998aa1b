// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Prints each signal that it gets, and obeys lines of "VERB NUMBER" on its standard input. It
 * catches all signals but those that its arguments number.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void tell(int number, siginfo_t *info, void *context)
{
	(void)context;
	char line[64];
	int value = info->si_code == SI_QUEUE ? info->si_int : 0;
	(void)!write(1, line, sprintf(line, "got %d %d\n", number, value));
}

__attribute__((noinline)) static void work(int ms)
{
	for (clock_t end = clock() + ms * (CLOCKS_PER_SEC / 1000); clock() < end;)
		for (int i = 0; i < 20000; i++) {
			void *volatile block = malloc(24);
			free(block);
		}
}

static void obey(const char *verb, int number)
{
	if (!strcmp(verb, "group"))
		kill(0, number);
	if (!strcmp(verb, "parent"))
		kill(getppid(), number);
	if (!strcmp(verb, "raise"))
		raise(number);
	if (!strcmp(verb, "setpgid"))
		setpgid(0, 0);
	if (!strcmp(verb, "close"))
		close(number);
	if (!strcmp(verb, "work"))
		work(number);
	if (!strcmp(verb, "sleep"))
		sleep(number);
	if (!strcmp(verb, "exit"))
		exit(number);
}

int main(int argc, char **argv)
{
	struct sigaction action = {.sa_sigaction = tell, .sa_flags = SA_SIGINFO | SA_RESTART};
	sigfillset(&action.sa_mask);
	for (int number = 1; number < SIGRTMAX; number++)
		sigaction(number, &action, NULL);
	for (int i = 1; i < argc; i++)
		signal(atoi(argv[i]), SIG_DFL);
	dprintf(1, "ready %d\n", getpid());
	char verb[16];
	for (int number; scanf("%15s %d", verb, &number) == 2;) {
		obey(verb, number);
		dprintf(1, "did %s\n", verb);
	}
	return 0;
}
