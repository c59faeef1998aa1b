// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/code.h"

#include "libop/arch/listing.h"
#include "libop/attribute/context.h"
#include "libop/image/elf_symbols.h"
#include "libop/image/guard.h"

enum { LONGEST_FUNCTION = 1 << 20 };

struct code_file {
	struct module *module; // a reference
	struct elf_file *elf;
	struct resolver *resolver;
	bool hooks_loaded, is_another_build;
	VEC(struct hook { uint64_t address, kind; }) hooks;
};

static struct code_file *file_of(struct oplens_trace *trace, struct module *module)
{
	struct code_file *file = map_get_pointer(&trace->files, (uintptr_t)module);
	if (!file) {
		file = xmalloc(sizeof(*file));
		*file = (struct code_file){.module = module,
					   .elf = elf_file_open(module->image->fd, false)};
		module->references++;
		map_put_pointer(&trace->files, (uintptr_t)module, file);
	}
	return file;
}

struct resolver *code_resolver(struct oplens_trace *trace, struct module *module)
{
	struct code_file *file = file_of(trace, module);
	if (!file->resolver)
		file->resolver = resolver_create(module->image, &trace->search, NULL);
	return file->resolver;
}

void code_close_files(struct oplens_trace *trace)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&trace->files, slot));) {
		struct code_file *file = slot->pointer;
		resolver_destroy(file->resolver);
		elf_file_close(file->elf);
		module_unref(file->module);
		vec_free(&file->hooks);
		free(file);
	}
	map_free(&trace->files);
}

void code_map_copy(struct code_map *to, const struct code_map *from)
{
	TRACE_LOCKED(from->trace);
	*to = (struct code_map){.trace = from->trace, .application = from->application};
	vec_each (mapping, &from->space)
		space_map(&to->space, *mapping);
}

void code_map_deinit(struct code_map *map)
{
	TRACE_LOCKED(map->trace);
	space_clear(&map->space);
}

static enum wire_hook hook_named(const char *name)
{
	static const char *const plain[] = {[HOOK_MALLOC] = " malloc valloc pvalloc ",
					    [HOOK_CALLOC] = " calloc ",
					    [HOOK_REALLOC] = " realloc ",
					    [HOOK_MEMALIGN] = " memalign aligned_alloc ",
					    [HOOK_POSIX_MEMALIGN] = " posix_memalign ",
					    [HOOK_FREE] = " free sdallocx "};
	// C++'s operators, but not those that are only told a place or an arena.
	static const char *const endings[] = {"", "RKSt9nothrow_t", "St11align_val_t",
					      "St11align_val_tRKSt9nothrow_t"};
	char word[64];
	if (snprintf(word, sizeof(word), " %.*s ", (int)strcspn(name, "@"), name) >=
	    (int)sizeof(word))
		return 0;
	for (enum wire_hook hook = HOOK_MALLOC; hook <= HOOK_FREE; hook++)
		if (strstr(plain[hook], word))
			return hook;
	word[strlen(word) - 1] = 0;
	bool allocates = starts_with(name, "_Znwm") || starts_with(name, "_Znam"),
	     frees = starts_with(name, "_ZdlPv") || starts_with(name, "_ZdaPv");
	for (size_t i = 0; (allocates || frees) && i < ARRAY_SIZE(endings); i++)
		if (equal(word + 1 + (allocates ? 5 : 6 + (name[6] == 'm')), endings[i]))
			return allocates ? HOOK_MALLOC : HOOK_FREE;
	return 0;
}

static void find_hooks(struct code_file *file)
{
	struct guard guard = SYMBOLS_GUARD;
	GUARD_OR_RETURN(&guard, );
	autovec symtab symbols = {0};
	elf_symbols_add(file->elf, &symbols);
	vec_each (symbol, &symbols) {
		enum wire_hook hook = hook_named(symbol->name);
		if (hook)
			vec_push(&file->hooks, {symbol->start, hook});
	}
}

static void list_hooks(struct code_file *file, const struct mapping *mapping,
		       struct wire_ring *ring)
{
	if (!file->hooks_loaded && file->elf)
		find_hooks(file);
	file->hooks_loaded = true;
	size_t count = 0;
	vec_each (hook, &file->hooks) {
		uint64_t address = hook->address + mapping->bias;
		if (address < mapping->start || address >= mapping->end || count == WIRE_MOST_HOOKS)
			continue;
		ring->hooks[count].address = address;
		ring->hooks[count++].kind = hook->kind;
	}
	ring->hook_count = count;
}

