// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * An ELF file, read with libelf. Files are read, never mapped, so one that is cut short or
 * overwritten yields errors and no signal. An elf_file belongs to one thread; several may share
 * a descriptor.
 */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include "libop/arch/arch.h"
#include "libop/base/vec.h"

// The most that one compressed section may claim to hold.
#define ELF_SECTION_LIMIT (UINT64_C(8) << 30)

struct elf_file {
	Elf *elf;
	int fd;
	bool owns_fd;
	uint64_t size, mtime_ns; // when it was opened
	uint64_t stored_bytes;	 // its size, less holes
	GElf_Ehdr header;
	const struct arch *arch; // NULL for other machines
	VEC(GElf_Phdr) segments;
	char *build_id;	     // hexadecimal; empty if there is none
	VEC(void *) buffers; // decompressed sections
};

// NULL unless fd is an ELF file. With owns_fd, fd is closed on failure too. Accepts -1.
struct elf_file *elf_file_open(int fd, bool owns_fd);
void elf_file_close(struct elf_file *file);
// Whether it has been written to since it was opened. Accepts NULL.
bool elf_file_changed(const struct elf_file *file);
/*
 * The exception, for a short command that needs little of a huge file: before any section is used,
 * maps it. All use must then be guarded against SIGBUS, in case it is cut short. Accepts NULL.
 */
void elf_file_map(struct elf_file *file);

const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header);
// The section with contents of that name, or NULL.
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header);
// Its bytes, or NULL.
Elf_Data *elf_file_section_data(const struct elf_file *file, const char *name);
// Whether .debug_NAME is there, in any spelling.
bool elf_file_has_dwarf(const struct elf_file *file, const char *name);
const GElf_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type);
// The loaded segment whose bytes in the file include a link-time address, or NULL.
const GElf_Phdr *elf_file_segment_at(const struct elf_file *file, uint64_t address);
// Reads from `before` bytes ahead of a link-time address. What is outside its segment reads as 0.
bool elf_file_read(const struct elf_file *file, uint64_t address, size_t before, void *buffer,
		   size_t size);

/*
 * About how much memory it takes to read the file's .eh_frame; or its symbols and .debug_frame. A
 * sparse or compressed file can make these any size.
 */
uint64_t elf_file_eh_frame_bytes(const struct elf_file *file);
uint64_t elf_file_fallback_bytes(const struct elf_file *file);

// The CFI in .eh_frame, or NULL. Call it before anything else reads that section.
Dwarf_CFI *elf_file_eh_frame(struct elf_file *file);

enum dwarf_use { DWARF_FOR_LINES, DWARF_FOR_FRAMES };

/*
 * Opens the DWARF sections that one use needs, once for each file; the rest are not even read.
 * libdw is kept from following .gnu_debugaltlink by itself. NULL if there is no usable DWARF.
 */
Dwarf *elf_file_dwarf(struct elf_file *file, enum dwarf_use use);
// The symbols-only file that is packed in .gnu_debugdata, or NULL.
struct elf_file *elf_file_minidebuginfo(const struct elf_file *file);
