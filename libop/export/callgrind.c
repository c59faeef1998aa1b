// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Callgrind's format: each function's own costs by instruction and line, and the inclusive costs
 * of its calls. Processes and inlined functions are functions here, as they are in a tree.
 */
#include <inttypes.h>

#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/base/text.h"
#include "libop/export/export.h"
#include "libop/export/terms.h"

// A function, as finely as readers tell them apart. Its fields are ids in `texts`.
struct routine {
	uint32_t image, file, name;
};

struct line {
	struct line_key {
		uint32_t routine;
		uint32_t frame, location; // 0 in a process
		uint32_t callee;	  // 0 for its own cost
	} key;
	uint64_t calls; // 0 if they were not counted
	uint64_t weights[];
};

enum name_kind { NAME_IMAGE, NAME_FILE, NAME_FUNCTION, NAME_KINDS };

struct graph {
	const struct query *query;
	size_t width;
	struct strtab texts;
	struct intern routines, lines;
	id_vec routine_of;	      // by function
	byte_vec defined[NAME_KINDS]; // by text: whether the file has given it yet
};

static void graph_deinit(struct graph *graph)
{
	strtab_deinit(&graph->texts);
	intern_deinit(&graph->routines);
	intern_deinit(&graph->lines);
	vec_free(&graph->routine_of);
	for (int kind = 0; kind < NAME_KINDS; kind++)
		vec_free(&graph->defined[kind]);
}

// A blank name would be taken for a reference to an earlier one.
static uint32_t add_text(struct graph *graph, const char *text)
{
	return strtab_add(&graph->texts, text[strspn(text, " ")] ? text : "???");
}

static uint32_t add_string(struct graph *graph, uint32_t string)
{
	return add_text(graph, profile_string(graph->query->profile, string));
}

static uint32_t routine_at(struct graph *graph, uint32_t location)
{
	const struct query *query = graph->query;
	uint32_t id = labels_canonical(query->labels,
				       profile_location(query->profile, location)->function);
	if (graph->routine_of.at[id])
		return graph->routine_of.at[id];
	const struct function *function = profile_function(query->profile, id);
	const struct image_row *image = profile_image(query->profile, function->image);
	struct routine routine = {add_string(graph, image->kind == IMAGE_CUT ? 0 : image->path),
				  add_string(graph, function->file),
				  add_text(graph, label_function(query->labels, id, LABEL_GLOBAL))};
	return graph->routine_of.at[id] = intern_add(&graph->routines, &routine);
}

static uint32_t process_routine(struct graph *graph, struct cell_key key)
{
	const struct query *query = graph->query;
	autofree char *group = query->options.axis ? query_group_label(query, key.of.group) : NULL;
	autofree char *name = concat("process ", profile_string(query->profile, key.process_name),
				     group ? " " : "", group, NULL);
	uint32_t unknown = add_text(graph, "");
	return intern_add(&graph->routines,
			  &(struct routine){unknown, unknown, add_text(graph, name)});
}

static struct line *line_at(struct graph *graph, struct line_key key)
{
	return intern_row(&graph->lines, intern_add(&graph->lines, &key));
}

static void weights_add(uint64_t *to, const uint64_t *from, size_t count)
{
	for (size_t i = 0; i < count; i++)
		to[i] += from[i];
}

static uint32_t outermost_location(const struct profile *profile, uint32_t frame)
{
	uint32_t location = profile_frame_location(profile, frame);
	while (profile_location(profile, location)->caller)
		location = profile_location(profile, location)->caller;
	return location;
}

// Adds own costs and the calls from processes, and sums each context's own weights.
static void add_cells(struct graph *graph, uint64_t *weights)
{
	const struct query *query = graph->query;
	const struct profile *profile = query->profile;
	autovec id_vec first_frames = {0};
	for (uint32_t id = 0; id < profile_count(profile, TABLE_NODE); id++) {
		const struct node *node = profile_node(profile, id);
		vec_push(&first_frames, node->parent ? first_frames.at[node->parent] : node->frame);
	}
	cleanup(map_free) struct map processes = {0};
	for (uint32_t id = 1; id < query->cells.count; id++) {
		const struct cell *cell = query_cell(query, id);
		uint32_t frame = profile_node(profile, cell->key.node)->frame,
			 location = profile_frame_location(profile, frame),
			 series = cell->key.of.series;
		uint64_t process = map_key(cell->key.process_name, cell->key.of.group);
		if (!map_get(&processes, process))
			map_put(&processes, process, process_routine(graph, cell->key));
		struct line_key own = {routine_at(graph, location), frame, location, 0};
		struct line_key start = {
			.routine = map_get(&processes, process),
			.callee = routine_at(
				graph,
				outermost_location(profile, first_frames.at[cell->key.node]))};
		line_at(graph, own)->weights[series] += cell->amount.weight;
		line_at(graph, start)->weights[series] += cell->amount.weight;
		weights[cell->key.node * graph->width + series] += cell->amount.weight;
	}
}

