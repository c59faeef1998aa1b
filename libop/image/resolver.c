// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/resolver.h"

#include <inttypes.h>

#include "libop/base/broker.h"
#include "libop/image/elf_symbols.h"
#include "libop/image/fde_index.h"
#include "libop/image/guard.h"
#include "libop/image/variables.h"

enum { NAME_LIMIT = 1 << 16 };

// Each limit has a part for any image, and one for each byte of its files, which may be compressed.
#define LOOKUP_NS (2 * NS_PER_S)
#define LOOKUP_NS_PER_BYTE 250
#define LOOKUP_NS_LIMIT (300 * NS_PER_S)
#define IMAGE_BYTES (UINT64_C(1) << 30)
#define IMAGE_BYTES_PER_BYTE 32

struct resolver {
	struct image *image;
	const struct debug_search *search;
	struct kallsyms *kallsyms;
	struct jit_map jit;
	struct guard guard;
	struct strtab strings; // copies of those in the DWARF
	struct map copies;     // a string in the DWARF, to its copy
	bool opened, opened_shared, loaded, fdes_loaded, data_loaded;
	char *debug_path;
	struct elf_file *file, *debug, *mini, *shared;
	Dwarf *dwarf, *shared_dwarf;
	struct source *source;
	symtab symbols, data_symbols;
	struct variables variables;
	fde_index fdes;
	const char *shortfall;
	char *made_name;
	struct resolved result;
};

struct resolver *resolver_create(struct image *image, const struct debug_search *search,
				 struct kallsyms *kallsyms)
{
	struct resolver *resolver = xcalloc(1, sizeof(*resolver));
	resolver->image = image_ref(image);
	resolver->search = search;
	resolver->kallsyms = kallsyms;
	resolver->guard =
		(struct guard){.most_ns = OPENING_LIMITS.ns, .most_bytes = OPENING_LIMITS.bytes};
	strtab_init(&resolver->strings);
	if (image->kind == IMAGE_ANONYMOUS)
		jit_map_init(&resolver->jit);
	return resolver;
}

static void close_files(struct resolver *resolver)
{
	struct guard guard = {0};
	GUARD_OR_RETURN(&guard, );
	// After a failure libdw's objects may be half made, so they are left behind.
	if (!resolver->guard.failure) {
		source_destroy(resolver->source);
		dwarf_end(resolver->dwarf);
		dwarf_end(resolver->shared_dwarf);
	}
	elf_file_close(resolver->shared);
	elf_file_close(resolver->mini);
	elf_file_close(resolver->debug);
	elf_file_close(resolver->file);
	vec_free(&resolver->symbols);
	vec_free(&resolver->data_symbols);
	vec_free(&resolver->fdes);
	variables_deinit(&resolver->variables);
}

void resolver_destroy(struct resolver *resolver)
{
	if (!resolver)
		return;
	close_files(resolver);
	if (resolver->image->kind == IMAGE_ANONYMOUS)
		jit_map_deinit(&resolver->jit);
	strtab_deinit(&resolver->strings);
	map_free(&resolver->copies);
	free(resolver->result.field);
	vec_free(&resolver->result.frames);
	free(resolver->made_name);
	free(resolver->debug_path);
	image_unref(resolver->image);
	free(resolver);
}

struct jit_map *resolver_jit_map(struct resolver *resolver)
{
	return &resolver->jit;
}

bool resolver_changed(const struct resolver *resolver)
{
	return elf_file_changed(resolver->file) || elf_file_changed(resolver->debug) ||
	       elf_file_changed(resolver->shared);
}

const char *resolver_shortfall(const struct resolver *resolver)
{
	if (resolver->guard.failure)
		return parse_failure_cause(resolver->guard.failure);
	const char *met =
		resolver->source ? source_shortfall(resolver->source) : resolver->jit.shortfall;
	return met ? met : resolver->shortfall;
}

static void load_dwarf(struct resolver *resolver, struct elf_file *file)
{
	if (resolver->search->symbols_only || !elf_file_has_dwarf(file, "info"))
		return;
	if (elf_file_section_data(file, ".gnu_debugaltlink")) {
		if (resolver->shared)
			resolver->shared_dwarf = elf_file_dwarf(resolver->shared, DWARF_FOR_LINES);
		if (!resolver->shared_dwarf)
			resolver->shortfall =
				"the shared debug file that dwz made for it could not be read, so inlined frames may be missing";
	}
	resolver->dwarf = elf_file_dwarf(file, DWARF_FOR_LINES);
	if (!resolver->dwarf) {
		resolver->shortfall =
			"its DWARF is damaged, so lines and inlined frames are missing";
		return;
	}
	if (resolver->shared_dwarf)
		dwarf_setalt(resolver->dwarf, resolver->shared_dwarf);
	// Unless a broker checks it, libdw opens whatever a unit names, even a FIFO or a file
	// outside a container.
	const struct origin *origin = &resolver->image->origin;
	bool is_safe = broker_is_connected() || (origin->root < 0 && !resolver->search->distrust);
	resolver->source = source_create(resolver->dwarf, is_safe ? origin : NULL);
}

