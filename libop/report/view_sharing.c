// SPDX-License-Identifier: GPL-2.0-or-later
/* Contended cache lines, each with who touches it where. */
#include <inttypes.h>

#include "libop/base/sort.h"
#include "libop/report/sharing.h"
#include "libop/report/view.h"

enum { SHARERS_IN_TEXT = 12, LINES_EACH = 7, CONTEXT_ROOM = 60 };

static const char *const kinds[] = {
	[SHARING_FALSE] = "false", [SHARING_TRUE] = "true", [SHARING_BOTH] = "both"};

static const struct location *place_of(const struct sharing *sharing, const struct sharer *sharer)
{
	return profile_location(sharing->query->profile, sharer->key.location);
}

// NULL if it is in no known object.
static char *object_of(const struct sharing *sharing, const struct sharer *sharer)
{
	struct data_objects *objects = sharing->query->data_objects;
	if (sharer->data_object <= DATA_OBJECT_UNRESOLVED)
		return NULL;
	return concat(equal(data_object_kind(objects, sharer->data_object), "heap") ? "block from "
										    : "",
		      data_object_name(objects, sharer->data_object),
		      profile_string(sharing->query->profile, sharer->field), NULL);
}

static void write_sharer(const struct view *view, const struct sharing *sharing,
			 const struct sharer *sharer)
{
	autovec name_vec context = {0};
	tree_context(&sharing->contexts, sharer->key.context, &context);
	autofree char *line = label_line(sharing->query->labels, place_of(sharing, sharer)->file,
					 place_of(sharing, sharer)->line);
	autofree char *where = line ? concat(line, " in ", NULL) : xstrdup("");
	autofree char *object = object_of(sharing, sharer);
	fprintf(view->out, "  %6u %8u %7" PRIu64 " %7" PRIu64 " ", sharer->key.offset,
		sharer->key.tid, sharer->loads, sharer->stores);
	if (!view_lacks_levels(sharing->query))
		fprintf(view->out, "%6" PRIu64 " ", sharer->modified);
	fputc(' ', view->out);
	view_put(view, object ? object : "");
	fputs(object ? ", at " : "", view->out);
	view_put(view, where);
	view_put_context(view, &context, CONTEXT_ROOM);
	fputc('\n', view->out);
}

/*
 * Marks the sharers that the text has room for. Threads take turns to have their heaviest shown, so
 * that one with many samples does not hide those that it contends with.
 */
static void choose_sharers(const struct shared_line *line, size_t room, byte_vec *is_shown)
{
	autovec VEC(struct map_slot) order = {0};
	cleanup(map_free) struct map turns = {0};
	vec_each (sharer, &line->sharers)
		vec_push(&order,
			 {~((*sharer)->loads + (*sharer)->stores), {sharer - line->sharers.at}});
	vec_sort_by_key(&order);
	vec_each (item, &order) {
		uint32_t tid = line->sharers.at[item->value]->key.tid;
		map_add(&turns, tid, 1);
		item->key = map_get(&turns, tid);
	}
	vec_sort_by_key(&order);
	vec_extend(is_shown, order.count);
	for (size_t i = 0; i < room; i++)
		is_shown->at[order.at[i].value] = true;
}

struct shares {
	double accesses, loads, stores; // in percent
};

static struct shares shares_of(const struct sharing *sharing, const struct shared_line *line)
{
	return (struct shares){percent_of(line->weights.accesses, sharing->weights.accesses),
			       percent_of(line->weights.loads, sharing->weights.loads),
			       percent_of(line->weights.stores, sharing->weights.stores)};
}

static void write_line(const struct view *view, const struct sharing *sharing,
		       const struct shared_line *line)
{
	static const char *const verdicts[] = {
		[SHARING_FALSE] = "False sharing (padding would end it)",
		[SHARING_TRUE] = "True sharing",
		[SHARING_BOTH] = "True and false sharing",
	};
	fprintf(view->out, "\n%s of line 0x%" PRIx64 " by %u threads: ", verdicts[line->kind],
		line->address, line->threads);
	struct shares shares = shares_of(sharing, line);
	if (sharing->roles.stores_apart)
		fprintf(view->out, "%.1f%% of loads, %.1f%% of stores", shares.loads,
			shares.stores);
	else
		fprintf(view->out, "%.1f%% of accesses", shares.accesses);
	bool snoops = !view_lacks_levels(sharing->query);
	if (snoops)
		fprintf(view->out, ", %" PRIu64 " HITM (%" PRIu64 " across nodes)", line->modified,
			line->remote);
	fprintf(view->out, "\n  offset   thread   loads  stores%s  where\n",
		snoops ? "   HITM" : "");
	size_t shown = view->threshold_given ? line->sharers.count
					     : MIN(line->sharers.count, SHARERS_IN_TEXT);
	autovec byte_vec is_shown = {0};
	choose_sharers(line, shown, &is_shown);
	for (size_t i = 0; i < is_shown.count; i++)
		if (is_shown.at[i])
			write_sharer(view, sharing, line->sharers.at[i]);
	if (shown < line->sharers.count)
		fprintf(view->out, "  and %zu more\n", line->sharers.count - shown);
}

