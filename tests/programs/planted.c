// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * planted KIND PERCENT WORDS MILLISECONDS: passes over an array, in which that share of the
 * accesses of a kind (loads, silent, dead or reals) is wasted. The words set how far apart they
 * are.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEPT __attribute__((noinline, noipa))

static KEPT void read_words(const volatile uint64_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		(void)words[i];
}

static KEPT void read_reals(const uint64_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		__asm__ volatile("movsd %0, %%xmm0" : : "m"(words[i]) : "xmm0");
}

// The first words get one value, and the others another.
static KEPT void write_words(volatile uint64_t *words, size_t count, size_t first, uint64_t one,
			     uint64_t other)
{
	for (size_t i = 0; i < count; i++)
		words[i] = i < first ? one : other;
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	size_t count = strtoul(argv[3], NULL, 10),
	       wasted = count * strtoul(argv[2], NULL, 10) / 100;
	uint64_t *words = calloc(count, sizeof(*words));
	int reals = strcmp(argv[1], "reals") == 0;
	size_t read = strcmp(argv[1], "dead") == 0 ? count - wasted : count;
	clock_t end = strtol(argv[4], NULL, 10) * (CLOCKS_PER_SEC / 1000);
	const uint64_t one = 0x3ff0000000000000; // as a double
	for (uint64_t pass = 0; clock() < end;) {
		for (size_t done = 0; done < 1000000; done += count, pass ^= 1) {
			write_words(words, count, wasted, one + (reals ? pass : 0),
				    one + (pass << 51));
			if (reals)
				read_reals(words, count);
			else
				read_words(words, read);
		}
	}
	free(words);
	return 0;
}
