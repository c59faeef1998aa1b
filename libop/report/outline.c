// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/outline.h"

enum { HEADER_LINES = 7, SHORTEST_ELISION = 3, CALLERS_DEPTH = 4 };

struct line {
	const struct outline_item *item;
	uint32_t children; // that are shown
	uint32_t elided;   // frames that this line stands for, if it is no node
	bool has_sibling_below, only_child, enters_image;
};

typedef VEC(struct line) lines;

static void list_items(const struct outline *outline, struct pruning pruning, lines *shown)
{
	autovec id_vec path = {0}; // positions in `shown`, by depth
	shown->count = 0;
	vec_each (item, &outline->items) {
		uint32_t depth = item->depth;
		if (!item->percent || item->percent < pruning.percent ||
		    (outline->inverted && pruning.compact && depth >= CALLERS_DEPTH))
			continue;
		if (depth < path.count)
			shown->at[path.at[depth]].has_sibling_below = true;
		if (depth && depth <= path.count)
			shown->at[path.at[depth - 1]].children++;
		path.count = MIN(depth, path.count);
		vec_push(&path, shown->count);
		vec_push(shown, {.item = item});
	}
	for (size_t i = 1; i < shown->count; i++) {
		const struct outline_item *item = shown->at[i].item;
		shown->at[i].only_child = shown->at[i - 1].children == 1;
		// The way from a program's start to main is the same everywhere.
		shown->at[i].enters_image =
			item->depth > 3 && item->image != shown->at[i - 1].item->image;
	}
}

static bool only_passes_on(const struct line *line, double percent)
{
	return line->only_child && line->children == 1 && line->item->own_percent < percent / 2 &&
	       !line->enters_image && !equal(line->item->name, "main") &&
	       !equal(line->item->name, INCOMPLETE_LABEL);
}

static void elide_runs(double percent, lines *shown)
{
	size_t kept = 0;
	for (size_t i = 0; i < shown->count;) {
		size_t end = i;
		while (end < shown->count && only_passes_on(&shown->at[end], percent))
			end++;
		// The last of a run stays, as the caller of what follows.
		struct line line = shown->at[i];
		line.elided = end - i > SHORTEST_ELISION ? end - i - 1 : 0;
		shown->at[kept++] = line;
		i += MAX(line.elided, 1);
	}
	shown->count = kept;
}

static struct pruning choose_lines(const struct view *view, const struct outline *outline,
				   lines *shown)
{
	static const double least = OUTLINE_LEAST_PERCENT;
	const double steps[] = {least, 0.7, 1,	1.5, 2,	 2.5, 3,  4,  5, 6,
				7,     8,   10, 12,  15, 20,  25, 33, 50};
	struct pruning pruning = {.percent = view->threshold};
	if (view->threshold_given) {
		list_items(outline, pruning, shown);
		return pruning;
	}
	size_t room = MAX(view->lines, HEADER_LINES + 16) - HEADER_LINES;
	for (size_t i = 0; i < 2 * ARRAY_SIZE(steps); i++) {
		pruning = (struct pruning){.percent = steps[i / 2], .compact = i % 2};
		list_items(outline, pruning, shown);
		if (pruning.compact && !outline->inverted)
			elide_runs(pruning.percent, shown);
		if (shown->count <= room)
			break;
	}
	return pruning;
}

char *outline_marks(const struct view *view, const struct tree *tree, uint32_t id)
{
	const struct profile *profile = tree->query->profile;
	const struct function *function = profile_function(profile, tree_function(tree, id));
	autofree char *place =
		view->debug_info ? label_line(tree->query->labels, function->file, function->line)
				 : NULL;
	bool is_kernel = profile_image(profile, function->image)->kind == IMAGE_KERNEL &&
			 !ends_with(tree_label(tree, id), "[kernel]");
	return concat(tree_is_inlined(tree, id) ? " (inlined)" : "",
		      tree_node(tree, id)->recursive ? " (recursive)" : "",
		      is_kernel ? " (kernel)" : "", place ? "  " : "", place, NULL);
}

static void write_name(const struct view *view, const struct outline *outline,
		       const struct outline_item *item, size_t used)
{
	autofree char *marks = outline->marks(view, outline->tree, item->id);
	const char *name = item->name;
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
static void write_lines(const struct view *view, const struct outline *outline, const lines *shown)
{
	autovec VEC(struct branch {
		uint32_t depth;
		bool open;
	}) branches = {0};
	vec_each (line, shown) {
		uint32_t depth = line->item->depth;
		while (branches.count && branches.at[branches.count - 1].depth >= depth)
			branches.count--;
		if (line->elided)
			fprintf(view->out, "%*s", (int)outline->figures_width, "");
		else
			outline->write_figures(view, outline->tree, line->item->id);
		vec_each (branch, &branches)
			fputs(branch->open ? "| " : "  ", view->out);
		if (depth && (!line->only_child || depth == 1)) {
			fputs(line->has_sibling_below ? "+-" : "`-", view->out);
			vec_push(&branches, {depth, line->has_sibling_below});
		}
		if (line->elided)
			fprintf(view->out, "... %u frames\n", line->elided);
		else
			write_name(view, outline, line->item,
				   outline->figures_width + 2 * branches.count);
	}
}

struct pruning outline_write(const struct view *view, struct outline *outline)
{
	autovec lines shown = {0};
	struct pruning pruning = choose_lines(view, outline, &shown);
	write_lines(view, outline, &shown);
	vec_free(&outline->items);
	pruning.lines = shown.count;
	return pruning;
}