// The vDSO is stripped, and most of what it exports only jumps to the real function.
static void name_jump_targets(struct resolver *resolver)
{
	const struct elf_file *file = resolver->file;
	for (size_t i = 0, count = resolver->symbols.count; file->arch && i < count; i++) {
		struct symbol symbol = resolver->symbols.at[i];
		uint8_t code[16];
		if (symbol.size > sizeof(code) ||
		    !elf_file_read(file, symbol.start, 0, code, sizeof(code)))
			continue;
		uint64_t target = arch_jump_target(file->arch, code, symbol.size, symbol.start);
		if (target)
			vec_push(&resolver->symbols,
				 {target, UINT32_MAX, symbol.name, symbol.rank, false});
	}
}

static struct elf_file *open_files(struct resolver *resolver)
{
	if (resolver->opened || resolver->image->kind != IMAGE_FILE)
		return resolver->file;
	resolver->opened = true;
	resolver->file = elf_file_open(resolver->image->fd, false);
	if (resolver->file && !resolver->search->symbols_only &&
	    !elf_file_has_dwarf(resolver->file, "info"))
		resolver->debug = debug_file_find(resolver->search, resolver->image, resolver->file,
						  &resolver->debug_path);
	if (resolver->search->maps_files)
		elf_file_map(resolver->debug ? resolver->debug : resolver->file);
	return resolver->file;
}

static void open_all_files(struct resolver *resolver)
{
	GUARD_OR_RETURN(&resolver->guard, );
	if (!open_files(resolver) || resolver->search->symbols_only)
		return;
	const struct elf_file *fullest = resolver->debug ? resolver->debug : resolver->file;
	if (elf_file_has_dwarf(fullest, "info"))
		resolver->shared = debug_file_find_shared(
			resolver->search, resolver->image, fullest,
			resolver->debug_path ? resolver->debug_path : resolver->image->path);
}

struct parse_limits resolver_open(struct resolver *resolver)
{
	if (!resolver->opened_shared)
		open_all_files(resolver);
	resolver->opened_shared = true;
	const struct elf_file *files[] = {resolver->file, resolver->debug, resolver->shared};
	uint64_t stored = 0;
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		stored += files[i] ? files[i]->stored_bytes : 0;
	resolver->guard.most_ns = MIN(LOOKUP_NS + LOOKUP_NS_PER_BYTE * stored, LOOKUP_NS_LIMIT);
	resolver->guard.most_bytes = IMAGE_BYTES + IMAGE_BYTES_PER_BYTE * stored;
	// Kernel symbols are no user's input, and take a while to read.
	if (resolver->image->kind == IMAGE_KERNEL)
		resolver->guard.most_ns = 0;
	return (struct parse_limits){resolver->guard.most_ns, resolver->guard.most_bytes};
}

static void load(struct resolver *resolver)
{
	resolver->loaded = true;
	struct elf_file *file = resolver->file;
	if (!file)
		return;
	if (!resolver->debug || !elf_symbols_add(resolver->debug, &resolver->symbols)) {
		if (!elf_symbols_add(file, &resolver->symbols))
			resolver->mini = elf_file_minidebuginfo(file);
		if (resolver->mini)
			elf_symbols_add(resolver->mini, &resolver->symbols);
	}
	if (equal(resolver->image->path, "[vdso]"))
		name_jump_targets(resolver);
	symtab_sort(&resolver->symbols);
	load_dwarf(resolver, resolver->debug ? resolver->debug : file);
	resolver->variables.dwarf = resolver->dwarf;
}

static void set_name(struct resolver *resolver, uint64_t start, char *name)
{
	free(resolver->made_name);
	resolver->result.name = resolver->made_name = name;
	resolver->result.start = start;
}

static void set_symbol(struct resolver *resolver, const struct symbol *symbol, const char *stop)
{
	if (symbol)
		set_name(resolver, symbol->start,
			 xstrndup(symbol->name, MIN(strcspn(symbol->name, stop), NAME_LIMIT)));
}

static void set_unnamed(struct resolver *resolver, uint64_t start)
{
	set_name(resolver, start,
		 format_text("%s+0x%" PRIx64, lbasename(resolver->image->path), start));
}

