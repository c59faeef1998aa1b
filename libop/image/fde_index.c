// SPDX-License-Identifier: GPL-2.0-or-later
/* libdw tells the range of one row of an FDE, never of the FDE, hence this reader. */
#include "libop/image/fde_index.h"

#include <dwarf.h>

#include "libop/base/bytes.h"
#include "libop/base/sort.h"

// An FDE in the encoding that compilers usually choose: pc-relative, 32 bits.
struct fde_head {
	uint32_t length, cie;
	int32_t start;
	uint32_t size;
};

static uint64_t fde_start(const struct fde_head *head, uint64_t address)
{
	return address + offsetof(struct fde_head, start) + head->start;
}

static bool load_header_table(const struct elf_file *file, fde_index *index)
{
	const GElf_Phdr *segment = elf_file_segment(file, PT_GNU_EH_FRAME);
	Elf_Data *data = segment ? elf_getdata_rawchunk(file->elf, (int64_t)segment->p_offset,
							segment->p_filesz, ELF_T_BYTE)
				 : NULL;
	if (!data)
		return false;
	static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					DW_EH_PE_datarel | DW_EH_PE_sdata4};
	struct cursor cursor = cursor_over(data->d_buf, data->d_size);
	if (cursor_u32(&cursor) != load_uint(usual, sizeof(usual)))
		return false;
	cursor_u32(&cursor); // where .eh_frame is
	for (uint32_t count = cursor_u32(&cursor); count && cursor_left(&cursor) >= 8; count--) {
		uint64_t start = segment->p_vaddr + (int32_t)cursor_u32(&cursor);
		vec_push(index, {start, segment->p_vaddr + (int32_t)cursor_u32(&cursor)});
	}
	return true;
}

// Static programs may have no table.
static void scan_section(const struct elf_file *file, fde_index *index)
{
	GElf_Shdr header;
	Elf_Data *data = elf_getdata(elf_file_section(file, ".eh_frame", &header), NULL);
	Dwarf_CFI_Entry entry;
	for (Dwarf_Off at = 0, next;
	     data && data->d_buf &&
	     dwarf_next_cfi(file->header.e_ident, data, true, at, &next, &entry) == 0;
	     at = next) {
		struct fde_head head;
		if (dwarf_cfi_cie_p(&entry) || next - at < sizeof(head))
			continue;
		memcpy(&head, (char *)data->d_buf + at, sizeof(head));
		vec_push(index, {fde_start(&head, header.sh_addr + at), header.sh_addr + at});
	}
}

void fde_index_load(const struct elf_file *file, fde_index *index)
{
	if (!load_header_table(file, index))
		scan_section(file, index);
	vec_sort_by_key(index);
}

uint64_t fde_index_find(const struct elf_file *file, const fde_index *index, uint64_t address,
			uint64_t *size)
{
	size_t count = vec_count_up_to(index, address);
	*size = 0;
	if (!count)
		return 0;
	const struct fde_entry *entry = &index->at[count - 1];
	struct fde_head head;
	if (elf_file_read(file, entry->address, 0, &head, sizeof(head)) &&
	    fde_start(&head, entry->address) == entry->start && address - entry->start < head.size)
		*size = head.size;
	return entry->start;
}
