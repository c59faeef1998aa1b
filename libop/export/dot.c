// SPDX-License-Identifier: GPL-2.0-or-later
/* The calling-context tree for Graphviz. Callees that are too small to draw are summed in a box. */
#include <inttypes.h>
#include <math.h>

#include "libop/base/text.h"
#include "libop/export/export.h"
#include "libop/export/terms.h"

#define USUAL_THRESHOLD 0.5 // percent

// In bytes. Graphviz refuses a very long string, and cannot lay out a very wide box.
enum { LONGEST_NAME = 120, LONGEST_NOTE = 400 };

struct drawing {
	FILE *out;
	struct tree tree;
	string_vec events;
	double threshold;
	VEC(struct open_node {
		uint32_t id;
		uint32_t hidden; // how many of its children
	}) path;
	VEC(struct amount) hidden; // theirs, by depth and event
};

static void drawing_deinit(struct drawing *drawing)
{
	tree_deinit(&drawing->tree);
	strings_free(&drawing->events);
	vec_free(&drawing->path);
	vec_free(&drawing->hidden);
}

/*
 * Within a quoted label, where Graphviz expands both backslashes and HTML's entities. After `most`
 * bytes the text goes on in a new line if it `wraps`, or else is cut. Returns whether it was cut.
 */
static bool write_text(FILE *out, const char *text, size_t most, bool wraps)
{
	autofree char *printable = text_escape(text, ESCAPE_TERMINAL);
	for (const char *at = printable, *line = at; *at; at++) {
		if ((size_t)(at - line) >= most && (*at & 0xc0) != 0x80) {
			fputs(wraps ? "\\l\" + \"" : "...", out);
			if (!wraps)
				return true;
			line = at;
		}
		if (*at == '"' || *at == '\\')
			fputc('\\', out);
		fputc(*at, out);
		if (*at == '&')
			fputs("amp;", out);
	}
	return false;
}

// A line for each event. Returns the greatest share, from 0 to 1.
static double write_amounts(const struct drawing *drawing, const struct amount *inclusive,
			    const struct amount *own)
{
	const struct amount *totals = tree_node(&drawing->tree, 0)->amounts;
	double most = 0;
	for (size_t i = 0; i < drawing->events.count; i++) {
		double percent = percent_of(inclusive[i].weight, totals[i].weight);
		most = MAX(most, percent);
		fputs("\\n", drawing->out);
		if (drawing->events.count > 1) {
			write_text(drawing->out, drawing->events.at[i], LONGEST_NAME, false);
			fputs(": ", drawing->out);
		}
		fprintf(drawing->out, "%.2f%% (%" PRIu64 ")", percent, inclusive[i].weight);
		if (own && own[i].weight)
			fprintf(drawing->out, ", self %.2f%% (%" PRIu64 ")",
				percent_of(own[i].weight, totals[i].weight), own[i].weight);
	}
	return most / 100;
}

// Arrows are as thick as their share, and boxes as deep in colour as their own.
static void write_node(const struct drawing *drawing, uint32_t id)
{
	const struct tree *tree = &drawing->tree;
	const struct tree_node *node = tree_node(tree, id);
	double heat = 0;
	for (size_t i = 0; i < tree->width; i++)
		heat = MAX(heat, percent_of(tree_self(tree, id)[i].weight,
					    tree_node(tree, 0)->amounts[i].weight));
	fprintf(drawing->out, "n%u [label=\"", id);
	// Names that are cut may begin alike, so a number tells them apart.
	if (write_text(drawing->out, tree_label(tree, id), LONGEST_NAME, false))
		fprintf(drawing->out, " #%u", node->label);
	fputs(node->recursive ? " (recursive)" : "", drawing->out);
	double share = write_amounts(drawing, node->amounts, tree_self(tree, id));
	fprintf(drawing->out, "\", fillcolor=\"0.07 %.3f 1\"%s];\n", 0.075 * sqrt(heat),
		node->parent ? "" : ", style=\"filled,rounded,bold\"");
	if (node->parent)
		fprintf(drawing->out, "n%u -> n%u [penwidth=%.2f];\n", node->parent, id,
			0.5 + 4 * share);
}

static void open_node(struct drawing *drawing, uint32_t id)
{
	drawing->hidden.count = drawing->path.count * drawing->tree.width;
	vec_push(&drawing->path, {id, 0});
	vec_extend(&drawing->hidden, drawing->path.count * drawing->tree.width);
}

static void close_node(struct drawing *drawing)
{
	struct open_node node = drawing->path.at[--drawing->path.count];
	if (!node.hidden)
		return;
	fprintf(drawing->out, "rest%u [label=\"[%u smaller]", node.id, node.hidden);
	write_amounts(drawing, drawing->hidden.at + drawing->path.count * drawing->tree.width,
		      NULL);
	fputs("\", style=dashed];\n", drawing->out);
	if (node.id)
		fprintf(drawing->out, "n%u -> rest%u [style=dashed];\n", node.id, node.id);
}

static void write_nodes(struct drawing *drawing)
{
	const struct tree *tree = &drawing->tree;
	open_node(drawing, 0);
	vec_each (id, &tree->order) {
		const struct tree_node *node = tree_node(tree, *id);
		if (node->depth >= drawing->path.count)
			continue; // it is under a hidden one
		while (drawing->path.count > (size_t)node->depth + 1)
			close_node(drawing);
		if (tree_percent(tree, *id) >= drawing->threshold) {
			write_node(drawing, *id);
			open_node(drawing, *id);
			continue;
		}
		drawing->path.at[node->depth].hidden++;
		amounts_add(drawing->hidden.at + node->depth * tree->width, node->amounts,
			    tree->width);
	}
	while (drawing->path.count)
		close_node(drawing);
}

static void write_caption(const struct drawing *drawing, const struct view *view)
{
	const struct query *query = drawing->tree.query;
	FILE *out = drawing->out;
	fputs("graph [labelloc=t, labeljust=l, fontname=Helvetica, label=\"", out);
	write_text(out, export_title(query), LONGEST_NAME, false);
	for (size_t i = 0; i < drawing->events.count; i++) {
		fputs("\\l\" + \"", out);
		write_text(out, drawing->events.at[i], LONGEST_NAME, false);
		fprintf(out, ": %" PRIu64 " %s", tree_node(&drawing->tree, 0)->amounts[i].weight,
			export_unit(query_shown(query, i), "events"));
	}
	if (drawing->threshold > 0)
		fprintf(out, "\\lContexts below %g%% are summed in dashed boxes.",
			drawing->threshold);
	vec_each (note, &view->notes) {
		fputs("\\l\" + \"", out);
		write_text(out, *note, LONGEST_NOTE, true);
	}
	fputs("\\l\"];\n", out);
}

static struct error *write_dot(const struct view *view, const struct query *query)
{
	cleanup(drawing_deinit) struct drawing drawing = {
		.out = view->out,
		.threshold = view->threshold_given ? view->threshold : USUAL_THRESHOLD};
	tree_build(&drawing.tree, query,
		   (struct tree_options){.inlined = true, .fold_recursion = true});
	export_event_names(query, false, &drawing.events);
	fputs("digraph contexts {\n", view->out);
	write_caption(&drawing, view);
	fputs("node [shape=box, style=filled, fontname=Helvetica, fontsize=11];\n", view->out);
	write_nodes(&drawing);
	fputs("}\n", view->out);
	return NULL;
}

const struct exporter export_dot = {.write = write_dot, .query = {TOP_DOWN, .whole_stacks = true}};
