// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/difference.h"

#include <math.h>

#include "libop/report/view.h"

// Of a two-sided test at 1%: a report has many rows, and at 5% one in twenty would seem changed.
#define CRITICAL_Z 2.576

struct wholes wholes_of(const struct query *before, const struct query *after, size_t position)
{
	const struct series *old = query_shown(before, position),
			    *new = query_shown(after, position);
	return (struct wholes){{old->total, new->total},
			       {series_dispersion(old), series_dispersion(new)}};
}

// What one sample is of a side's whole: 1 over the effective number of samples, or 0 if measured.
static double resolution(const struct wholes *wholes, enum side side)
{
	uint64_t weight = wholes->total[side].weight;
	return weight ? wholes->dispersion[side] / (double)weight : wholes->dispersion[!side] > 0;
}

struct change change_between(const struct amount part[SIDES], const struct wholes *wholes)
{
	const struct amount *whole = wholes->total;
	double old = (double)part[BEFORE].weight, new = (double)part[AFTER].weight;
	struct change change = {
		.before = percent_of(part[BEFORE].weight, whole[BEFORE].weight),
		.after = percent_of(part[AFTER].weight, whole[AFTER].weight),
		.growth = 100 * (new - old) /
			  (double)MAX(MAX(whole[BEFORE].weight, whole[AFTER].weight), 1)};
	double periods = wholes->dispersion[BEFORE] + wholes->dispersion[AFTER];
	if (periods == 0)
		return change;
	// The test of two proportions, with Yates's correction for few samples.
	double before = resolution(wholes, BEFORE), after = resolution(wholes, AFTER),
	       spread = before + after;
	double pooled = (change.before * after + change.after * before) / spread / 100;
	change.is_noise = fabs(change.after - change.before) / 100 - spread / 2 <=
			  CRITICAL_Z * sqrt(fmax(pooled * (1 - pooled), 0) * spread);
	// The test of two Poisson counts, each in units of its own period.
	change.is_growth_noise =
		fabs(new - old) - periods / 2 <= CRITICAL_Z * sqrt((old + new) / 2 * periods);
	return change;
}

void describe_ratio(char text[16], const struct amount part[SIDES])
{
	double ratio = percent_of(part[AFTER].weight, part[BEFORE].weight) / 100;
	if (ratio)
		snprintf(text, 16, ratio >= 0.1 && ratio < 1000 ? "%.2fx" : "%.2gx", ratio);
	else
		strcpy(text, part[AFTER].weight ? "new" : part[BEFORE].weight ? "gone" : "");
}

void difference_table(struct table *table, const char *prefix, const struct amount part[SIDES],
		      const struct wholes *wholes)
{
	for (enum side side = 0; side < SIDES; side++) {
		autofree char *own = concat(prefix, side == BEFORE ? "before_" : "after_", NULL);
		table_amount(table, own, "", part[side], wholes->total[side].weight);
	}
	autofree char *share = concat(prefix, "share_within_noise", NULL),
		      *amount = concat(prefix, "amount_within_noise", NULL);
	struct change change = change_between(part, wholes);
	table_flag(table, share, change.is_noise);
	table_flag(table, amount, change.is_growth_noise);
}

// The one process that a tree has, or 0.
static uint32_t only_process(const struct tree *tree)
{
	uint32_t found = 0;
	for (uint32_t id = 1; id < tree->nodes.count; id++) {
		if (tree_node(tree, id)->parent)
			continue;
		if (found || tree->inverted)
			return 0;
		found = id;
	}
	return found;
}

static void add_side(struct difference *difference, enum side side, const struct tree *tree,
		     const char *process)
{
	autofree uint32_t *placed = xcalloc(tree->nodes.count, sizeof(*placed));
	autofree uint32_t *names =
		xcalloc(profile_count(tree->query->profile, TABLE_FUNCTION), sizeof(*names));
	difference_node(difference, 0)->total[side] = *tree_node(tree, 0)->amounts;
	for (uint32_t id = 1; id < tree->nodes.count; id++) {
		const struct tree_node *from = tree_node(tree, id);
		uint32_t function = tree_function(tree, id);
		if (!function || !names[function]) {
			autofree char *name =
				function ? label_across_builds(tree_label(tree, id))
					 : xstrdup(process ? process : tree_label(tree, id));
			names[function] = strtab_add(&difference->names, name);
		}
		// A root without a name would have the key of node 0.
		uint32_t name =
			names[function] ? names[function] : strtab_add(&difference->names, "?");
		placed[id] = intern_add_under(
			&difference->nodes,
			&difference_node(difference, placed[from->parent])->first_child,
			(uint32_t[]){placed[from->parent], name});
		struct difference_node *node = difference_node(difference, placed[id]);
		node->depth = from->depth;
		node->source[side] = node->source[side] ? node->source[side] : id;
		amounts_add(&node->total[side], from->amounts, 1);
		amounts_add(&node->self[side], tree_self(tree, id), 1);
	}
}

static uint64_t larger_share(const void *context, uint32_t id)
{
	const struct difference *difference = context;
	const struct difference_node *node = difference_node(difference, id);
	const struct amount *part = difference->inverted ? node->self : node->total,
			    *whole = difference_node(difference, 0)->total;
	return percent_key(MAX(percent_of(part[BEFORE].weight, whole[BEFORE].weight),
			       percent_of(part[AFTER].weight, whole[AFTER].weight)));
}

void difference_build(struct difference *difference, const struct tree *before,
		      const struct tree *after)
{
	*difference = (struct difference){.wholes = wholes_of(before->query, after->query, 0),
					  .exact = !query_shown(before->query, 0)->is_sampled &&
						   !query_shown(after->query, 0)->is_sampled,
					  .inverted = after->inverted};
	strtab_init(&difference->names);
	intern_init(&difference->nodes, sizeof(struct difference_node), 2 * sizeof(uint32_t));
	uint32_t process = only_process(before) ? only_process(after) : 0;
	add_side(difference, BEFORE, before, process ? tree_label(after, process) : NULL);
	add_side(difference, AFTER, after, NULL);
	nodes_in_order(&difference->nodes, larger_share, difference, &difference->order);
}

void difference_deinit(struct difference *difference)
{
	strtab_deinit(&difference->names);
	intern_deinit(&difference->nodes);
	vec_free(&difference->order);
}
