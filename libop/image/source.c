// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/source.h"

#include <dwarf.h>

#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/image/die_names.h"

enum { NESTING_LIMIT = 256 };

// One address range of a DIE.
struct span {
	uint64_t low, high;
	Dwarf_Die die;
};

typedef VEC(struct span) spans;

// A range of an inlined call. Those of the calls inlined into it follow, up to `end`.
struct inlined {
	uint64_t low, high;
	uint32_t children, end;
	Dwarf_Die die;
};

typedef VEC(struct inlined) inlined_vec;

struct unit {
	Dwarf_Die lines; // has the line table
	Dwarf_Die root;	 // has the functions: another DIE in split DWARF
	const char *directory;
	spans functions;
	uint64_t discarded_end; // below it, the lines of discarded functions mingle with the others
	bool searched_deep;
};

struct source {
	Dwarf *dwarf;
	const struct origin *split_origin;
	bool lacks_split, lacks_lines, all_units_indexed;
	spans unit_spans;
	struct map units;     // by the address of the DIE
	struct map functions; // the same, to inlined_vec
	struct die_names names;
};

char *source_path(const struct source_position *position)
{
	const char *file = position->file, *directory = position->directory;
	// With a relative compilation directory, libdw's names already begin with it.
	if (!file || *file == '/' || !directory || *directory != '/')
		return file ? xstrdup(file) : NULL;
	return concat(directory, "/", file + (starts_with(file, "./") ? 2 : 0), NULL);
}

struct source *source_create(Dwarf *dwarf, const struct origin *split_origin)
{
	struct source *source = xcalloc(1, sizeof(*source));
	source->dwarf = dwarf;
	source->split_origin = split_origin;
	return source;
}

void source_destroy(struct source *source)
{
	if (!source)
		return;
	for (struct map_slot *slot = NULL; (slot = map_next(&source->units, slot));) {
		vec_free(&((struct unit *)slot->pointer)->functions);
		free(slot->pointer);
	}
	for (struct map_slot *slot = NULL; (slot = map_next(&source->functions, slot));) {
		vec_free((inlined_vec *)slot->pointer);
		free(slot->pointer);
	}
	die_names_deinit(&source->names);
	map_free(&source->units);
	map_free(&source->functions);
	vec_free(&source->unit_spans);
	free(source);
}

const char *source_shortfall(const struct source *source)
{
	if (source->lacks_split)
		return "its split DWARF (.dwo or .dwp) was not read, so inlined frames are missing";
	return source->lacks_lines
		       ? "some lines are missing, because those of code that the linker discarded lie over them; linking with -no-pie keeps them apart"
		       : NULL;
}

// Linkers leave the code that they discarded at address 0 or 1. Returns how far that reaches.
static uint64_t add_spans(spans *list, Dwarf_Die *die)
{
	Dwarf_Addr base, low, high, discarded_end = 0;
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &low, &high)) > 0;) {
		if (low <= 1)
			discarded_end = MAX(discarded_end, high);
		else if (high > low)
			vec_push(list, {low, high, *die});
	}
	return discarded_end;
}

static struct span *find_span(const spans *list, uint64_t address)
{
	size_t count = vec_count_up_to(list, address);
	return count && address < list->at[count - 1].high ? &list->at[count - 1] : NULL;
}

// .debug_aranges also lists discarded code, and a large piece of that lies over code that was kept.
static bool find_listed_unit(Dwarf *dwarf, uint64_t address, Dwarf_Die *ret)
{
	Dwarf_Aranges *ranges;
	Dwarf_Addr start;
	Dwarf_Off offset;
	return dwarf_getaranges(dwarf, &ranges, NULL) == 0 &&
	       dwarf_getarangeinfo(dwarf_getarange_addr(ranges, address), &start, NULL, &offset) ==
		       0 &&
	       start > 1 && dwarf_offdie(dwarf, offset, ret);
}

