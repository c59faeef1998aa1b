// SPDX-License-Identifier: GPL-2.0-or-later
// greedy WAY COUNT [FILE]: costs a profiler as much as it can in one way, and then runs for a
// while.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

enum { PAGE = 4096, CODE = PROT_READ | PROT_EXEC };

// 1: dec %rdi; jnz 1b; ret
static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

static void *map(void *address, size_t size, int protection, int fd)
{
	void *mapped = mmap(address, size, protection,
			    (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) |
				    (address ? MAP_FIXED_NOREPLACE : 0),
			    fd, 0);
	if (mapped == MAP_FAILED)
		exit(1);
	return mapped;
}

static void list_functions(long count)
{
	char path[64], *code = memcpy(map(NULL, PAGE, CODE | PROT_WRITE, -1), loop, sizeof(loop));
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *list = fopen(path, "w");
	if (!list)
		exit(1);
	for (long i = 0; i < count; i++) {
		if (i == count / 2)
			fprintf(list, "%lx %zx generated\n", (unsigned long)code, sizeof(loop));
		// On both sides of the code, so that no part of the map can be passed over.
		fprintf(list, "%lx 8 idle%lx\n", (unsigned long)code + (i % 2 ? 8 * i : -8 * i - 8),
			i);
	}
	fclose(list);
	puts(path);
	for (double end = cpu_ms() + 200; cpu_ms() < end;)
		((void (*)(long))code)(1000000);
}

// Each lies below all before it.
static void map_anew(long count, int protection, int fd)
{
	for (long i = 0; i < count; i++)
		munmap(map((char *)(1L << 44) - 2L * PAGE * i, PAGE, protection, fd), PAGE);
}

// The children live until there are all of them. Only the profiler has to copy the mappings.
static void fork_with_many_mappings(long count)
{
	int ends[2];
	if (pipe(ends) < 0)
		exit(1);
	for (long i = 0; i < 2000; i++)
		munmap(map((char *)(1L << 44) + 2L * PAGE * i, PAGE, CODE, -1), PAGE);
	for (long i = 0; i < count; i++) {
		pid_t child = fork();
		if (child < 0)
			exit(1);
		if (child == 0) {
			close(ends[1]);
			_exit(read(ends[0], (char[1]){0}, 1) != 0);
		}
	}
	close(ends[1]);
	while (wait(NULL) > 0)
		continue;
}

// Only a mapping is left of it, which begins as an ELF file does.
static void map_memory_file(long count)
{
	enum { SIZE = 32 << 20 };
	int fd = memfd_create("greedy", 0);
	if (ftruncate(fd, SIZE) < 0 || write(fd, "\177ELF", 4) < 0)
		exit(1);
	char *code = map(NULL, SIZE, CODE, fd);
	close(fd);
	for (long i = 0; i < count; i++) {
		mprotect(code, SIZE, PROT_READ);
		mprotect(code, SIZE, CODE);
	}
}

static void map_copies(long count, const char *original)
{
	int from = open(original, O_RDONLY);
	for (long i = 0; i < count; i++) {
		char path[64];
		snprintf(path, sizeof(path), "copy%ld", i);
		int fd = open(path, O_RDWR | O_CREAT, 0700);
		sendfile(fd, from, &(off_t){0}, 1 << 20);
		map(NULL, PAGE, CODE, fd);
		close(fd);
	}
}

KEEP static void afterwards(void)
{
	SPIN(200);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		return 2;
	long count = strtol(argv[2], NULL, 10);
	if (strcmp(argv[1], "jit") == 0)
		list_functions(count);
	if (strcmp(argv[1], "storm") == 0)
		map_anew(count, CODE, -1);
	if (strcmp(argv[1], "data") == 0)
		map_anew(count, PROT_READ, open(argv[3], O_RDONLY));
	if (strcmp(argv[1], "forks") == 0)
		fork_with_many_mappings(count);
	if (strcmp(argv[1], "memfd") == 0)
		map_memory_file(count);
	if (strcmp(argv[1], "files") == 0)
		map_copies(count, argv[3]);
	afterwards();
	return 0;
}
