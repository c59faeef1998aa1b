// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/elf_file.h"

#include <elfutils/libdwelf.h>
#include <libdeflate.h>
#include <lzma.h>
#include <zstd.h>

#include "libop/base/bytes.h"
#include "libop/base/file.h"
#include "libop/base/text.h"

enum { COMPRESS_ZSTD = 2 }; // ELFCOMPRESS_ZSTD, which older headers lack

struct elf_file *elf_file_open(int fd, bool owns_fd)
{
	if (fd < 0)
		return NULL;
	elf_version(EV_CURRENT);
	struct elf_file *file = xcalloc(1, sizeof(*file));
	file->fd = fd;
	file->owns_fd = owns_fd;
	file->elf = elf_begin(fd, ELF_C_READ, NULL);
	if (!gelf_getehdr(file->elf, &file->header)) {
		elf_file_close(file);
		return NULL;
	}
	file->arch = arch_of_elf(file->header.e_machine, file->header.e_ident[EI_CLASS]);
	GElf_Phdr segment;
	for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++)
		vec_push(&file->segments, segment);
	const void *id = NULL;
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &id);
	file->build_id = text_from_bytes(id, size > 0 && size <= 64 ? size : 0);
	return file;
}

void elf_file_close(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	if (file->owns_fd)
		close(file->fd);
	vec_each (buffer, &file->buffers)
		free(*buffer);
	vec_free(&file->buffers);
	vec_free(&file->segments);
	free(file->build_id);
	free(file);
}

void elf_file_map(struct elf_file *file)
{
	Elf *mapped = file ? elf_begin(file->fd, ELF_C_READ_MMAP_PRIVATE, NULL) : NULL;
	if (!mapped)
		return;
	elf_end(file->elf);
	file->elf = mapped;
}

const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header)
{
	size_t names;
	const char *name = NULL;
	if (!gelf_getshdr(section, header))
		*header = (GElf_Shdr){0};
	else if (elf_getshdrstrndx(file->elf, &names) == 0)
		name = elf_strptr(file->elf, names, header->sh_name);
	return name ? name : "";
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (equal(elf_file_section_name(file, section, header), name) &&
		    header->sh_type != SHT_NOBITS)
			return section;
	return NULL;
}

Elf_Data *elf_file_section_data(const struct elf_file *file, const char *name)
{
	GElf_Shdr header;
	Elf_Data *data = elf_getdata(elf_file_section(file, name, &header), NULL);
	return data && data->d_buf ? data : NULL;
}

bool elf_file_has_dwarf(const struct elf_file *file, const char *name)
{
	GElf_Shdr header;
	autofree char *plain = format_text(".debug_%s", name),
		      *packed = format_text(".zdebug_%s", name);
	return elf_file_section(file, plain, &header) || elf_file_section(file, packed, &header);
}

const GElf_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type)
{
	vec_each (segment, &file->segments)
		if (segment->p_type == type)
			return segment;
	return NULL;
}

const GElf_Phdr *elf_file_segment_at(const struct elf_file *file, uint64_t address)
{
	vec_each (segment, &file->segments)
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			return segment;
	return NULL;
}

bool elf_file_read(const struct elf_file *file, uint64_t address, size_t before, void *buffer,
		   size_t size)
{
	memset(buffer, 0, size);
	const GElf_Phdr *segment = elf_file_segment_at(file, address);
	if (!segment)
		return false;
	uint64_t offset = address - segment->p_vaddr;
	size_t missing = before > offset ? before - offset : 0;
	offset -= before - missing;
	return file_read_at(file->fd, (char *)buffer + missing,
			    MIN(size - missing, segment->p_filesz - offset),
			    segment->p_offset + offset);
}

