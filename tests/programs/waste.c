// SPDX-License-Identifier: GPL-2.0-or-later
// Loads and stores whose wasted bytes are known. Each case has a buffer of its own.
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))
#define ALIGNED __attribute__((aligned(4096)))
// An instruction on a place in memory. No result is used, so Valgrind would rather drop it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): asm takes no parentheses there
#define DO(text, place) __asm__ volatile(text : : "r"(place) : "rax", "rcx", "xmm0", "memory", "cc")
#define TIMES(count) for (int i = 0; i < (count); i++)

enum { N = 100000 };

uint64_t twice[N], changed[N], words[512], copies[512], shared_word = 7, halves = 0x500000006;
ALIGNED uint8_t sse[16] = {[0 ... 15] = 1}, avx[32] = {[0 ... 31] = 1};
ALIGNED uint8_t straddled[8192] = {[0 ... 8191] = 1};
double drifting, jumping, zeros[2], lanes[2], fused = 1;
float singles[2];
long double extended;
int pairs[10] = {1, 1, 2, 2, 3, 3, 4, 4, 5, 5}, sparse[1000000] = {1};
uint64_t killed, partly, exchanged, written_out, silent_word, noisy_word, cleared[64];
double nearly_silent;

static KEPT void load(const uint64_t *place)
{
	DO("mov (%0), %%rax", place);
}

static KEPT void integers(void)
{
	TIMES(N) twice[i] = changed[i] = i;
	TIMES(N)
	{
		load(&twice[i]);
		load(&twice[i]);
		load(&changed[i]);
		changed[i] = 3 * (uint64_t)i + 1;
		load(&changed[i]);
		DO("movdqu (%0), %%xmm0; movdqu (%0), %%xmm0", sse);
		DO("vmovdqu (%0), %%ymm0; vmovdqu (%0), %%ymm0", avx);
	}
	TIMES(512) words[i] = i;
	TIMES(200)
	{
		void *to = copies, *from = words;
		size_t count = 512;
		__asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
	}
	TIMES(N / 2)
	{
		DO("mov (%0), %%rax; mov (%0), %%rax", straddled + 4092);
		DO("mov (%0), %%rax; mov (%0), %%eax; mov 4(%0), %%eax", &halves);
	}
	TIMES(10) DO("mov (%0), %%eax", &pairs[i]);
	TIMES(1000000) DO("mov (%0), %%eax", &sparse[i]);
}

static KEPT void reals(void)
{
	double slow = 100, fast = 100;
	TIMES(1000)
	{
		drifting = lanes[0] = slow *= 1.005;
		jumping = lanes[1] = fast *= 1.02;
		singles[0] = singles[1] = (float)slow;
		extended = 1 + 0x1p-63L * (i % 16);
		DO("movsd (%0), %%xmm0", &drifting);
		DO("addsd (%0), %%xmm0", &jumping);
		DO("movupd (%0), %%xmm0", lanes);
		DO("movsd (%0), %%xmm0", zeros);
		DO("cvtps2pd (%0), %%xmm0", singles);
		DO("fldt (%0); fstp %%st", &extended);
		fused = slow;
		DO("vfmadd231sd (%0), %%xmm0, %%xmm0", &fused);
		__asm__ volatile("movsd %1, %0" : "=m"(nearly_silent) : "x"(slow));
	}
}

static KEPT void *in_thread(void *unused)
{
	load(&shared_word);
	return unused;
}

static KEPT void stores(void)
{
	int null = open("/dev/null", O_WRONLY);
	TIMES(1000)
	{
		DO("movq $1, (%0); movq $2, (%0); mov (%0), %%rax", &killed);
		DO("movq $1, (%0); movb $2, 3(%0); mov (%0), %%rax", &partly);
		DO("xchg %%rax, (%0); lock cmpxchg %%rcx, (%0)", &exchanged);
		DO("movq $5, (%0); mov (%0), %%rax", &silent_word);
		DO("movq $5, (%0); mov (%0), %%rax; movq $6, (%0); mov (%0), %%rax", &noisy_word);
		DO("incq (%0); movq $1, (%0)", &cleared[63]);
		DO("movq $1, (%0)", &written_out);
		if (write(null, &written_out, sizeof(written_out)) < 0)
			abort();
	}
}

int by_i[4] = {1, 2, 3, 4}, by_j[4] = {1, 2, 3, 4}, by_k[4] = {1, 2, 3, 4},
    scanned[4] = {1, 2, 3, 4};
volatile int four = 4;

static KEPT void scan(void)
{
	for (int k = 0; k < four; k++)
		DO("mov (%0), %%eax", &scanned[k]);
}

static KEPT void nests(void)
{
	for (int i = 0; i < four; i++) {	 // loop i
		for (int j = 0; j < four; j++) { // loop j
			DO("mov (%0), %%eax", &by_i[j]);
			for (int k = 0; k < four; k++) { // loop k
				DO("mov (%0), %%eax", &by_j[k]);
				DO("mov (%0), %%eax", &by_k[j]);
			}
		}
	}
	for (int i = 0; i < four; i++) // loop around scan
		scan();
}

static KEPT void *allocate(int way)
{
	void *block = NULL;
	if (way == 0)
		block = malloc(80);
	else if (way == 1)
		block = realloc(calloc(1, 8), 1 << 20);
	else if (posix_memalign(&block, 64, 80))
		abort();
	__asm__ volatile("" : "+r"(block));
	return block;
}

static KEPT void heap(void)
{
	for (int way = 0; way < 3; way++) {
		uint64_t *block = allocate(way);
		TIMES(1000 * (way + 1)) DO("movq $1, (%0)", &block[i % 10]);
		free(block);
	}
}

int main(void)
{
	integers();
	reals();
	load(&shared_word);
	TIMES(3)
	{
		pthread_t thread;
		pthread_create(&thread, NULL, in_thread, NULL);
		pthread_join(thread, NULL);
	}
	stores();
	nests();
	heap();
	return 0;
}