// The routines on the stack that a walk through the contexts has reached.
struct stack {
	VEC(struct step {
		uint32_t node;
		struct line_key at;
	}) steps;
	id_vec open; // by routine: how often it is there
	id_vec locations;
};

static void stack_free(struct stack *stack)
{
	vec_free(&stack->steps);
	vec_free(&stack->open);
	vec_free(&stack->locations);
}

// Readers sum the calls of a function for its inclusive cost, so a recursive one must add nothing.
static void enter(struct graph *graph, struct stack *stack, uint32_t id, const uint64_t *weights)
{
	const struct profile *profile = graph->query->profile;
	const struct node *node = profile_node(profile, id);
	while (stack->steps.count && stack->steps.at[stack->steps.count - 1].node != node->parent)
		stack->open.at[stack->steps.at[--stack->steps.count].at.routine]--;
	for (uint32_t at = profile_frame_location(profile, node->frame); at;
	     at = profile_location(profile, at)->caller)
		vec_push(&stack->locations, at);
	while (stack->locations.count) {
		uint32_t location = stack->locations.at[--stack->locations.count],
			 routine = routine_at(graph, location);
		vec_extend(&stack->open, routine + 1);
		bool recursive = stack->open.at[routine]++;
		if (stack->steps.count) {
			struct line_key call = stack->steps.at[stack->steps.count - 1].at;
			call.callee = routine;
			weights_add(line_at(graph, call)->weights, weights,
				    recursive ? 0 : graph->width);
		}
		vec_push(&stack->steps, {id, {routine, node->frame, location, 0}});
	}
}

static void add_lines(struct graph *graph)
{
	const struct profile *profile = graph->query->profile;
	size_t count = profile_count(profile, TABLE_NODE), width = graph->width;
	autofree uint64_t *weights = xcalloc(count * width, sizeof(*weights));
	add_cells(graph, weights);
	// Contexts that have a cost are listed under their parents.
	autofree struct {
		uint32_t first_child, next;
	} *links = xcalloc(count, sizeof(*links));
	for (uint32_t id = count - 1; id; id--) {
		uint32_t parent = profile_node(profile, id)->parent;
		bool any = false;
		for (size_t i = 0; i < width; i++)
			any |= weights[id * width + i] > 0;
		if (!any)
			continue;
		weights_add(weights + parent * width, weights + id * width, width);
		links[id].next = links[parent].first_child;
		links[parent].first_child = id;
	}
	cleanup(stack_free) struct stack stack = {0};
	autovec id_vec pending = {0};
	vec_push(&pending, links[0].first_child);
	while (pending.count) {
		uint32_t id = pending.at[--pending.count];
		if (!id)
			continue;
		enter(graph, &stack, id, weights + id * width);
		vec_push(&pending, links[id].next);
		vec_push(&pending, links[id].first_child);
	}
}

// An exact run has an entry for the arrivals at a function in each context.
static void count_calls(void *context, const struct entry *entry)
{
	struct graph *graph = context;
	const struct profile *profile = graph->query->profile;
	const struct node *node = profile_node(profile, entry->node);
	if (!node->parent)
		return;
	uint32_t frame = profile_node(profile, node->parent)->frame,
		 location = profile_frame_location(profile, frame);
	struct line_key call = {routine_at(graph, location), frame, location,
				routine_at(graph, outermost_location(profile, node->frame))};
	line_at(graph, call)->calls += entry->weight;
}

// Every name goes by a number, so one that begins with a number in brackets is read as it is.
static void write_name(struct graph *graph, FILE *out, const char *key, enum name_kind kind,
		       uint32_t text)
{
	byte_vec *defined = &graph->defined[kind];
	vec_extend(defined, text + 1);
	fprintf(out, "%s=(%u)", key, text);
	if (!defined->at[text]) {
		fputc(' ', out);
		text_write(out, strtab_get(&graph->texts, text), ESCAPE_TERMINAL);
	}
	defined->at[text] = true;
	fputc('\n', out);
}

static const struct routine *routine_row(const struct graph *graph, uint32_t id)
{
	return intern_row(&graph->routines, id);
}

