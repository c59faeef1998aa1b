// SPDX-License-Identifier: GPL-2.0-or-later
// Loops with known reuse distances, each in a thread; or with an argument, functions that evict.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define NOPS(count) ".rept " #count "\nnop\n.endr\n"
#define LOOP(name, rounds, body)                                            \
	static void *name(void *unused)                                     \
	{                                                                   \
		printf("%s %d\n", #name, gettid());                         \
		__asm__ volatile("mov $" #rounds ", %%ecx\njmp 1f\n1:" body \
				 :                                          \
				 :                                          \
				 : "rax", "rcx", "xmm0", "cc");             \
		return unused;                                              \
	}
#define AGAIN "dec %%ecx\njnz 1b"
#define FUNCTION(name, alignment)                                                   \
	static __attribute__((naked, noinline, aligned(alignment))) void name(void) \
	{                                                                           \
		__asm__(NOPS(50) "ret");                                            \
	}

int gettid(void);

LOOP(eight, 100000, NOPS(6) AGAIN)
LOOP(four, 100000, NOPS(2) AGAIN)
LOOP(two, 100000, AGAIN)
LOOP(three_and_five, 100000, NOPS(2) "jmp 2f\n2:" NOPS(3) AGAIN)
LOOP(sixteens, 100000, NOPS(15) "jmp 2f\n2:" NOPS(14) AGAIN)
LOOP(one, 100000, "loop 1b")
LOOP(scalar, 100000, "add %%rcx, %%rax\n" AGAIN)
LOOP(vector, 100000, "vaddps %%ymm0, %%ymm0, %%ymm0\n" AGAIN)

FUNCTION(first, 4096)
FUNCTION(second, 4096)
FUNCTION(third, 4096)

int main(int argc, char **argv)
{
	int functions = argc > 1 ? atoi(argv[1]) : 0; // NOLINT(cert-err34-c)
	for (int i = 0; functions && i < 1000; i++) {
		first();
		second();
		if (functions > 2)
			third();
	}
	void *(*const loops[])(void *) = {eight,    four, two,	  three_and_five,
					  sixteens, one,  scalar, vector};
	for (size_t i = 0; !functions && i < sizeof(loops) / sizeof(*loops); i++) {
		pthread_t thread;
		pthread_create(&thread, NULL, loops[i], NULL);
		pthread_join(thread, NULL);
	}
	return 0;
}
