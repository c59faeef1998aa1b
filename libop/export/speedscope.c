// SPDX-License-Identifier: GPL-2.0-or-later
/* speedscope's JSON: for each event a "sampled" profile, with each distinct stack once. */
#include <inttypes.h>

#include "libop/base/text.h"
#include "libop/export/export.h"
#include "libop/export/terms.h"

// What speedscope calls a frame: a function or a process.
struct callable {
	struct callable_key {
		uint32_t name; // in `names`, plus 1
		uint32_t file, line;
	} key;
	uint32_t length;
	char reference[12]; // a comma and its position
};

struct stacks {
	struct tree tree;
	struct strtab names;
	struct intern callables;
	id_vec of_function;
	VEC(struct step { uint32_t node, depth, callable; }) steps; // through the tree
};

static void stacks_deinit(struct stacks *stacks)
{
	tree_deinit(&stacks->tree);
	strtab_deinit(&stacks->names);
	intern_deinit(&stacks->callables);
	vec_free(&stacks->of_function);
	vec_free(&stacks->steps);
}

static uint32_t callable_of(struct stacks *stacks, uint32_t node)
{
	uint32_t function = tree_function(&stacks->tree, node);
	if (function && stacks->of_function.at[function])
		return stacks->of_function.at[function];
	const struct function *row = profile_function(stacks->tree.query->profile, function);
	struct callable_key key = {strtab_add(&stacks->names, tree_label(&stacks->tree, node)) + 1,
				   row->file, row->line};
	uint32_t id = intern_add(&stacks->callables, &key);
	struct callable *callable = intern_row(&stacks->callables, id);
	callable->length =
		snprintf(callable->reference, sizeof(callable->reference), ",%u", id - 1);
	return stacks->of_function.at[function] = id;
}

static void write_frames(const struct stacks *stacks, FILE *out)
{
	fputs("\"shared\": {\"frames\": [", out);
	for (uint32_t id = 1; id < stacks->callables.count; id++) {
		const struct callable_key *key = intern_row(&stacks->callables, id);
		fputs(id > 1 ? ",\n{\"name\": " : "\n{\"name\": ", out);
		text_write(out, strtab_get(&stacks->names, key->name - 1), ESCAPE_JSON);
		if (key->file) {
			fputs(", \"file\": ", out);
			text_write(out, profile_string(stacks->tree.query->profile, key->file),
				   ESCAPE_JSON);
			fprintf(out, ", \"line\": %u", key->line);
		}
		fputc('}', out);
	}
	fputs("]}", out);
}

static void write_samples(const struct stacks *stacks, size_t event, FILE *out)
{
	autovec byte_vec line = {0};
	autovec VEC(size_t) ends = {0}; // of each frame in the line
	autovec VEC(uint64_t) weights = {0};
	fputs("\"samples\": [", out);
	vec_each (step, &stacks->steps) {
		const struct callable *callable = intern_row(&stacks->callables, step->callable);
		vec_extend(&ends, step->depth + 2);
		line.count = ends.at[step->depth];
		bytes_put(&line, callable->reference, callable->length);
		ends.at[step->depth + 1] = line.count;
		uint64_t weight = tree_self(&stacks->tree, step->node)[event].weight;
		if (!weight)
			continue;
		fputs_unlocked(weights.count ? ",\n[" : "\n[", out);
		fwrite_unlocked(line.at + 1, 1, line.count - 1, out);
		fputc_unlocked(']', out);
		vec_push(&weights, weight);
	}
	fputs("],\n\"weights\": [", out);
	vec_each (weight, &weights)
		fprintf(out, "%s%" PRIu64, weight > weights.at ? "," : "", *weight);
	fputc(']', out);
}

static void write_profiles(const struct stacks *stacks, FILE *out)
{
	const struct query *query = stacks->tree.query;
	autostrings string_vec names = {0};
	export_event_names(query, false, &names);
	fputs("\"profiles\": [", out);
	for (size_t i = 0; i < names.count; i++) {
		fprintf(out, "%s\n{\"type\": \"sampled\", \"name\": ", i ? "," : "");
		text_write(out, names.at[i], ESCAPE_JSON);
		fprintf(out, ", \"unit\": \"%s\", \"startValue\": 0, \"endValue\": %" PRIu64 ",\n",
			export_unit(query_shown(query, i), "none"),
			tree_node(&stacks->tree, 0)->amounts[i].weight);
		write_samples(stacks, i, out);
		fputc('}', out);
	}
	fputc(']', out);
}

static struct error *write_speedscope(const struct view *view, const struct query *query)
{
	TRY(export_refuse_threshold(view));
	cleanup(stacks_deinit) struct stacks stacks = {0};
	tree_build(&stacks.tree, query, (struct tree_options){.inlined = true});
	strtab_init(&stacks.names);
	intern_init(&stacks.callables, sizeof(struct callable), sizeof(struct callable_key));
	vec_extend(&stacks.of_function, profile_count(query->profile, TABLE_FUNCTION));
	vec_each (id, &stacks.tree.order)
		vec_push(&stacks.steps,
			 {*id, tree_node(&stacks.tree, *id)->depth, callable_of(&stacks, *id)});

	fputs("{\"$schema\": \"https://www.speedscope.app/file-format-schema.json\",\n"
	      "\"exporter\": \"" EXPORT_CREATOR "\",\n\"name\": ",
	      view->out);
	text_write(view->out, export_title(query), ESCAPE_JSON);
	fputs(",\n", view->out);
	write_frames(&stacks, view->out);
	fputs(",\n", view->out);
	write_profiles(&stacks, view->out);
	fputs("}\n", view->out);
	return NULL;
}

const struct exporter export_speedscope = {.write = write_speedscope,
					   .query = {TOP_DOWN, .whole_stacks = true}};
