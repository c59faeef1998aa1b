// SPDX-License-Identifier: GPL-2.0-or-later
// With LIBRARY, a malloc that starts up by calling dlopen under its lock. Without, a program whose
// threads allocate while they keep the loader's lock busy.
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "spin.h"

#ifdef LIBRARY
void *inner_malloc(size_t size) __asm__("__libc_malloc");

void *malloc(size_t size)
{
	static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	static bool started;
	pthread_mutex_lock(&lock);
	if (!started) {
		started = true;
		dlopen("libm.so.6", RTLD_NOW);
	}
	void *block = inner_malloc(size);
	pthread_mutex_unlock(&lock);
	return block;
}
#else
KEEP static void *look_up(void *unused)
{
	for (int i = 0; i < 2000; i++) {
		void *volatile block = malloc(100);
		if (!dlsym(RTLD_DEFAULT, "puts"))
			abort();
		free(block);
	}
	return unused;
}

int main(void)
{
	// Started by a thread, the allocator would deadlock with the dlopen below.
	void *volatile first = malloc(1);
	free(first);
	pthread_t threads[3];
	for (int i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, look_up, NULL);
	for (int i = 0; i < 50; i++)
		dlclose(dlopen("libresolv.so.2", RTLD_NOW));
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	puts("done");
	return 0;
}
#endif