// .debug_aranges is quick, but compilers may leave it out, for some units or all.
static bool find_unit_die(struct source *source, uint64_t address, Dwarf_Die *ret)
{
	if (!source->all_units_indexed) {
		if (find_listed_unit(source->dwarf, address, ret))
			return true;
		uint8_t type;
		Dwarf_Die die;
		for (Dwarf_CU *cu = NULL;
		     dwarf_get_units(source->dwarf, cu, &cu, NULL, &type, &die, NULL) == 0;)
			if (type == DW_UT_compile || type == DW_UT_skeleton)
				add_spans(&source->unit_spans, &die);
		vec_sort_by_key(&source->unit_spans);
		source->all_units_indexed = true;
	}
	const struct span *span = find_span(&source->unit_spans, address);
	if (span)
		*ret = span->die;
	return span;
}

// Functions nearly always lie at the top or in namespaces; `deep` looks everywhere else too.
static void index_functions(struct unit *unit, Dwarf_Die *parent, bool deep, int depth)
{
	Dwarf_Die die;
	if (depth > NESTING_LIMIT || dwarf_child(parent, &die) != 0)
		return;
	do {
		int tag = dwarf_tag(&die);
		if (tag == DW_TAG_subprogram &&
		    (dwarf_hasattr(&die, DW_AT_low_pc) || dwarf_hasattr(&die, DW_AT_ranges))) {
			uint64_t discarded_end = add_spans(&unit->functions, &die);
			unit->discarded_end = MAX(unit->discarded_end, discarded_end);
		}
		if (deep || tag == DW_TAG_namespace || tag == DW_TAG_module)
			index_functions(unit, &die, deep, depth + 1);
	} while (dwarf_siblingof(&die, &die) == 0);
}

static void unit_index(struct unit *unit, bool deep)
{
	unit->functions.count = 0;
	unit->searched_deep = deep;
	index_functions(unit, &unit->root, deep, 0);
	vec_sort_by_key(&unit->functions);
}

static struct unit *find_unit(struct source *source, uint64_t address)
{
	Dwarf_Die die, split = {0};
	if (!find_unit_die(source, address, &die))
		return NULL;
	struct unit *unit = map_get_pointer(&source->units, (uintptr_t)die.addr);
	if (unit)
		return unit;
	unit = xcalloc(1, sizeof(*unit));
	map_put_pointer(&source->units, (uintptr_t)die.addr, unit);
	unit->lines = unit->root = die;
	Dwarf_Attribute attribute;
	unit->directory = dwarf_formstring(dwarf_attr(&die, DW_AT_comp_dir, &attribute));
	uint8_t type;
	if (dwarf_cu_info(die.cu, NULL, &type, NULL, source->split_origin ? &split : NULL, NULL,
			  NULL, NULL) == 0 &&
	    type == DW_UT_skeleton) {
		source->lacks_split |= !split.addr;
		if (split.addr)
			unit->root = split;
	}
	unit_index(unit, false);
	return unit;
}

static void index_inlined(inlined_vec *list, Dwarf_Die *parent, int depth)
{
	Dwarf_Die die;
	if (depth > NESTING_LIMIT || dwarf_child(parent, &die) != 0)
		return;
	do {
		int tag = dwarf_tag(&die);
		if (tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
		    tag == DW_TAG_catch_block)
			index_inlined(list, &die, depth + 1);
		if (tag != DW_TAG_inlined_subroutine)
			continue;
		size_t first = list->count;
		Dwarf_Addr base, low, high;
		for (ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &low, &high)) > 0;)
			vec_push(list, {.low = low, .high = high, .die = die});
		size_t children = list->count;
		index_inlined(list, &die, depth + 1);
		for (size_t i = first; i < children; i++) {
			list->at[i].children = children;
			list->at[i].end = list->count;
		}
	} while (dwarf_siblingof(&die, &die) == 0);
}

