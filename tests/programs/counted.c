// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Prints the id of its second thread and waits for a line. Then that thread takes 2000 page faults,
 * a child process 4000 and the first thread 1000. It prints "done", and waits for another line.
 */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t start;

static void fault(long count)
{
	volatile char *pages = mmap(NULL, count * 4096, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise((void *)pages, count * 4096, MADV_NOHUGEPAGE);
	for (long i = 0; i < count; i++)
		pages[i * 4096] = 1;
}

static void *second(void *unused)
{
	printf("%d\n", gettid());
	fflush(stdout);
	pthread_barrier_wait(&start);
	fault(2000);
	return unused;
}

int main(void)
{
	pthread_t thread;
	pthread_barrier_init(&start, NULL, 2);
	pthread_create(&thread, NULL, second, NULL);
	getchar();
	pthread_barrier_wait(&start);
	pthread_join(thread, NULL);
	if (fork() == 0) {
		fault(4000);
		_exit(0);
	}
	wait(NULL);
	fault(1000);
	puts("done");
	fflush(stdout);
	getchar();
	return 0;
}
