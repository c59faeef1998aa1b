// SPDX-License-Identifier: GPL-2.0-or-later
// data CASE: programs that spend known times at known data.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

enum { WORDS = 1 << 23, ORDERS = 1 << 20, NODES = 1 << 18, BYTES = WORDS * sizeof(long) };

static volatile long sink;

static unsigned long next_random(unsigned long *state)
{
	*state = *state * 6364136223846793005UL + 1442695040888963407UL;
	return *state >> 33;
}

// Each load waits for the one before, so nearly all the time is spent at loads.
KEEP static void gather(const long *words, double ms)
{
	unsigned long state = 1;
	for (double end = cpu_ms() + ms; cpu_ms() < end;)
		for (int i = 0; i < 1 << 12; i++)
			state += words[next_random(&state) % WORDS];
	sink = (long)state;
}

// A fixed amount of work, for benchmarks.
KEEP static void steady(const long *words)
{
	unsigned long state = 1;
	for (long i = 0; i < 1 << 24; i++)
		state += words[next_random(&state) % WORDS];
	sink = (long)state;
}

#define MAKER(name, how)                      \
	KEEP static long *name(void)          \
	{                                     \
		return memset(how, 1, BYTES); \
	}

static void *aligned(void)
{
	void *block = NULL;
	return posix_memalign(&block, 4096, BYTES) ? NULL : block;
}

MAKER(load_prices, malloc(BYTES))
MAKER(load_rates, calloc(WORDS, sizeof(long)))
MAKER(grow, realloc(malloc(16), BYTES))
MAKER(align, aligned())
MAKER(map_region, mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))

static long table[WORDS];

static void arrays(void)
{
	long *prices = load_prices(), *rates = load_rates();
	memset(table, 1, BYTES);
	gather(prices, 750);
	gather(rates, 450);
	gather(table, 300);
	free(prices);
	sink = rates[0];
}

static void kinds(void)
{
	int fd = open("mapped file", O_RDWR | O_CREAT, 0600);
	if (ftruncate(fd, BYTES) < 0)
		exit(1);
	gather(memset(mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), 1, BYTES), 300);
	gather(grow(), 300);
	gather(align(), 300);
	gather(map_region(), 300);
	gather(memset(sbrk(BYTES), 1, BYTES), 300);
}

static void *release(void *block)
{
	free(block);
	return NULL;
}

// Says how often the second block took the address of the first.
static void reuse(void)
{
	int same = 0;
	for (int round = 0; round < 2; round++) {
		pthread_t other;
		long *first = load_prices();
		unsigned long address = (unsigned long)first;
		gather(first, 200);
		pthread_create(&other, NULL, release, first);
		pthread_join(other, NULL);
		long *second = load_rates();
		same += labs((long)((unsigned long)second - address)) < BYTES / 4;
		gather(second, 600);
		free(second);
	}
	printf("%d\n", same);
}

static void family(char *self)
{
	long *prices = load_prices();
	if (fork() == 0) {
		gather(prices, 300);
		free(prices);
		gather(load_rates(), 300);
		execl(self, self, "mapped", NULL);
	}
	wait(NULL);
	gather(prices, 300);
}

struct node {
	struct node *next;
	long key, padding[6];
};

KEEP static struct node *new_link(void)
{
	return calloc(1, sizeof(struct node));
}

KEEP static struct node *new_entry(void)
{
	return calloc(1, sizeof(struct node));
}

KEEP static void walk(const struct node *at, double ms)
{
	for (double end = cpu_ms() + ms; cpu_ms() < end;) {
#pragma GCC unroll 1
		for (int i = 0; i < 1 << 12; i++)
			at = at->next;
	}
	sink = at->key;
}

// Two lists whose nodes lie between each other.
static void lists(void)
{
	static struct node *nodes[2][NODES];
	unsigned long state = 1;
	for (long i = 0; i < NODES; i++) {
		for (int list = 0; list < 2; list++) {
			struct node *node = nodes[list][i] = list ? new_entry() : new_link();
			struct node *before = nodes[list][i ? next_random(&state) % i : 0];
			node->next = i ? before->next : node;
			before->next = node;
		}
	}
	walk(nodes[0][0], 900);
	walk(nodes[1][0], 300);
}

KEEP static void look_up(struct node *const *buckets)
{
	unsigned long state = 1;
	for (double end = cpu_ms() + 1000; cpu_ms() < end;) {
		for (int i = 0; i < 1 << 12; i++) {
			long key = (long)(next_random(&state) % (2L * NODES));
			const struct node *at = buckets[key % NODES];
			while (at && at->key != key)
				at = at->next;
			state += at ? at->padding[0] : 0;
		}
	}
	sink = (long)state;
}

KEEP static void hash_table(void)
{
	struct node **buckets = calloc(NODES, sizeof(struct node *));
	for (long key = 0; key < 2L * NODES; key++) {
		struct node *node = new_entry();
		*node = (struct node){.next = buckets[key % NODES], .key = key};
		buckets[key % NODES] = node;
	}
	look_up(buckets);
	free(buckets);
}

static struct order {
	long id;
	struct {
		long price;
	} quote;
	char note[48];
} orders[ORDERS];

KEEP static void fields(void)
{
	unsigned long state = 1;
	memset(orders, 1, sizeof(orders));
	for (double end = cpu_ms() + 500; cpu_ms() < end;)
		for (int i = 0; i < 1 << 12; i++)
			state += orders[next_random(&state) % ORDERS].quote.price;
	sink = (long)state;
}

KEEP static void *own_stack(void *unused)
{
	long words[WORDS];
	gather(memset(words, 1, BYTES), 400);
	return unused;
}

KEEP static void *count(void *counter)
{
	for (double end = cpu_ms() + 600; cpu_ms() < end;)
		for (long i = 0; i < 1 << 14; i++)
			__atomic_fetch_add((long *)counter, 1, __ATOMIC_RELAXED);
	return NULL;
}

KEEP static void small_frame(void)
{
	long counter = 0;
	count(&counter);
}

static void stacks(void)
{
	pthread_t other;
	pthread_attr_t large;
	pthread_attr_init(&large);
	pthread_attr_setstacksize(&large, 2UL * BYTES);
	pthread_create(&other, &large, own_stack, NULL);
	small_frame();
	pthread_join(other, NULL);
}

static _Alignas(128) struct {
	long hits, misses, padding[30], apart;
} stats;

static void pair(long *counter)
{
	pthread_t other;
	pthread_create(&other, NULL, count, counter);
	count(&stats.hits);
	pthread_join(other, NULL);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
#define CASE(text, call)             \
	if (strcmp(name, text) == 0) \
	call
	CASE("arrays", arrays());
	CASE("steady", steady(load_prices()));
	CASE("kinds", kinds());
	CASE("reuse", reuse());
	CASE("family", family(argv[0]));
	CASE("mapped", gather(map_region(), 300));
	CASE("lists", lists());
	CASE("hash", hash_table());
	CASE("fields", fields());
	CASE("stacks", stacks());
	CASE("shared", pair(&stats.misses));
	CASE("padded", pair(&stats.apart));
	return 0;
}
