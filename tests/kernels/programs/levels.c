// SPDX-License-Identifier: GPL-2.0-or-later
// levels [TURNS]: as many loads from RAM as loads from L1 and stores. A turn takes about 1 ms.
#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

enum { WORDS = 1024, ROUNDS = 80 };

long near_words[WORDS], written_words[WORDS];

#define LOOP(name, statement)                                \
	KEEP static void name(volatile long *words)          \
	{                                                    \
		for (int round = 0; round < ROUNDS; round++) \
			for (long i = 0; i < WORDS; i++)     \
				(statement);                 \
	}
LOOP(load_far, (void)words[i])
LOOP(load_near, (void)words[i])
LOOP(store, words[i] = i)

int main(int argc, char **argv)
{
	long *far_words = calloc(WORDS, sizeof(long));
	plant(far_words, WORDS * sizeof(long),
	      (struct plant){.level = PLANTED_RAM, .tlb = PLANTED_TLB_WALK, .latency = 300});
	for (long turns = argc > 1 ? strtol(argv[1], NULL, 10) : 200; turns; turns--) {
		load_far(far_words);
		load_near(near_words);
		store(written_words);
	}
	free(far_words);
	return 0;
}
