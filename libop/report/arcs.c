// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/arcs.h"

#include "libop/report/tree.h"

struct row_key arcs_symbol(const struct query *query, uint32_t application, uint32_t function)
{
	return (struct row_key){application, profile_function(query->profile, function)->image,
				function, 0};
}

void arcs_build(struct arcs *arcs, const struct query *query)
{
	cleanup(tree_deinit) struct tree tree;
	tree_build(&tree, query, (struct tree_options){.by_application = true});
	group_cells(&arcs->symbols, query, BY_FUNCTION);
	group_init(&arcs->arcs, query->columns.count);
	autofree uint32_t *arc_of_node = xcalloc(tree.nodes.count, sizeof(*arc_of_node));
	uint32_t application = 0;
	vec_each (id, &tree.order) {
		const struct tree_node *node = tree_node(&tree, *id);
		if (!node->parent)
			application = node->label - 1;
		uint32_t caller = tree_function(&tree, node->parent);
		if (!caller)
			continue;
		group_add(&arcs->symbols, arcs_symbol(query, application, caller));
		arc_of_node[*id] =
			group_add(&arcs->arcs, (struct row_key){.application = application,
								.function = caller,
								.frame = node->label});
	}
	autovec id_vec outermost = {0};
	tree_outermost(&tree, arc_of_node, arcs->arcs.table.count, &outermost);
	vec_each (id, &outermost) {
		struct row *arc = intern_row(&arcs->arcs.table, arc_of_node[*id]);
		amounts_add(arc->amounts, tree_node(&tree, *id)->amounts, query->columns.count);
	}
	group_list(&arcs->symbols);
	group_list(&arcs->arcs);
}

void arcs_deinit(struct arcs *arcs)
{
	group_deinit(&arcs->symbols);
	group_deinit(&arcs->arcs);
}
