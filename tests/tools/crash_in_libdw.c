// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Preloaded, it stands in for bugs in elfutils. A file with a section .poison.WHERE.HOW sets one
 * off: WHERE is headers, cfi, symbols or dwarf, and HOW is one of the words in misbehave. The
 * section must hold the text of the environment variable POISON, since a daemon also sees the files
 * of tests that run beside its own.
 */
#include <dlfcn.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static volatile int forever = 1;
static char *volatile nowhere;

static int descend(const volatile char *above)
{
	volatile char here[512] = {above[0]};
	return forever ? descend(here) + here[1] : 0;
}

// As libdw does when it finds no memory, this ends the process.
static void hoard(void)
{
	enum { STEP = 16 << 20 };
	for (char *volatile more; (more = malloc(STEP));)
		memset(more, 1, STEP);
	exit(1);
}

static void misbehave(const char *how, Elf *elf)
{
	if (strcmp(how, "crash") == 0)
		*nowhere = 0;
	if (strcmp(how, "jump") == 0)
		((void (*)(void))nowhere)();
	if (strcmp(how, "abort") == 0)
		abort();
	if (strcmp(how, "overflow") == 0)
		descend("");
	if (strcmp(how, "hoard") == 0)
		hoard();
	while (strcmp(how, "loop") == 0 && forever)
		free(nowhere = malloc(4096));
	// As a stalled download would.
	while (strcmp(how, "wait") == 0)
		pause();
	// Lets a test change the file just after it has been mapped.
	if (strcmp(how, "pause") == 0 && elf_rawfile(elf, NULL)) {
		dprintf(STDERR_FILENO, "paused\n");
		(void)!read(STDIN_FILENO, (char[1]){0}, 1);
	}
}

static int is_for_us(Elf_Scn *section)
{
	const Elf_Data *data = elf_rawdata(section, NULL);
	const char *own = getenv("POISON");
	return data && own && data->d_size == strlen(own) &&
	       !memcmp(data->d_buf, own, data->d_size);
}

static void look_for_poison(Elf *elf, const char *where)
{
	size_t names = 0;
	GElf_Shdr header;
	char wanted[32];
	int length = snprintf(wanted, sizeof(wanted), ".poison.%s.", where);
	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const char *name = gelf_getshdr(section, &header)
					   ? elf_strptr(elf, names, header.sh_name)
					   : NULL;
		if (name && strncmp(name, wanted, length) == 0 && is_for_us(section))
			misbehave(name + length, elf);
	}
}

ssize_t dwelf_elf_gnu_build_id(Elf *elf, const void **id)
{
	look_for_poison(elf, "headers");
	return NEXT(dwelf_elf_gnu_build_id)(elf, id);
}

Dwarf_CFI *dwarf_getcfi_elf(Elf *elf)
{
	look_for_poison(elf, "cfi");
	return NEXT(dwarf_getcfi_elf)(elf);
}

Elf_Scn *elf_getscn(Elf *elf, size_t index)
{
	GElf_Shdr header;
	Elf_Scn *section = NEXT(elf_getscn)(elf, index);
	size_t names = 0;
	// The names of symbols are the only other strings that are found by their section's number.
	if (section && elf_getshdrstrndx(elf, &names) == 0 && index != names &&
	    gelf_getshdr(section, &header) && header.sh_type == SHT_STRTAB)
		look_for_poison(elf, "symbols");
	return section;
}

Dwarf *dwarf_begin_elf(Elf *elf, Dwarf_Cmd command, Elf_Scn *group)
{
	look_for_poison(elf, "dwarf");
	return NEXT(dwarf_begin_elf)(elf, command, group);
}