static inlined_vec *function_inlines(struct source *source, Dwarf_Die *function)
{
	inlined_vec *list = map_get_pointer(&source->functions, (uintptr_t)function->addr);
	if (!list) {
		list = xcalloc(1, sizeof(*list));
		map_put_pointer(&source->functions, (uintptr_t)function->addr, list);
		index_inlined(list, function, 0);
	}
	return list;
}

// A file number means something only in the unit that has the attribute.
static struct source_position read_position(const struct unit *unit, Dwarf_Die *die,
					    unsigned file_name, unsigned line_name)
{
	struct source_position position = {.directory = unit->directory};
	Dwarf_Attribute attribute;
	Dwarf_Word number;
	Dwarf_Die root;
	Dwarf_Files *files;
	if (dwarf_formudata(dwarf_attr_integrate(die, file_name, &attribute), &number) != 0 ||
	    !dwarf_cu_die(attribute.cu, &root, NULL, NULL, NULL, NULL, NULL, NULL))
		return position;
	// After link-time optimisation, that unit may have been compiled in another directory.
	Dwarf_Attribute own;
	const char *directory = dwarf_formstring(dwarf_attr(&root, DW_AT_comp_dir, &own));
	if (directory)
		position.directory = directory;
	// A split unit numbers its files as its skeleton's line table does.
	if (root.addr == unit->root.addr)
		root = unit->lines;
	if (dwarf_getsrcfiles(&root, &files, NULL) == 0)
		position.file = dwarf_filesrc(files, number, NULL, NULL);
	if (dwarf_formudata(dwarf_attr_integrate(die, line_name, &attribute), &number) == 0)
		position.line = number;
	return position;
}

static struct source_frame describe(struct source *source, const struct unit *unit, Dwarf_Die *die)
{
	Dwarf_Die declaration = die_names_declaration(&source->names, die);
	return (struct source_frame){
		.function = die_names_function(&source->names, die),
		.declared = read_position(unit, &declaration, DW_AT_decl_file, DW_AT_decl_line)};
}

static void add_functions(struct source *source, struct unit *unit, uint64_t address,
			  source_frames *frames)
{
	struct span *function = find_span(&unit->functions, address);
	if (!function && !unit->searched_deep) {
		unit_index(unit, true);
		function = find_span(&unit->functions, address);
	}
	if (!function) {
		vec_push(frames, {0});
		return;
	}
	vec_push(frames, describe(source, unit, &function->die));
	inlined_vec *list = function_inlines(source, &function->die);
	for (size_t i = 0, end = list->count; i < end;) {
		struct inlined *call = &list->at[i];
		if (address < call->low || address >= call->high) {
			i = i + 1 < call->children ? i + 1 : call->end;
			continue;
		}
		frames->at[frames->count - 1].at =
			read_position(unit, &call->die, DW_AT_call_file, DW_AT_call_line);
		vec_push(frames, describe(source, unit, &call->die));
		i = call->children;
		end = call->end;
	}
}

static void lookup(struct source *source, uint64_t address, source_frames *frames)
{
	frames->count = 0;
	struct unit *unit = find_unit(source, address);
	if (!unit)
		return;
	add_functions(source, unit, address, frames);
	for (size_t low = 0, high = frames->count - 1; low < high; low++, high--) {
		struct source_frame outer = frames->at[low];
		frames->at[low] = frames->at[high];
		frames->at[high] = outer;
	}
	// libdw sorts all rows by address, and forgets which function each was for.
	if (address < unit->discarded_end) {
		source->lacks_lines = true;
		return;
	}
	Dwarf_Line *line = dwarf_getsrc_die(&unit->lines, address);
	int number;
	if (line && dwarf_lineno(line, &number) == 0)
		frames->at[0].at = (struct source_position){
			unit->directory, dwarf_linesrc(line, NULL, NULL), number};
}

void source_lookup(struct source *source, uint64_t address, source_frames *frames)
{
	file_set_origin(source->split_origin);
	lookup(source, address, frames);
	file_set_origin(NULL);
}
