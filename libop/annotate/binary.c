// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/annotate/binary.h"

#include <inttypes.h>

#include "libop/image/elf_symbols.h"

enum { FUNCTION_LIMIT = 64 << 20 };

// A copy of a binary may have its debug file beside it, or under the same root.
static void search_near_copy(struct binary *binary, const struct search_paths *paths)
{
	autofree char *link = format_text("/proc/self/fd/%d", binary->image->fd);
	char *found = paths->root || paths->directories.count ? realpath(link, NULL) : NULL;
	if (found) {
		free(binary->image->path);
		binary->image->path = found;
	}
	if (paths->root)
		strings_add(&binary->search.directories, "%s/usr/lib/debug", paths->root);
}

static void load_functions(struct binary *binary)
{
	GUARD_OR_RETURN(&binary->guard, );
	if (!elf_symbols_add(binary->file, &binary->functions)) {
		binary->names = debug_file_find(&binary->search, binary->image, binary->file, NULL);
		if (!binary->names)
			binary->names = elf_file_minidebuginfo(binary->file);
	}
	if (binary->names)
		elf_symbols_add(binary->names, &binary->functions);
	symtab_sort(&binary->functions);
}

static bool has_code(const struct image *image)
{
	vec_each (segment, &image->segments)
		if (segment->size && segment->offset + segment->size <= image->size)
			return true;
	return false;
}

void binary_init(struct binary *binary, const struct profile *profile, uint32_t image,
		 const struct original_paths *paths, enum demangle style)
{
	*binary = (struct binary){.image = original_binary(profile, image, paths), .style = style};
	binary->guard = SYMBOLS_GUARD;
	debug_search_init(&binary->search);
	binary->search.maps_files = true;
	binary->file = elf_file_open(binary->image->fd, false);
	if (!binary->file)
		binary->problem = binary->image->problem ? binary->image->problem : "it is damaged";
	else if (!binary->file->arch)
		binary->problem = "it is not code for " ARCH_NAME;
	else if (!has_code(binary->image))
		binary->problem = "the file holds only debug information, or is cut short";
	if (binary->problem)
		return;
	search_near_copy(binary, &paths->binaries);
	load_functions(binary);
	binary->problem = binary_trouble(binary);
}

void binary_deinit(struct binary *binary)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&binary->labels, slot));)
		free(slot->pointer);
	map_free(&binary->labels);
	vec_free(&binary->functions);
	vec_free(&binary->variables);
	vec_free(&binary->fdes);
	elf_file_close(binary->names);
	elf_file_close(binary->file);
	debug_search_deinit(&binary->search);
	image_unref(binary->image);
}

const char *binary_trouble(const struct binary *binary)
{
	return image_changed(binary->image) ? "it was overwritten while it was being read"
					    : parse_failure_cause(binary->guard.failure);
}

static uint64_t find_function_size(struct binary *binary, uint64_t start)
{
	const struct symbol *symbol = symtab_find(&binary->functions, start);
	if (symbol && symbol->start != start)
		symbol = NULL;
	if (symbol && symbol->sized)
		return symbol->size;
	struct stub stub;
	if (elf_stub_at(binary->file, start, &stub))
		return stub.size;
	if (!binary->has_fdes)
		fde_index_load(binary->file, &binary->fdes);
	binary->has_fdes = true;
	uint64_t size;
	if (fde_index_find(binary->file, &binary->fdes, start, &size) == start && size)
		return size;
	return symbol ? symbol->size : 0;
}

uint64_t binary_function_size(struct binary *binary, uint64_t start)
{
	GUARD_OR_RETURN(&binary->guard, 0);
	return find_function_size(binary, start);
}

void binary_read(const struct binary *binary, uint64_t address, uint64_t size, byte_vec *bytes)
{
	const GElf_Phdr *segment = elf_file_segment_at(binary->file, address);
	size = segment ? MIN(MIN(size, FUNCTION_LIMIT),
			     segment->p_filesz - (address - segment->p_vaddr))
		       : 0;
	vec_reserve(bytes, size);
	bytes->count = size && elf_file_read(binary->file, address, 0, bytes->at, size) ? size : 0;
}

const char *binary_section(const struct binary *binary, uint64_t address)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->file->elf, section));) {
		GElf_Shdr header;
		const char *name = elf_file_section_name(binary->file, section, &header);
		if ((header.sh_flags & SHF_EXECINSTR) && address - header.sh_addr < header.sh_size)
			return name;
	}
	return NULL;
}

static char *join_label(const struct binary *binary, const char *symbol, const char *suffix,
			uint64_t offset)
{
	autofree char *plain = xstrndup(symbol, strcspn(symbol, "@")),
		      *name = demangle(plain, binary->style);
	return offset ? format_text("%s%s+0x%" PRIx64, name, suffix, offset)
		      : concat(name, suffix, NULL);
}

static const struct symbol *find_variable(struct binary *binary, uint64_t address)
{
	if (!binary->has_variables) {
		elf_symbols_add_data(binary->file, &binary->variables);
		if (binary->names)
			elf_symbols_add_data(binary->names, &binary->variables);
		symtab_sort(&binary->variables);
	}
	binary->has_variables = true;
	return symtab_find(&binary->variables, address);
}

static char *make_label(struct binary *binary, uint64_t address)
{
	const struct symbol *symbol = symtab_find(&binary->functions, address);
	struct stub stub;
	if (symbol && (symbol->sized || symbol->start == address))
		return join_label(binary, symbol->name, "", address - symbol->start);
	if (elf_stub_at(binary->file, address, &stub)) {
		const char *target = elf_stub_target(binary->file, &stub, &binary->functions);
		if (target && *target)
			return join_label(binary, target, "@plt", address - stub.start);
	}
	symbol = find_variable(binary, address);
	return symbol ? join_label(binary, symbol->name, "", address - symbol->start) : xstrdup("");
}

const char *binary_label(struct binary *binary, uint64_t address)
{
	GUARD_OR_RETURN(&binary->guard, "");
	if (!map_get(&binary->labels, address))
		map_put_pointer(&binary->labels, address, make_label(binary, address));
	return map_get_pointer(&binary->labels, address);
}
