// SPDX-License-Identifier: GPL-2.0-or-later
/* Runs in one heavy context and in many light ones, prints its process id, and sleeps for ever. */
#include <stdlib.h>
#include <unistd.h>

#define APART __attribute__((noinline, noipa))

static volatile int table[64], sum;
static void *volatile kept;

APART static void branch(int depth);

APART static void left(int depth)
{
	sum += table[depth];
	branch(depth - 1);
}

APART static void right(int depth)
{
	table[depth] = sum;
	branch(depth - 1);
}

APART static void branch(int depth)
{
	if (!depth)
		return;
	left(depth);
	right(depth);
}

APART static void heavy(void)
{
	for (int i = 0; i < 500000; i++)
		sum += table[i % 64];
}

int main(void)
{
	kept = malloc(4096);
	heavy();
	branch(14);
	// Without branches, so that every id costs the same.
	char text[] = "0000000\n";
	for (int i = 6, id = getpid(); i >= 0; i--, id /= 10)
		text[i] = (char)('0' + id % 10);
	if (write(1, text, sizeof(text) - 1) > 0)
		pause();
	return 1;
}
