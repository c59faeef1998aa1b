// SPDX-License-Identifier: GPL-2.0-or-later
/* Folded stacks, for flame graphs. A difference has two weights on each line: before and after. */
#include <inttypes.h>

#include "libop/base/bytes.h"
#include "libop/base/text.h"
#include "libop/export/export.h"
#include "libop/report/difference.h"

// The frames of the stack that a walk through a tree has reached.
struct stack_text {
	byte_vec line;
	VEC(size_t) ends;   // of each frame in the line
	string_vec escaped; // by key
};

static void stack_text_free(struct stack_text *stack)
{
	vec_free(&stack->line);
	vec_free(&stack->ends);
	strings_free(&stack->escaped);
}

// Names with one key are the same, unless it is 0.
static void enter(struct stack_text *stack, uint32_t depth, uint32_t key, const char *name)
{
	vec_extend(&stack->escaped, key + 1);
	char **escaped = &stack->escaped.at[key];
	if (!key || !*escaped) {
		free(*escaped);
		*escaped = text_escape(name, ESCAPE_FOLDED);
	}
	stack->ends.count = depth;
	stack->line.count = depth ? stack->ends.at[depth - 1] : 0;
	bytes_put(&stack->line, ";", depth > 0);
	bytes_put(&stack->line, *escaped, strlen(*escaped));
	vec_push(&stack->ends, stack->line.count);
}

static void write_stacks(const struct view *view, const struct tree *tree)
{
	cleanup(stack_text_free) struct stack_text stack = {0};
	vec_each (id, &tree->order) {
		enter(&stack, tree_node(tree, *id)->depth, tree_function(tree, *id),
		      tree_label(tree, *id));
		uint64_t weight = tree_self(tree, *id)->weight;
		if (weight &&
		    percent_of(weight, tree_node(tree, 0)->amounts->weight) >= view->threshold) {
			fwrite(stack.line.at, 1, stack.line.count, view->out);
			fprintf(view->out, " %" PRIu64 "\n", weight);
		}
	}
}

static void write_differences(const struct view *view, const struct difference *difference)
{
	cleanup(stack_text_free) struct stack_text stack = {0};
	vec_each (id, &difference->order) {
		const struct difference_node *node = difference_node(difference, *id);
		struct change change = difference_change(difference, node->self);
		enter(&stack, node->depth, node->name, difference_label(difference, *id));
		if ((node->self[BEFORE].weight || node->self[AFTER].weight) &&
		    MAX(change.before, change.after) >= view->threshold) {
			fwrite(stack.line.at, 1, stack.line.count, view->out);
			fprintf(view->out, " %" PRIu64 " %" PRIu64 "\n", node->self[BEFORE].weight,
				node->self[AFTER].weight);
		}
	}
}

static struct error *write_folded(const struct view *view, const struct query *query)
{
	struct tree_options options = {.inlined = true, .by_name = true};
	cleanup(tree_deinit) struct tree tree, before = {0};
	tree_build(&tree, query, options);
	if (!view->baseline) {
		write_stacks(view, &tree);
		return NULL;
	}
	cleanup(difference_deinit) struct difference difference;
	tree_build(&before, view->baseline, options);
	difference_build(&difference, &before, &tree);
	write_differences(view, &difference);
	return NULL;
}

const struct exporter export_folded = {
	write_folded, {TOP_DOWN, .whole_stacks = true}, .one_event = true, .compares = true};
