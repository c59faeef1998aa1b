// SPDX-License-Identifier: GPL-2.0-or-later
// A program without a C library, small enough to check by slow means, with irregular control flow.
static unsigned char table[40000];
static unsigned long state = 1;

static __attribute__((noinline)) unsigned next(void)
{
	state = state * 6364136223846793005UL + 1442695040888963407UL;
	return state >> 40;
}

static __attribute__((noinline)) unsigned wander(unsigned depth)
{
	unsigned sum = 0;
	for (unsigned count = next() % 4; count--;) {
		unsigned choice = next();
		if (choice & 1)
			sum += table[choice % sizeof(table)]++;
		if (choice & 2)
			sum += *(volatile unsigned long *)(table + choice % 4000);
		if ((choice & 12) && depth)
			sum ^= wander(depth - 1);
	}
	return sum;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void _start(void)
{
	for (int i = 0; i < 150; i++)
		wander(4);
	void *to = table;
	unsigned long count = 10;
	__asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : : "memory");
#ifdef WIDE
	__asm__ volatile("vpaddd %zmm0, %zmm0, %zmm0");
#endif
	__asm__ volatile("syscall" : : "a"(60), "D"(3));
}