static void write_line_fields(struct table *table, const struct sharing *sharing,
			      const struct shared_line *line)
{
	table_address(table, "address", line->address);
	table_number(table, "tgid", line->pid);
	table_text(table, "kind", kinds[line->kind]);
	table_number(table, "threads", line->threads);
	table_number(table, "samples", line->samples);
	table_real(table, "percent", shares_of(sharing, line).accesses);
	bool measured = !view_lacks_levels(sharing->query);
	table_optional(table, "hitm", measured, line->modified);
	table_optional(table, "remote_hitm", measured, line->remote);
	table_optional(table, "latency", measured, line->latency);
	table_real(table, "load_percent", shares_of(sharing, line).loads);
	table_real(table, "store_percent", shares_of(sharing, line).stores);
}

static void write_sharer_fields(struct table *table, const struct sharing *sharing,
				const struct sharer *sharer)
{
	const struct location *place = place_of(sharing, sharer);
	autovec name_vec context = {0};
	tree_context(&sharing->contexts, sharer->key.context, &context);
	table_number(table, "offset", sharer->key.offset);
	table_number(table, "tid", sharer->key.tid);
	table_number(table, "loads", sharer->loads);
	table_number(table, "stores", sharer->stores);
	table_optional(table, "hitm_loads", !view_lacks_levels(sharing->query), sharer->modified);
	autofree char *object = object_of(sharing, sharer);
	table_text(table, "object", object);
	table_text(table, "file",
		   place->file ? profile_string(sharing->query->profile, place->file) : NULL);
	table_number(table, "line", place->line);
	table_texts(table, "context", context.at, context.count);
}

// JSON nests a line's accesses in its row; CSV repeats the line for each.
static void write_rows(struct table *table, const struct sharing *sharing,
		       const struct shared_line *line)
{
	if (table->json) {
		table_open_object(table, NULL);
		write_line_fields(table, sharing, line);
		table_open_list(table, "accesses");
	}
	vec_each (sharer, &line->sharers) {
		table_open_object(table, NULL);
		if (!table->json)
			write_line_fields(table, sharing, line);
		write_sharer_fields(table, sharing, *sharer);
		table_close(table);
	}
	for (int level = 0; table->json && level < 2; level++)
		table_close(table);
}

void view_sharing(const struct view *view, const struct query *query)
{
	cleanup(sharing_deinit) struct sharing sharing;
	sharing_find(&sharing, query);
	autostrings string_vec remarks = {0};
	strings_add(&remarks, "%zu contended cache lines, of %zu sampled. %s.", sharing.lines.count,
		    sharing.candidates.count - 1,
		    view_lacks_levels(query)
			    ? "They are found by the timer, from threads and addresses"
			    : "HITM counts loads that found the line modified in another cache");
	autovec VEC(const struct shared_line *) rows = {0};
	for (size_t i = 0; i < view_rows(view, sharing.lines.count, LINES_EACH); i++) {
		struct shares shares = shares_of(&sharing, &sharing.lines.at[i]);
		if (MAX(shares.accesses, sharing.roles.stores_apart ? shares.stores : 0) >=
		    view->threshold)
			vec_push(&rows, &sharing.lines.at[i]);
	}
	if (view->format == FORMAT_TEXT) {
		if (!view->no_header) {
			view_write_remarks(view, &remarks);
			view_write_notes(view);
		}
		vec_each (row, &rows)
			write_line(view, &sharing, *row);
		return view_write_omitted(view, rows.count, sharing.lines.count);
	}
	struct table table;
	view_begin_table(view, query, "sharing", &table);
	table_strings(&table, "remarks", &remarks);
	table_flag(&table, "stores_apart", sharing.roles.stores_apart);
	table_open_rows(&table, "rows");
	vec_each (row, &rows)
		write_rows(&table, &sharing, *row);
	table_end_rows(&table, sharing.lines.count);
}