void code_map_add(struct code_map *map, const struct code_mapping *mapped, struct wire_ring *ring)
{
	struct oplens_trace *trace = map->trace;
	TRACE_LOCKED(trace);
	struct mapping mapping = {.start = mapped->start, .end = mapped->start + mapped->size};
	struct mmap_record mmap = {.start = mapped->start,
				   .size = mapped->size,
				   .inode = mapped->inode,
				   .path = mapped->path};
	if (ring)
		ring->hook_count = 0;
	if (!path_is_anonymous(mapped->path) && !starts_with(mapped->path, "/memfd:")) {
		mapping.module = modules_file(&trace->modules, &mmap,
					      (struct mapper){map->live_pid, getpid(), NULL},
					      mapped->mapped_ns);
		mapping.bias = image_bias(mapping.module->image, mapped->start, mapped->size,
					  mapped->offset);
		struct code_file *file = file_of(trace, mapping.module);
		if (ring)
			list_hooks(file, &mapping, ring);
		if (!map->application)
			map->application = mapping.module;
	}
	space_map(&map->space, mapping);
}

void code_map_remove(struct code_map *map, uint64_t start, uint64_t size)
{
	TRACE_LOCKED(map->trace);
	space_map(&map->space, (struct mapping){.start = start, .end = start + size});
}

static bool has_code(struct oplens_trace *trace, struct module *module, uint64_t address,
		     const uint8_t *code, size_t size)
{
	struct code_file *file = file_of(trace, module);
	if (!file->elf || file->is_another_build || (!code && size))
		return false;
	autofree uint8_t *found = xmalloc(size);
	file->is_another_build = size && (!elf_file_read(file->elf, address, 0, found, size) ||
					  memcmp(found, code, size) != 0);
	if (file->is_another_build)
		sink_note(&trace->sink,
			  "%s is not the file that was traced, so its code has no names.",
			  module->label);
	return !file->is_another_build;
}

static struct module *anonymous_module(struct code_map *map)
{
	struct oplens_trace *trace = map->trace;
	if (map->anonymous)
		return map->anonymous;
	struct image *image = modules_anonymous_image(
		&trace->modules, (struct mapper){map->live_pid, getpid(), NULL}, geteuid());
	map->anonymous = module_create(
		image, map->live_pid ? format_text("anon (tgid:%u)", map->live_pid) : NULL,
		&trace->search);
	file_of(trace, map->anonymous);
	module_unref(map->anonymous);
	return map->anonymous;
}

// The cold part of a function has unwind information of its own, but begins within a frame.
static bool has_no_frame(struct module *module, uint64_t address)
{
	const struct rule *rule = rules_find(module->rules, &arch_native, address, true);
	return rule->kind != RULE_GENERAL &&
	       (rule->kind != RULE_COMPACT ||
		(rule->cfa_register == arch_native.sp && rule->cfa_offset == arch_native.word));
}

struct code_place code_place(struct code_map *map, uint64_t address, const uint8_t *code,
			     size_t size)
{
	TRACE_LOCKED(map->trace);
	const struct mapping *mapping = space_find(&map->space, address);
	if (!mapping || (!map->live_pid && !has_code(map->trace, mapping->module,
						     address - mapping->bias, code, size)))
		return (struct code_place){.module = anonymous_module(map)};
	uint64_t own = address - mapping->bias, start = rules_function(mapping->module->rules, own);
	context_note_shortfall(&map->trace->sink, mapping->module);
	return (struct code_place){mapping->module, mapping->bias,
				   start ? start + mapping->bias : 0,
				   start && start == own && has_no_frame(mapping->module, own)};
}

struct symbol code_variable(struct oplens_trace *trace, struct module *module, uint64_t address)
{
	TRACE_LOCKED(trace);
	const struct symbol *symbol = resolver_variable(code_resolver(trace, module), address);
	return symbol ? *symbol : (struct symbol){0};
}

struct listing *code_listing(struct oplens_trace *trace, struct module *module, uint64_t address)
{
	TRACE_LOCKED(trace);
	autovec byte_vec code = {0};
	return rules_function_code(module->rules, address, LONGEST_FUNCTION, &code)
		       ? listing_create(rules_function(module->rules, address), code.at, code.count)
		       : NULL;
}
