// SPDX-License-Identifier: GPL-2.0-or-later
// Runs two generated loops, and lists the second in its map only after it has run.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

#ifdef FRAMELESS // 1: dec %rdi; jnz 1b; ret
static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
#else // the same, between push %rbp; mov %rsp,%rbp and pop %rbp
static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
				     0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#endif

KEEP static void run(void *code)
{
	for (double end = cpu_ms() + 250; cpu_ms() < end;)
		((void (*)(long))code)(1000000);
}

int main(void)
{
	char path[64], *code = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				    -1, 0);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	if (!map)
		return 1;
	puts(path);
	memcpy(code, loop, sizeof(loop));
	memcpy(code + 4096, loop, sizeof(loop));
	fprintf(map, "%lx %zx first loop\n", (unsigned long)code, sizeof(loop));
	fflush(map);
	mprotect(code, 4096, PROT_READ | PROT_EXEC);
	run(code);
	mprotect(code, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
	run(code + 4096);
	fprintf(map, "%lx %zx second;\"<loop>\033\r\n", (unsigned long)code + 4096, sizeof(loop));
	return fclose(map) != 0;
}
