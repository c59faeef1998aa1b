// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/elf_file.h"

#include <elfutils/libdwelf.h>
#include <libdeflate.h>
#include <lzma.h>
#include <sys/stat.h>
#include <zstd.h>

#include "libop/base/bytes.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/text.h"

enum { COMPRESS_ZSTD = 2 }; // ELFCOMPRESS_ZSTD, which older headers lack

// What is read of every file, its headers, names and notes, must be small whatever it claims.
enum { MOST_SECTIONS = 1 << 17, HEADER_DATA_LIMIT = 16 << 20 };

// libelf makes room for all sections at once. A large count is in the first section's header.
static bool has_too_many_sections(int fd)
{
	union {
		Elf32_Ehdr narrow;
		Elf64_Ehdr wide;
	} header;
	if (!file_read_at(fd, &header, sizeof(header), 0))
		return false;
	bool is_wide = header.wide.e_ident[EI_CLASS] == ELFCLASS64;
	uint64_t first = is_wide ? header.wide.e_shoff : header.narrow.e_shoff, count = 0;
	if (!first || (is_wide ? header.wide.e_shnum : header.narrow.e_shnum))
		return false;
	file_read_at(
		fd, &count, is_wide ? 8 : 4,
		first + (is_wide ? offsetof(Elf64_Shdr, sh_size) : offsetof(Elf32_Shdr, sh_size)));
	return count > MOST_SECTIONS || (count && header.wide.e_ident[EI_DATA] != ELFDATA2LSB);
}

static void hide_huge_section_names(struct elf_file *file)
{
	size_t index = 0;
	GElf_Shdr header;
	elf_getshdrstrndx(file->elf, &index);
	Elf_Scn *names = elf_getscn(file->elf, index);
	if (gelf_getshdr(names, &header) &&
	    (header.sh_size > HEADER_DATA_LIMIT || (header.sh_flags & SHF_COMPRESSED)))
		gelf_update_shdr(names, &(GElf_Shdr){0});
}

// Saturates far below where a sum could overflow.
static uint64_t bounded(uint64_t size)
{
	return MIN(size, UINT64_C(1) << 40);
}

static char *read_build_id(const struct elf_file *file)
{
	uint64_t notes = 0;
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE)
			notes += bounded(header.sh_size);
	vec_each (segment, &file->segments)
		notes += segment->p_type == PT_NOTE ? bounded(segment->p_filesz) : 0;
	const void *id = NULL;
	ssize_t size = notes > HEADER_DATA_LIMIT ? 0 : dwelf_elf_gnu_build_id(file->elf, &id);
	return text_from_bytes(id, size > 0 && size <= 64 ? size : 0);
}

struct elf_file *elf_file_open(int fd, bool owns_fd)
{
	if (fd < 0)
		return NULL;
	elf_version(EV_CURRENT);
	struct elf_file *file = xcalloc(1, sizeof(*file));
	struct stat status = {0};
	if (fstat(fd, &status) == 0 && !has_too_many_sections(fd))
		file->elf = elf_begin(fd, ELF_C_READ, NULL);
	file->fd = fd;
	file->owns_fd = owns_fd;
	file->size = status.st_size;
	file->mtime_ns = timespec_ns(status.st_mtim);
	file->stored_bytes = MIN(status.st_size, status.st_blocks * S_BLKSIZE);
	if (!gelf_getehdr(file->elf, &file->header)) {
		elf_file_close(file);
		return NULL;
	}
	file->arch = arch_of_elf(file->header.e_machine, file->header.e_ident[EI_CLASS]);
	GElf_Phdr segment;
	for (int i = 0; i < file->header.e_phnum && gelf_getphdr(file->elf, i, &segment); i++)
		vec_push(&file->segments, segment);
	hide_huge_section_names(file);
	file->build_id = read_build_id(file);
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

bool elf_file_changed(const struct elf_file *file)
{
	struct stat status;
	return file && fstat(file->fd, &status) == 0 &&
	       ((uint64_t)status.st_size != file->size ||
		timespec_ns(status.st_mtim) != file->mtime_ns);
}

void elf_file_map(struct elf_file *file)
{
	Elf *mapped = file ? elf_begin(file->fd, ELF_C_READ_MMAP_PRIVATE, NULL) : NULL;
	if (!mapped)
		return;
	elf_end(file->elf);
	file->elf = mapped;
	hide_huge_section_names(file);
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

// Of all the sections that have a name, as they are stored and once unpacked.
static uint64_t section_bytes(const struct elf_file *file, const char *name)
{
	uint64_t bytes = 0;
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (!equal(elf_file_section_name(file, section, &header), name) ||
		    header.sh_type == SHT_NOBITS)
			continue;
		bytes += bounded(header.sh_size);
		uint8_t start[16];
		bool is_gnu = starts_with(name, ".zdebug_"),
		     is_wide = file->header.e_ident[EI_CLASS] == ELFCLASS64;
		if ((is_gnu || (header.sh_flags & SHF_COMPRESSED)) &&
		    file_read_at(file->fd, start, sizeof(start), header.sh_offset))
			bytes += bounded(is_gnu	   ? be64toh(load_uint(start + 4, 8))
					 : is_wide ? load_uint(start + 8, 8)
						   : load_uint(start + 4, 4));
		if (ends_with(name, "sym") || ends_with(name, "symtab"))
			bytes += gelf_getshdr(elf_getscn(file->elf, header.sh_link), &header)
					 ? bounded(header.sh_size)
					 : 0;
	}
	return bytes;
}

uint64_t elf_file_eh_frame_bytes(const struct elf_file *file)
{
	const GElf_Phdr *table = elf_file_segment(file, PT_GNU_EH_FRAME);
	uint64_t frames = section_bytes(file, ".eh_frame");
	// Without the section, libdw reads the whole file. The table is also sorted into an index.
	return (frames || !table ? frames : file->size) + section_bytes(file, ".eh_frame_hdr") +
	       (table ? 5 * bounded(table->p_filesz) : 2 * frames);
}

uint64_t elf_file_fallback_bytes(const struct elf_file *file)
{
	return 2 * (section_bytes(file, ".symtab") ?: section_bytes(file, ".dynsym")) +
	       section_bytes(file, ".debug_frame") + section_bytes(file, ".zdebug_frame") +
	       (file->header.e_shnum ? 0 : file->size);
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
		if (!dwarf && !equal(name, ".gnu_debugaltlink") &&
		    !starts_with(name, ".gnu.debuglto_"))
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
