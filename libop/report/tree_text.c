// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/tree_text.h"

#include <inttypes.h>

#include "libop/base/text.h"

enum { HEADER_LINES = 7, SHORTEST_ELISION = 3, CALLERS_DEPTH = 4 };

struct pruning {
	double percent;
	bool compact; // leaves out runs of frames that only pass on; in an inverted tree, far
		      // callers
};

struct line {
	uint32_t node;
	uint32_t children; // that are shown
	uint32_t elided;   // frames that this line stands for, if it is no node
	bool has_sibling_below, only_child;
};

typedef VEC(struct line) lines;

static double share(const struct tree *tree, uint64_t weight)
{
	return percent_of(weight, tree_node(tree, 0)->amounts->weight);
}

static void list_nodes(const struct tree *tree, struct pruning pruning, lines *shown)
{
	autovec id_vec path = {0}; // positions in `shown`, by depth
	shown->count = 0;
	vec_each (id, &tree->order) {
		uint32_t depth = tree_node(tree, *id)->depth;
		double percent = tree_percent(tree, *id);
		if (!percent || percent < pruning.percent ||
		    (tree->inverted && pruning.compact && depth >= CALLERS_DEPTH))
			continue;
		if (depth < path.count)
			shown->at[path.at[depth]].has_sibling_below = true;
		if (depth && depth <= path.count)
			shown->at[path.at[depth - 1]].children++;
		path.count = MIN(depth, path.count);
		vec_push(&path, shown->count);
		vec_push(shown, {.node = *id});
	}
	for (size_t i = 1; i < shown->count; i++)
		shown->at[i].only_child = shown->at[i - 1].children == 1;
}

static bool only_passes_on(const struct tree *tree, const struct line *line, double percent)
{
	return line->only_child && line->children == 1 &&
	       share(tree, tree_self(tree, line->node)->weight) < percent / 2 &&
	       !equal(tree_label(tree, line->node), "main") &&
	       !equal(tree_label(tree, line->node), INCOMPLETE_LABEL);
}

static void elide_runs(const struct tree *tree, double percent, lines *shown)
{
	size_t kept = 0;
	for (size_t i = 0; i < shown->count;) {
		size_t end = i;
		while (end < shown->count && only_passes_on(tree, &shown->at[end], percent))
			end++;
		// The last of a run stays, as the caller of what follows.
		struct line line = shown->at[i];
		line.elided = end - i > SHORTEST_ELISION ? end - i - 1 : 0;
		shown->at[kept++] = line;
		i += MAX(line.elided, 1);
	}
	shown->count = kept;
}

static struct pruning choose_lines(const struct view *view, const struct tree *tree, lines *shown)
{
	static const double steps[] = {TREE_LEAST_PERCENT,
				       0.7,
				       1,
				       1.5,
				       2,
				       2.5,
				       3,
				       4,
				       5,
				       6,
				       7,
				       8,
				       10,
				       12,
				       15,
				       20,
				       25,
				       33,
				       50};
	struct pruning pruning = {view->threshold, false};
	if (view->threshold_given) {
		list_nodes(tree, pruning, shown);
		return pruning;
	}
	size_t room = MAX(view->lines, HEADER_LINES + 16) - HEADER_LINES;
	for (size_t i = 0; i < 2 * ARRAY_SIZE(steps); i++) {
		pruning = (struct pruning){steps[i / 2], i % 2};
		list_nodes(tree, pruning, shown);
		if (pruning.compact && !tree->inverted)
			elide_runs(tree, pruning.percent, shown);
		if (shown->count <= room)
			break;
	}
	return pruning;
}

static void write_shares(const struct view *view, const struct tree *tree, const struct line *line)
{
	const struct tree_node *node = tree_node(tree, line->node);
	for (size_t i = 0; i < tree->width; i++) {
		uint64_t total = tree_node(tree, 0)->amounts[i].weight,
			 self = tree_self(tree, line->node)[i].weight;
		if (line->elided || (tree->inverted && node->parent))
			fprintf(view->out, "%7s", "");
		else
			fprintf(view->out, "%6.1f%%", percent_of(node->amounts[i].weight, total));
		if (line->elided || !self)
			fprintf(view->out, "%7s  ", "");
		else
			fprintf(view->out, "%6.1f%%  ", percent_of(self, total));
	}
}

