// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/kallsyms.h"

#include <ctype.h>
#include <elf.h>

#include "libop/base/bytes.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/intern.h"
#include "libop/base/text.h"
#include "libop/image/kernel_cache.h"

// How far the last symbol before a gap is taken to reach; and how often to look for new ones.
#define SYMBOL_REACH (UINT64_C(64) << 10)
#define REREAD_NS (60 * NS_PER_S)

struct kallsyms {
	const char *proc;
	symtab symbols;
	byte_vec text; // the file, which holds the names
	uint64_t read_ns;
	char *build_id; // NULL until the first look-up
	uint64_t text_address;
	struct kernel_cache cache;
	struct symbol cached;
};

struct kallsyms *kallsyms_create(const char *proc)
{
	struct kallsyms *kallsyms = xcalloc(1, sizeof(*kallsyms));
	kallsyms->proc = proc;
	return kallsyms;
}

void kallsyms_destroy(struct kallsyms *kallsyms)
{
	if (!kallsyms)
		return;
	vec_free(&kallsyms->symbols);
	vec_free(&kallsyms->text);
	kernel_cache_close(&kallsyms->cache);
	free(kallsyms->build_id);
	free(kallsyms);
}

// "address type name", perhaps followed by a tab and a module.
static bool parse_line(char *line, uint64_t *address, char *type, char **name)
{
	*address = strtoull(line, &line, 16);
	if (line[0] != ' ' || !line[1] || line[2] != ' ')
		return false;
	*type = line[1];
	*name = line + 3;
	*strchrnul(*name, '\t') = 0;
	return true;
}

static void kallsyms_read(struct kallsyms *kallsyms)
{
	byte_vec *text = &kallsyms->text;
	kallsyms->read_ns = monotonic_ns();
	kallsyms->symbols.count = text->count = 0;
	autofree char *path = format_text("%s/kallsyms", kallsyms->proc);
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	for (ssize_t got = 0; got >= 0; text->count += MAX(got, 0)) {
		vec_reserve(text, MAX(text->count + (1 << 16), 8 << 20));
		got = read(fd, text->at + text->count, text->capacity - text->count);
		if (got == 0)
			break;
	}
	vec_push(text, 0);
	for (char *rest = (char *)text->at, *line; (line = strsep(&rest, "\n"));) {
		uint64_t address;
		char type, *name;
		if (!parse_line(line, &address, &type, &name) || !address ||
		    (tolower(type) != 't' && tolower(type) != 'w'))
			continue;
		if (starts_with(name, "__pfx_")) // padding before a function
			continue;
		bool ends_text = equal(name, "_etext") || equal(name, "_einittext");
		vec_push(&kallsyms->symbols,
			 {address, ends_text ? 0 : SYMBOL_REACH, name, type != 'T', ends_text});
	}
	symtab_sort(&kallsyms->symbols);
	if (!kallsyms->cache.bytes)
		kernel_cache_store(kallsyms->build_id, kallsyms->text_address, &kallsyms->symbols);
}

const struct symbol *kallsyms_find(struct kallsyms *kallsyms, uint64_t address)
{
	if (!kallsyms->build_id) {
		kallsyms->build_id = kernel_build_id("/sys");
		kallsyms->text_address = kernel_text_address(kallsyms->proc);
		kernel_cache_open(&kallsyms->cache, kallsyms->build_id);
	}
	if (!kallsyms->text_address)
		return NULL;
	if (kernel_cache_find(&kallsyms->cache, kallsyms->text_address, address, &kallsyms->cached))
		return &kallsyms->cached;
	const struct symbol *symbol = symtab_find(&kallsyms->symbols, address);
	// Modules and BPF programs come and go.
	if (!symbol && (!kallsyms->read_ns || monotonic_ns() - kallsyms->read_ns > REREAD_NS)) {
		kallsyms_read(kallsyms);
		symbol = symtab_find(&kallsyms->symbols, address);
	}
	return symbol;
}

uint64_t kernel_text_address(const char *proc)
{
	autofree char *path = format_text("%s/kallsyms", proc), *line = NULL;
	autofclose FILE *file = fopen(path, "re");
	for (size_t size = 0; file && getline(&line, &size, file) > 0;) {
		uint64_t address;
		char type, *name;
		if (parse_line(line, &address, &type, &name) && equal(text_trim(name), "_text"))
			return address;
	}
	return 0;
}

char *kernel_build_id(const char *sys)
{
	autofree char *path = format_text("%s/kernel/notes", sys);
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	uint8_t notes[4096];
	ssize_t size = read(fd, notes, sizeof(notes));
	for (struct cursor cursor = cursor_over(notes, MAX(size, 0)); cursor_left(&cursor);) {
		uint64_t name_size = cursor_u32(&cursor), id_size = cursor_u32(&cursor);
		uint32_t type = cursor_u32(&cursor);
		const uint8_t *name = cursor_take(&cursor, roundup(name_size, 4), 1);
		const uint8_t *id = cursor_take(&cursor, roundup(id_size, 4), 1);
		if (!cursor.failed && type == NT_GNU_BUILD_ID && name_size == 4 &&
		    memcmp(name, "GNU", 4) == 0)
			return text_from_bytes(id, id_size);
	}
	return xstrdup("");
}

void kernel_modules_read(const char *proc, kernel_modules *modules)
{
	autofree char *text = file_read_text("%s/modules", proc);
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		// name size users dependants state address
		autostrings string_vec fields = {0};
		strings_split(&fields, line, " ");
		struct kernel_module module;
		if (fields.count < 6 || !text_to_u64(fields.at[1], &module.size) ||
		    !text_to_u64(fields.at[5], &module.start) || !module.start)
			continue;
		snprintf(module.name, sizeof(module.name), "%s", fields.at[0]);
		vec_push(modules, module);
	}
}
