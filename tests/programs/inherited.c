// SPDX-License-Identifier: GPL-2.0-or-later
/* Prints the signal dispositions, the mask and the descriptors that it was started with. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

int main(void)
{
	sigset_t mask;
	sigprocmask(SIG_BLOCK, NULL, &mask);
	for (int number = 1; number < SIGRTMAX; number++) {
		struct sigaction action;
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			printf("ignores %d\n", number);
		if (sigismember(&mask, number) == 1)
			printf("blocks %d\n", number);
	}
	for (int fd = 0; fd < 64; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			printf("has %d\n", fd);
	return 3;
}
