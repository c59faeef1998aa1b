// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Which programs cannot run under the tracer. operf refuses such a command, and the tracer lets
 * such a child run without it. Both include this, so it uses no C library.
 */
#pragma once

#include <elf.h>
#include <stddef.h>

// As pread.
typedef long program_reader(int fd, void *buffer, size_t size, long offset);

static inline _Bool is_sanitizer_symbol(const char *text, const char *end)
{
	// The runtimes of these map their shadow memory over Valgrind's own.
	static const char symbols[][16] = {"__asan_init", "__tsan_init", "__msan_init",
					   "__lsan_init"};
	for (size_t i = 0; i < sizeof(symbols) / sizeof(*symbols); i++)
		for (size_t at = 0; text + at < end && text[at] == symbols[i][at]; at++)
			if (!text[at])
				return 1;
	return 0;
}

static inline _Bool names_sanitizer(program_reader *read_at, int fd, const Elf64_Shdr *strings)
{
	enum { PIECE = 8192, OVERLAP = 16 };
	char text[PIECE + OVERLAP];
	for (Elf64_Xword done = 0; done < strings->sh_size; done += PIECE) {
		Elf64_Xword left = strings->sh_size - done;
		long size = read_at(fd, text, left < sizeof(text) ? left : sizeof(text),
				    (long)(strings->sh_offset + done));
		if (size <= 0)
			break;
		for (long at = 0; at < size - 1; at++)
			if (!text[at] && is_sanitizer_symbol(text + at + 1, text + size))
				return 1;
	}
	return 0;
}

// What kind of program an open file is, as in "a 32-bit", if that forbids tracing; or else NULL.
static inline const char *untraceable_kind(program_reader *read_at, int fd, unsigned mode,
					   _Bool has_capabilities)
{
	enum { SETS_IDS = 06000 };
	if (mode & SETS_IDS || has_capabilities)
		return "a setuid, setgid or otherwise privileged";
	Elf64_Ehdr header;
	if (read_at(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    header.e_ident[EI_MAG0] != ELFMAG0 || header.e_ident[EI_MAG1] != ELFMAG1)
		return NULL;
	if (header.e_ident[EI_CLASS] == ELFCLASS32)
		return "a 32-bit";
	// The one table of strings that is loaded has the names of the dynamic symbols.
	Elf64_Shdr section;
	for (unsigned i = 0;
	     i < header.e_shnum &&
	     read_at(fd, &section, sizeof(section), (long)(header.e_shoff + i * sizeof(section))) ==
		     sizeof(section);
	     i++)
		if (section.sh_type == SHT_STRTAB && section.sh_flags & SHF_ALLOC)
			return names_sanitizer(read_at, fd, &section) ? "a sanitized" : NULL;
	return NULL;
}