Dwarf_CFI *elf_file_eh_frame(struct elf_file *file)
{
	/*
	 * libdw uses the search table only if its section comes first; otherwise it parses every
	 * FDE on the way to the one it wants. gold puts it second, so our copies of the headers
	 * swap.
	 */
	GElf_Shdr frames_header, table_header;
	Elf_Scn *frames = elf_file_section(file, ".eh_frame", &frames_header);
	Elf_Scn *table = elf_file_section(file, ".eh_frame_hdr", &table_header);
	if (frames && table && elf_ndxscn(frames) < elf_ndxscn(table)) {
		gelf_update_shdr(frames, &table_header);
		gelf_update_shdr(table, &frames_header);
	}
	return dwarf_getcfi_elf(file->elf);
}

static bool inflate_into(void *plain, size_t size, const void *packed, size_t packed_size)
{
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	bool done = inflater && libdeflate_zlib_decompress(inflater, packed, packed_size, plain,
							   size, NULL) == LIBDEFLATE_SUCCESS;
	libdeflate_free_decompressor(inflater);
	return done;
}

/*
 * Puts a section's plain bytes in the place of its compressed ones. libelf could do it for zlib,
 * at a third of the speed, but many of its releases in use do not know zstd.
 */
static bool decompress_section(struct elf_file *file, Elf_Scn *section)
{
	GElf_Chdr header;
	Elf_Data *data = elf_getdata(section, NULL);
	if (!data || !gelf_getchdr(section, &header))
		return false;
	size_t skip = gelf_fsize(file->elf, ELF_T_CHDR, 1, EV_CURRENT);
	const char *packed = (char *)data->d_buf + skip;
	size_t packed_size = data->d_size - skip;
	// No deflate stream expands more than 1032 times, and real DWARF is far below that.
	if (header.ch_size > ELF_SECTION_LIMIT || header.ch_size / 1032 > packed_size)
		return false;
	autofree void *plain = malloc(header.ch_size + 1);
	if (!plain)
		return false;
	if (header.ch_type == COMPRESS_ZSTD
		    ? ZSTD_decompress(plain, header.ch_size, packed, packed_size) != header.ch_size
		    : !inflate_into(plain, header.ch_size, packed, packed_size))
		return false;
	data->d_buf = plain;
	data->d_size = header.ch_size;
	data->d_type = ELF_T_BYTE;
	vec_push(&file->buffers, take(plain));
	return true;
}

static bool section_serves(const char *kind, enum dwarf_use use)
{
	static const char *const for_lines[] = {"info",	    "abbrev",  "str",  "str_offsets",
						"line_str", "line",    "addr", "aranges",
						"ranges",   "rnglists"};
	if (use == DWARF_FOR_FRAMES)
		return equal(kind, "frame");
	for (size_t i = 0; i < ARRAY_SIZE(for_lines); i++)
		if (equal(kind, for_lines[i]))
			return true;
	return false;
}

Dwarf *elf_file_dwarf(struct elf_file *file, enum dwarf_use use)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;
		const char *name = elf_file_section_name(file, section, &header);
		bool dwarf = starts_with(name, ".debug_") || starts_with(name, ".zdebug_");
		if (!dwarf && !equal(name, ".gnu_debugaltlink"))
			continue;
		// libdw passes over a section without contents.
		if (!dwarf || !section_serves(strchr(name, '_') + 1, use))
			header.sh_type = SHT_NOBITS;
		else if ((header.sh_flags & SHF_COMPRESSED) && !decompress_section(file, section))
			return NULL;
		header.sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
		gelf_update_shdr(section, &header);
	}
	return dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
}

struct elf_file *elf_file_minidebuginfo(const struct elf_file *file)
{
	Elf_Data *data = elf_file_section_data(file, ".gnu_debugdata");
	if (!data)
		return NULL;
	for (size_t room = data->d_size * 16 + 4096; room <= 1 << 30; room *= 4) {
		autofree uint8_t *plain = xmalloc(room);
		uint64_t memory = 256 << 20;
		size_t read = 0, written = 0;
		lzma_ret result = lzma_stream_buffer_decode(&memory, 0, NULL, data->d_buf, &read,
							    data->d_size, plain, &written, room);
		if (result == LZMA_OK)
			return elf_file_open(file_from_memory(plain, written), true);
		if (result != LZMA_BUF_ERROR)
			break;
	}
	return NULL;
}
