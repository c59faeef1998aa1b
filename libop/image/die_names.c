// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/die_names.h"

#include <dwarf.h>

#include "libop/base/sort.h"
#include "libop/image/demangle.h"

enum { DEPTH_LIMIT = 32 }; // in damaged DWARF, references may go in a circle

struct child {
	uint64_t address; // of the DIE; those within it follow it
	Dwarf_Die die;
};

typedef VEC(struct child) child_vec;

void die_names_deinit(struct die_names *names)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&names->children, slot));) {
		vec_free((child_vec *)slot->pointer);
		free(slot->pointer);
	}
	for (struct map_slot *slot = NULL; (slot = map_next(&names->qualified, slot));)
		free(slot->pointer);
	map_free(&names->children);
	map_free(&names->qualified);
}

static const child_vec *children_of(struct die_names *names, Dwarf_Die *parent)
{
	child_vec *list = map_get_pointer(&names->children, (uintptr_t)parent->addr);
	if (list)
		return list;
	list = xcalloc(1, sizeof(*list));
	map_put_pointer(&names->children, (uintptr_t)parent->addr, list);
	Dwarf_Die die;
	for (int end = dwarf_child(parent, &die); !end; end = dwarf_siblingof(&die, &die))
		vec_push(list, {(uintptr_t)die.addr, die});
	return list;
}

// False for a DIE at the top of its unit.
static bool find_parent(struct die_names *names, Dwarf_Die *die, Dwarf_Die *ret)
{
	if (!dwarf_diecu(die, ret, NULL, NULL))
		return false;
	for (int depth = 0; depth < DEPTH_LIMIT; depth++) {
		const child_vec *list = children_of(names, ret);
		size_t count = vec_count_up_to(list, (uintptr_t)die->addr);
		if (!count || list->at[count - 1].die.addr == die->addr)
			return count && depth;
		*ret = list->at[count - 1].die;
	}
	return false;
}

// An inlined call refers to its abstract function, and a definition to its declaration.
static Dwarf_Die first_declaration(Dwarf_Die die)
{
	Dwarf_Attribute link;
	for (int depth = 0; depth < DEPTH_LIMIT; depth++)
		if (!dwarf_formref_die(dwarf_attr(&die, DW_AT_abstract_origin, &link)
					       ?: dwarf_attr(&die, DW_AT_specification, &link),
				       &die))
			break;
	return die;
}

static bool is_cxx(Dwarf_Die *die)
{
	Dwarf_Die unit;
	int language = dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
	return language == DW_LANG_C_plus_plus || language == DW_LANG_C_plus_plus_11 ||
	       language == DW_LANG_C_plus_plus_14;
}

static const char *mangled_name(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	const char *name = dwarf_formstring(
		dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute)
			?: dwarf_attr_integrate(die, DW_AT_MIPS_linkage_name, &attribute));
	// A linkage name that is not mangled is an alias, such as glibc's __GI_ ones.
	return name && (starts_with(name, "_Z") || starts_with(name, "_R") || !dwarf_diename(die))
		       ? name
		       : NULL;
}

static bool is_closure(struct die_names *names, Dwarf_Die *type)
{
	if (dwarf_tag(type) != DW_TAG_structure_type || dwarf_diename(type))
		return false;
	vec_each (member, children_of(names, type)) {
		const char *name = dwarf_diename(&member->die);
		if (name && starts_with(name, "operator()"))
			return true;
	}
	return false;
}

// Lines tell lambdas apart, unless two are on one.
static char *closure_name(struct die_names *names, Dwarf_Die *closure)
{
	Dwarf_Die parent;
	int line, other, column;
	find_parent(names, closure, &parent);
	if (dwarf_decl_line(closure, &line) == 0 && dwarf_decl_column(closure, &column) == 0)
		vec_each (sibling, children_of(names, &parent))
			if (sibling->die.addr != closure->addr &&
			    dwarf_decl_line(&sibling->die, &other) == 0 && other == line &&
			    is_closure(names, &sibling->die))
				return format_text("{lambda at column %d}", column);
	return xstrdup(LAMBDA_SCOPE);
}

// Empty for a block at the top of its unit.
static char *qualified_name(struct die_names *names, Dwarf_Die die, int depth)
{
	const char *mangled = mangled_name(&die);
	int tag = dwarf_tag(&die);
	if (mangled && tag == DW_TAG_subprogram)
		return demangle(mangled, DEMANGLE_PLAIN);
	die = first_declaration(die);
	Dwarf_Die parent;
	char *outer = depth < DEPTH_LIMIT && find_parent(names, &die, &parent)
			      ? qualified_name(names, parent, depth + 1)
			      : xstrdup("");
	if (tag == DW_TAG_lexical_block)
		return outer;
	autofree char *own = dwarf_diename(&die)       ? xstrdup(dwarf_diename(&die))
			     : tag == DW_TAG_namespace ? xstrdup(ANONYMOUS_SCOPE)
			     : is_closure(names, &die) ? closure_name(names, &die)
						       : xstrdup("{unnamed type}");
	return reconcat(outer, outer, *outer ? "::" : "", own, NULL);
}

const char *die_names_function(struct die_names *names, Dwarf_Die *function)
{
	const char *mangled = mangled_name(function), *name = dwarf_diename(function);
	if (mangled || !name)
		return mangled;
	Dwarf_Die declaration = first_declaration(*function);
	if (!is_cxx(&declaration))
		return name;
	uint64_t key = (uintptr_t)declaration.addr;
	if (!map_get(&names->qualified, key))
		map_put_pointer(&names->qualified, key, qualified_name(names, declaration, 0));
	return map_get_pointer(&names->qualified, key);
}

Dwarf_Die die_names_declaration(struct die_names *names, Dwarf_Die *function)
{
	if (dwarf_hasattr_integrate(function, DW_AT_decl_file))
		return *function;
	Dwarf_Die declaration = first_declaration(*function), parent;
	return is_cxx(&declaration) && find_parent(names, &declaration, &parent) &&
			       is_closure(names, &parent)
		       ? parent
		       : *function;
}
