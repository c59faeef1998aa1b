// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/elf_symbols.h"

#include "libop/base/bytes.h"

static const char *string_at(const Elf_Data *strings, size_t offset)
{
	if (!strings || !strings->d_buf || offset >= strings->d_size)
		return "";
	struct cursor cursor =
		cursor_over((char *)strings->d_buf + offset, strings->d_size - offset);
	return cursor_string(&cursor);
}

static Elf_Data *linked_data(const struct elf_file *file, const GElf_Shdr *header)
{
	return elf_getdata(elf_getscn(file->elf, header->sh_link), NULL);
}

static void add_symbols(const struct elf_file *file, Elf_Data *symbols, const Elf_Data *strings,
			bool data, symtab *table)
{
	GElf_Sym symbol;
	for (int i = 1; symbols && gelf_getsym(symbols, i, &symbol); i++) {
		int type = GELF_ST_TYPE(symbol.st_info), binding = GELF_ST_BIND(symbol.st_info);
		if (symbol.st_shndx == SHN_UNDEF ||
		    (data ? type != STT_OBJECT || !symbol.st_size
			  : type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE))
			continue;
		uint64_t size = symbol.st_size;
		if (!size || type == STT_NOTYPE) {
			GElf_Shdr section;
			if (!gelf_getshdr(elf_getscn(file->elf, symbol.st_shndx), &section) ||
			    !(section.sh_flags & SHF_EXECINSTR) ||
			    symbol.st_value - section.sh_addr >= section.sh_size)
				continue;
			if (!size)
				size = section.sh_addr + section.sh_size - symbol.st_value;
		}
		const char *name = string_at(strings, symbol.st_name);
		if (*name)
			vec_push(table, {symbol.st_value, size, name,
					 binding == STB_LOCAL ? 2 : binding == STB_WEAK,
					 symbol.st_size != 0});
	}
}

static Elf_Data *data_at(const struct elf_file *file, uint64_t address, uint64_t size,
			 Elf_Type type)
{
	const GElf_Phdr *segment = elf_file_segment_at(file, address);
	return segment ? elf_getdata_rawchunk(
				 file->elf,
				 (int64_t)(address - segment->p_vaddr + segment->p_offset), size,
				 type)
		       : NULL;
}

// Without section headers, the dynamic segment says where the exported symbols are.
static void add_dynamic_symbols(const struct elf_file *file, bool data, symtab *table)
{
	const GElf_Phdr *segment = elf_file_segment(file, PT_DYNAMIC),
			*first = elf_file_segment(file, PT_LOAD);
	Elf_Data *dynamic =
		segment ? data_at(file, segment->p_vaddr, segment->p_filesz, ELF_T_DYN) : NULL;
	uint64_t tags[DT_NUM] = {0}, end = UINT64_MAX;
	GElf_Dyn entry;
	for (int i = 0; dynamic && gelf_getdyn(dynamic, i, &entry) && entry.d_tag; i++)
		if (entry.d_tag > 0 && entry.d_tag < DT_NUM)
			tags[entry.d_tag] = entry.d_un.d_val;
	if (!first || !tags[DT_SYMTAB])
		return;
	// No tag gives the table's size: it ends where the next table begins.
	for (int i = 0; gelf_getdyn(dynamic, i, &entry) && entry.d_tag; i++) {
		bool is_table = entry.d_tag == DT_STRTAB || entry.d_tag == DT_VERSYM ||
				entry.d_tag == DT_GNU_HASH || entry.d_tag == DT_HASH;
		if (is_table && entry.d_un.d_ptr > tags[DT_SYMTAB])
			end = MIN(end, entry.d_un.d_ptr);
	}
	add_symbols(file, data_at(file, tags[DT_SYMTAB], end - tags[DT_SYMTAB], ELF_T_SYM),
		    data_at(file, tags[DT_STRTAB], tags[DT_STRSZ], ELF_T_BYTE), data, table);
}