// `file` is the one that lines are being given in.
static void write_line(struct graph *graph, FILE *out, const struct line *line, uint32_t *file)
{
	const struct profile *profile = graph->query->profile;
	const struct location *location = profile_location(profile, line->key.location);
	const struct routine *routine = routine_row(graph, line->key.routine);
	uint32_t wanted = location->file ? add_string(graph, location->file) : routine->file;
	if (*file != wanted)
		write_name(graph, out, wanted == routine->file ? "fe" : "fi", NAME_FILE, wanted);
	*file = wanted;
	uint64_t address = profile_frame(profile, line->key.frame)->address;
	if (line->key.callee) {
		// callgrind_annotate shows only the calls near a line that has a cost, if only of
		// 0.
		fprintf(out, "0x%" PRIx64 " %u 0\n", address, location->line);
		const struct routine *callee = routine_row(graph, line->key.callee);
		write_name(graph, out, "cob", NAME_IMAGE, callee->image);
		// Given again, a file in its working directory is two to callgrind_annotate.
		if (callee->file != *file)
			write_name(graph, out, "cfi", NAME_FILE, callee->file);
		write_name(graph, out, "cfn", NAME_FUNCTION, callee->name);
		// After a count of 0, readers would take the call's cost for the caller's own.
		fprintf(out, "calls=%" PRIu64 " 0 0\n", MAX(line->calls, 1));
	}
	fprintf(out, "0x%" PRIx64 " %u", address, location->line);
	for (size_t i = 0; i < graph->width; i++)
		fprintf(out, " %" PRIu64, line->weights[i]);
	fputc('\n', out);
}

static void write_lines(struct graph *graph, FILE *out)
{
	autovec VEC(struct {
		uint64_t routine;
		const struct line *line;
	}) sorted = {0};
	for (uint32_t id = 1; id < graph->lines.count; id++) {
		const struct line *line = intern_row(&graph->lines, id);
		vec_push(&sorted, {line->key.routine, line});
	}
	vec_sort_by_key(&sorted);
	uint32_t present = 0, file = 0;
	vec_each (item, &sorted) {
		if (item->routine != present) {
			present = item->routine;
			const struct routine *routine = routine_row(graph, present);
			file = routine->file;
			fputc('\n', out);
			write_name(graph, out, "ob", NAME_IMAGE, routine->image);
			write_name(graph, out, "fl", NAME_FILE, routine->file);
			write_name(graph, out, "fn", NAME_FUNCTION, routine->name);
		}
		write_line(graph, out, item->line, &file);
	}
}

static void write_field(const struct view *view, const char *start, const char *text)
{
	fputs(start, view->out);
	view_put(view, text);
	fputc('\n', view->out);
}

static void write_header(const struct view *view, const struct query *query)
{
	fputs("# callgrind format\nversion: 1\ncreator: " EXPORT_CREATOR "\n", view->out);
	write_field(view, "cmd: ", export_title(query));
	write_field(
		view, "desc: Note: ",
		profile_fact(query->profile, FACT_EXACT)
			? "Calls were counted. Those that a function makes of itself count as its caller's; an inlined call is given as one."
			: "Calls were not counted; each place of call is given as one.");
	vec_each (note, &view->notes)
		write_field(view, "desc: Note: ", *note);
	fputs("positions: instr line\n", view->out);
	autostrings string_vec words = {0};
	export_event_names(query, true, &words);
	for (size_t i = 0; i < words.count; i++) {
		fprintf(view->out, "event: %s : ", words.at[i]);
		view_put(view, query_shown(query, i)->name);
		fprintf(view->out, " (%s)\n", export_unit(query_shown(query, i), "events"));
	}
	autofree char *events = strings_join(&words, " ");
	fprintf(view->out, "events: %s\nsummary:", events);
	for (size_t i = 0; i < query->shown.count; i++)
		fprintf(view->out, " %" PRIu64, query_shown(query, i)->total.weight);
	fputc('\n', view->out);
}

static struct error *write_callgrind(const struct view *view, const struct query *query)
{
	TRY(export_refuse_threshold(view));
	cleanup(graph_deinit) struct graph graph = {.query = query, .width = query->shown.count};
	strtab_init(&graph.texts);
	intern_init(&graph.routines, sizeof(struct routine), sizeof(struct routine));
	intern_init(&graph.lines, sizeof(struct line) + graph.width * sizeof(uint64_t),
		    sizeof(struct line_key));
	vec_extend(&graph.routine_of, profile_count(query->profile, TABLE_FUNCTION));
	add_lines(&graph);
	if (profile_fact(query->profile, FACT_EXACT))
		query_visit_series(query, "calls", count_calls, &graph);
	write_header(view, query);
	write_lines(&graph, view->out);
	return NULL;
}

const struct exporter export_callgrind = {.write = write_callgrind,
					  .query = {TOP_DOWN, .whole_stacks = true}};
