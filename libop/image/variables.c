// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/variables.h"

#include <dwarf.h>

enum { NESTING_LIMIT = 64 };

void variables_deinit(struct variables *variables)
{
	map_free(&variables->by_address);
	vec_free(&variables->dies);
}

static uint64_t fixed_address(Dwarf_Die *variable)
{
	Dwarf_Attribute location, slot;
	Dwarf_Op *ops;
	size_t count;
	Dwarf_Addr address;
	if (!dwarf_attr(variable, DW_AT_location, &location) ||
	    dwarf_whatform(&location) == DW_FORM_sec_offset ||
	    dwarf_whatform(&location) == DW_FORM_loclistx ||
	    dwarf_getlocation(&location, &ops, &count) != 0 || count != 1)
		return 0;
	if (ops->atom == DW_OP_addr)
		return ops->number;
	return ops->atom == DW_OP_addrx && dwarf_getlocation_attr(&location, ops, &slot) == 0 &&
			       dwarf_formaddr(&slot, &address) == 0
		       ? address
		       : 0;
}

static void index_variables(struct variables *variables, Dwarf_Die *parent, int depth)
{
	Dwarf_Die die;
	if (depth > NESTING_LIMIT || dwarf_child(parent, &die) != 0)
		return;
	do {
		int tag = dwarf_tag(&die);
		uint64_t address = tag == DW_TAG_variable ? fixed_address(&die) : 0;
		if (address) {
			vec_push(&variables->dies, die);
			map_put(&variables->by_address, address, variables->dies.count);
		}
		if (tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_subprogram ||
		    tag == DW_TAG_lexical_block)
			index_variables(variables, &die, depth + 1);
	} while (dwarf_siblingof(&die, &die) == 0);
}

static Dwarf_Die *find_variable(struct variables *variables, uint64_t start)
{
	Dwarf_Die root;
	while (!map_get(&variables->by_address, start) && !variables->searched_all) {
		variables->searched_all =
			dwarf_get_units(variables->dwarf, variables->last_unit,
					&variables->last_unit, NULL, NULL, &root, NULL) != 0;
		if (!variables->searched_all)
			index_variables(variables, &root, 0);
	}
	uint64_t position = map_get(&variables->by_address, start);
	return position ? &variables->dies.at[position - 1] : NULL;
}

static bool type_of(Dwarf_Die *die, Dwarf_Die *ret)
{
	Dwarf_Attribute attribute;
	Dwarf_Die named;
	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), &named) &&
	       dwarf_peel_type(&named, ret) == 0;
}

// Steps into the member or base class at an offset. A byte of a bit field has no one name.
static bool enter_member(Dwarf_Die *type, uint64_t *offset, string_vec *path)
{
	Dwarf_Die member, inner;
	Dwarf_Attribute attribute;
	for (int end = dwarf_child(type, &member); !end; end = dwarf_siblingof(&member, &member)) {
		Dwarf_Word start, size;
		bool is_base = dwarf_tag(&member) == DW_TAG_inheritance;
		if ((!is_base && dwarf_tag(&member) != DW_TAG_member) ||
		    dwarf_hasattr(&member, DW_AT_bit_size) ||
		    dwarf_formudata(dwarf_attr(&member, DW_AT_data_member_location, &attribute),
				    &start) != 0 ||
		    !type_of(&member, &inner) || dwarf_aggregate_size(&inner, &size) != 0 ||
		    *offset - start >= size || (is_base && size == 1))
			continue;
		if (dwarf_diename(&member))
			strings_add(path, ".%s", dwarf_diename(&member));
		*offset -= start;
		*type = inner;
		return true;
	}
	return false;
}

static bool enter_element(Dwarf_Die *type, uint64_t *offset, string_vec *path)
{
	Dwarf_Die element, dimension;
	Dwarf_Word size;
	if (!type_of(type, &element) || dwarf_aggregate_size(&element, &size) != 0 || !size)
		return false;
	for (int end = dwarf_child(type, &dimension); !end;
	     end = dwarf_siblingof(&dimension, &dimension))
		strings_add(path, "[]");
	*offset %= size;
	*type = element;
	return true;
}

char *variables_field(struct variables *variables, uint64_t start, uint64_t offset)
{
	Dwarf_Die *variable = find_variable(variables, start), type;
	autostrings string_vec path = {0};
	bool deeper = variable && type_of(variable, &type);
	for (int depth = 0; deeper && depth < NESTING_LIMIT; depth++) {
		int tag = dwarf_tag(&type);
		if (tag == DW_TAG_array_type)
			deeper = enter_element(&type, &offset, &path);
		else
			deeper = (tag == DW_TAG_structure_type || tag == DW_TAG_class_type) &&
				 enter_member(&type, &offset, &path);
	}
	return path.count ? strings_join(&path, "") : NULL;
}