static void write_name(const struct view *view, const struct tree *tree, const struct line *line,
		       size_t used)
{
	if (line->elided) {
		fprintf(view->out, "... %u frames\n", line->elided);
		return;
	}
	const struct profile *profile = tree->query->profile;
	const struct function *function =
		profile_function(profile, tree_function(tree, line->node));
	autofree char *place =
		view->debug_info ? label_line(tree->query->labels, function->file, function->line)
				 : NULL;
	autofree char *marks = concat(
		function->inlined ? " (inlined)" : "",
		tree_node(tree, line->node)->recursive ? " (recursive)" : "",
		profile_image(profile, function->image)->kind == IMAGE_KERNEL && function->name
			? " (kernel)"
			: "",
		place ? "  " : "", place, NULL);
	const char *name = tree_label(tree, line->node);
	size_t room = MAX((long)view->width - (long)(used + strlen(marks)), 40);
	// The end of a C++ name says the most, so the middle is what goes.
	autofree char *fitted = view->width && strlen(name) > room
					? format_text("%.*s...%s", (int)(room / 2 - 3), name,
						      name + strlen(name) - room / 2)
					: xstrdup(name);
	view_put(view, fitted);
	view_put(view, marks);
	fputc('\n', view->out);
}

// Only a choice of children indents, so long chains of calls stay at the margin.
static void write_lines(const struct view *view, const struct tree *tree, const lines *shown)
{
	autovec VEC(struct branch {
		uint32_t depth;
		bool open;
	}) branches = {0};
	vec_each (line, shown) {
		uint32_t depth = tree_node(tree, line->node)->depth;
		while (branches.count && branches.at[branches.count - 1].depth >= depth)
			branches.count--;
		write_shares(view, tree, line);
		vec_each (branch, &branches)
			fputs(branch->open ? "| " : "  ", view->out);
		if (depth && (!line->only_child || depth == 1)) {
			fputs(line->has_sibling_below ? "+-" : "`-", view->out);
			vec_push(&branches, {depth, line->has_sibling_below});
		}
		write_name(view, tree, line, 16 * tree->width + 2 * branches.count);
	}
}

static void write_heading(const struct view *view, const struct tree *tree)
{
	const struct query *query = tree->query;
	for (size_t i = 0; i < query->shown.count; i++) {
		const struct series *series = query_shown(query, i);
		view_put(view, series->name);
		if (series->metric.flags & METRIC_BYTES)
			fprintf(view->out, ": %" PRIu64 " bytes", series->total.weight);
		else
			fprintf(view->out, ": %" PRIu64 " samples", series->total.samples);
		if (series->metric.flags & METRIC_NANOSECONDS)
			fprintf(view->out, ", %.2f s", (double)series->total.weight / 1e9);
		fputs(series->metric.flags & METRIC_USER_ONLY ? ", user mode only\n" : "\n",
		      view->out);
	}
	view_write_notes(view);
	fputc('\n', view->out);
	for (size_t i = 0; query->shown.count > 1 && i < query->shown.count; i++) {
		autofree char *title = format_text("%14.14s  ", query_shown(query, i)->name);
		view_put(view, title);
	}
	fputs(query->shown.count > 1 ? "\n" : "", view->out);
	for (size_t i = 0; i < tree->width; i++)
		fputs("  total   self  ", view->out);
	fputs(tree->inverted ? "function, and below it its callers\n"
			     : "function, and below it what it calls\n",
	      view->out);
}

void tree_write_text(const struct view *view, const struct tree *tree)
{
	autovec lines shown = {0};
	struct pruning pruning = choose_lines(view, tree, &shown);
	if (!view->no_header)
		write_heading(view, tree);
	write_lines(view, tree, &shown);
	if (view->no_header)
		return;
	fputc('\n', view->out);
	if (shown.count < tree->order.count && pruning.percent)
		fprintf(view->out, "Contexts below %g%%%s are hidden; -t PERCENT shows more.\n",
			pruning.percent,
			pruning.compact && tree->inverted ? ", and far callers," : "");
	if (tree->query->incomplete)
		fprintf(view->out, "%.1f%% of stacks are incomplete; --summary says why.\n",
			percent_of(tree->query->incomplete, tree->query->samples));
}