static void find_function(struct resolver *resolver, uint64_t address)
{
	const struct symbol *symbol = symtab_find(&resolver->symbols, address);
	if (symbol && symbol->sized) {
		set_symbol(resolver, symbol, "@");
		return;
	}
	struct stub stub;
	if (elf_stub_at(resolver->file, address, &stub)) {
		const char *target = elf_stub_target(resolver->file, &stub, &resolver->symbols);
		if (target && *target)
			set_name(resolver, stub.start,
				 format_text("%.*s@plt", (int)strcspn(target, "@"), target));
		else
			set_unnamed(resolver, stub.start);
		return;
	}
	if (!resolver->fdes_loaded)
		fde_index_load(resolver->file, &resolver->fdes);
	resolver->fdes_loaded = true;
	uint64_t size;
	uint64_t start = fde_index_find(resolver->file, &resolver->fdes, address, &size);
	// A symbol without a size reaches no further than the start of the next function.
	if (symbol && start <= symbol->start)
		set_symbol(resolver, symbol, "@");
	else if (size)
		set_unnamed(resolver, start);
}

const struct symbol *resolver_variable(struct resolver *resolver, uint64_t address)
{
	GUARD_OR_RETURN(&resolver->guard, NULL);
	if (open_files(resolver) && !resolver->data_loaded) {
		if (!resolver->debug ||
		    !elf_symbols_add_data(resolver->debug, &resolver->data_symbols))
			elf_symbols_add_data(resolver->file, &resolver->data_symbols);
		symtab_sort(&resolver->data_symbols);
		resolver->data_loaded = true;
	}
	return symtab_find(&resolver->data_symbols, address);
}

static void find_data(struct resolver *resolver, uint64_t address)
{
	const struct symbol *symbol = resolver_variable(resolver, address);
	if (resolver->guard.failure)
		return;
	set_symbol(resolver, symbol, "@");
	resolver->result.size = symbol ? symbol->size : 0;
	if (symbol && resolver->dwarf && symbol->size > sizeof(uint64_t))
		resolver->result.field = variables_field(&resolver->variables, symbol->start,
							 address - symbol->start);
}

// libdw maps the files of split DWARF, so even those strings are safe only under the guard.
static void copy_string(struct resolver *resolver, const char **text)
{
	const char *copy = map_get_pointer(&resolver->copies, (uintptr_t)*text);
	if (*text && !copy) {
		uint32_t id =
			strtab_add_bytes(&resolver->strings, *text, strnlen(*text, NAME_LIMIT));
		copy = strtab_get(&resolver->strings, id);
		map_put(&resolver->copies, (uintptr_t)*text, (uintptr_t)copy);
	}
	*text = copy;
}

static void find_code(struct resolver *resolver, uint64_t address)
{
	if (resolver->image->kind == IMAGE_KERNEL && resolver->kallsyms &&
	    !resolver->image->problem)
		set_symbol(resolver, kallsyms_find(resolver->kallsyms, address), "");
	if (resolver->image->kind == IMAGE_ANONYMOUS)
		set_symbol(resolver, symtab_find(&resolver->jit.symbols, address), "");
	if (resolver->file)
		find_function(resolver, address);
	if (resolver->source && resolver->result.name)
		source_lookup(resolver->source, address, &resolver->result.frames);
	vec_each (frame, &resolver->result.frames) {
		copy_string(resolver, &frame->function);
		copy_string(resolver, &frame->declared.directory);
		copy_string(resolver, &frame->declared.file);
		copy_string(resolver, &frame->at.directory);
		copy_string(resolver, &frame->at.file);
	}
}

typedef void finder(struct resolver *resolver, uint64_t address);

static void find_guarded(struct resolver *resolver, finder *find, uint64_t address)
{
	GUARD_OR_RETURN(&resolver->guard, );
	if (resolver->image->kind == IMAGE_FILE && !resolver->loaded)
		load(resolver);
	find(resolver, address);
}

static void clear_result(struct resolver *resolver)
{
	set_name(resolver, 0, NULL);
	resolver->result.frames.count = resolver->result.size = 0;
	free(take(resolver->result.field));
}

static const struct resolved *look_up(struct resolver *resolver, finder *find, uint64_t address)
{
	if (!resolver->opened_shared)
		resolver_open(resolver);
	clear_result(resolver);
	find_guarded(resolver, find, address);
	if (resolver->guard.failure) {
		file_set_origin(NULL);
		clear_result(resolver);
	}
	return &resolver->result;
}

const struct resolved *resolver_lookup_data(struct resolver *resolver, uint64_t address)
{
	return look_up(resolver, find_data, address);
}

const struct resolved *resolver_lookup(struct resolver *resolver, uint64_t address)
{
	return look_up(resolver, find_code, address);
}