static bool add_table(const struct elf_file *file, bool data, symtab *table)
{
	GElf_Shdr header;
	Elf_Scn *full = elf_file_section(file, ".symtab", &header);
	Elf_Scn *section = full ? full : elf_file_section(file, ".dynsym", &header);
	if (section)
		add_symbols(file, elf_getdata(section, NULL), linked_data(file, &header), data,
			    table);
	else if (!file->header.e_shnum)
		add_dynamic_symbols(file, data, table);
	return full;
}

bool elf_symbols_add(const struct elf_file *file, symtab *table)
{
	return add_table(file, false, table);
}

bool elf_symbols_add_data(const struct elf_file *file, symtab *table)
{
	return add_table(file, true, table);
}

uint64_t elf_symbols_address(const struct elf_file *file, const char *name)
{
	GElf_Shdr header;
	GElf_Sym symbol;
	Elf_Data *symbols = elf_getdata(elf_file_section(file, ".symtab", &header), NULL);
	Elf_Data *strings = symbols ? linked_data(file, &header) : NULL;
	for (int i = 1; symbols && gelf_getsym(symbols, i, &symbol); i++)
		if (equal(string_at(strings, symbol.st_name), name))
			return symbol.st_value;
	return 0;
}

bool elf_stub_at(const struct elf_file *file, uint64_t address, struct stub *ret)
{
	for (Elf_Scn *section = NULL; file->arch && (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;
		const char *name = elf_file_section_name(file, section, &header);
		uint64_t offset = address - header.sh_addr;
		if (offset >= header.sh_size ||
		    !(starts_with(name, ".plt") || equal(name, ".iplt")))
			continue;
		// A static program has no dynamic linker to jump to, and so no header.
		bool lazy = equal(name, ".plt") && elf_file_segment(file, PT_DYNAMIC);
		ret->size = header.sh_entsize == 8 ||
					    (equal(name, ".plt") && !lazy && !header.sh_entsize)
				    ? 8
				    : 16;
		ret->start = address - offset % ret->size;
		ret->header = lazy && offset < ret->size;
		return elf_file_read(file, ret->start, 0, ret->code, ret->size);
	}
	return false;
}

static bool read_relocation(Elf_Data *data, bool with_addend, int index, GElf_Rela *ret)
{
	GElf_Rel plain;
	if (with_addend)
		return gelf_getrela(data, index, ret);
	if (!gelf_getrel(data, index, &plain))
		return false;
	*ret = (GElf_Rela){plain.r_offset, plain.r_info, 0};
	return true;
}

static const char *relocation_target(const struct elf_file *file, const GElf_Shdr *header,
				     const GElf_Rela *relocation, const symtab *table)
{
	if (!GELF_R_SYM(relocation->r_info)) {
		const struct symbol *resolver = symtab_find(table, relocation->r_addend);
		return resolver && resolver->start == (uint64_t)relocation->r_addend
			       ? resolver->name
			       : NULL;
	}
	GElf_Shdr symbols;
	GElf_Sym symbol;
	if (!gelf_getshdr(elf_getscn(file->elf, header->sh_link), &symbols) ||
	    !gelf_getsym(linked_data(file, header), (int)GELF_R_SYM(relocation->r_info), &symbol))
		return NULL;
	return string_at(linked_data(file, &symbols), symbol.st_name);
}

const char *elf_stub_target(const struct elf_file *file, const struct stub *stub,
			    const symtab *table)
{
	static const char *const sections[] = {".rela.plt", ".rel.plt", ".rela.dyn", ".rel.dyn"};
	GElf_Shdr header;
	uint64_t got = elf_file_section(file, ".got.plt", &header) ? header.sh_addr : 0;
	uint64_t slot =
		stub->header ? 0
			     : arch_stub_slot(file->arch, stub->code, stub->size, stub->start, got);
	for (size_t i = 0; slot && i < ARRAY_SIZE(sections); i++) {
		Elf_Data *data = elf_getdata(elf_file_section(file, sections[i], &header), NULL);
		GElf_Rela relocation;
		for (int at = 0;
		     data && read_relocation(data, header.sh_type == SHT_RELA, at, &relocation);
		     at++)
			if (relocation.r_offset == slot)
				return relocation_target(file, &header, &relocation, table);
	}
	return NULL;
}
