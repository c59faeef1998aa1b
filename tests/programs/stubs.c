// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Takes 100 page faults in the PLT stub of labs, by dropping the stub's page before each call. A
 * timer would do, but some CPUs never stop for it at so short a piece of code.
 */
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { PAGE = 4096, FAULTS = 100 };

static volatile long number;

// Without libc, whose stub would take the fault.
static inline long drop_page(uintptr_t address)
{
	long result = SYS_madvise;
	__asm__ volatile("syscall"
			 : "+a"(result)
			 : "D"(address & -PAGE), "S"(PAGE), "d"(MADV_DONTNEED)
			 : "rcx", "r11", "memory");
	return result;
}

// A page of no-ops on each side keeps the loop off the stub's page.
static __attribute__((noinline)) int call_stub(void)
{
	uintptr_t stub;
	long failed = 0;
	__asm__ volatile(".fill 4096, 1, 0x90; lea labs@PLT(%%rip), %0" : "=r"(stub));
	for (int i = 0; i < FAULTS; i++) {
		failed |= drop_page(stub);
		number = labs(number);
	}
	__asm__ volatile(".fill 4096, 1, 0x90");
	return failed != 0;
}

int main(void)
{
	return call_stub();
}
