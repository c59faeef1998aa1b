// SPDX-License-Identifier: GPL-2.0-or-later
/* Memory accesses: where they were served from, and how long they took. */
#include <inttypes.h>

#include "libop/report/accesses.h"

enum { LEVELS_IN_TEXT = 3, CONTEXT_ROOM = 70 };

static uint64_t tlb_known(const uint64_t tlb[TLB_RESULTS])
{
	uint64_t known = 0;
	for (enum memory_tlb result = TLB_L1; result < TLB_RESULTS; result++)
		known += tlb[result];
	return known;
}

// Of the accesses for which the hardware says what the TLB did.
static double tlb_percent(const uint64_t tlb[TLB_RESULTS], enum memory_tlb result)
{
	return percent_of(tlb[result], tlb_known(tlb));
}

double access_mean_latency(const struct access_row *row)
{
	return percent_of(row->measures[MEASURE_LATENCY], row->timed_weight) / 100;
}

static double mean_store_latency(const struct access_row *row)
{
	return percent_of(row->store_latency_weight, row->timed_store_weight) / 100;
}

// Of the row's loads; or of its stores, if it has nothing else.
static double level_percent(const struct access_row *row, enum memory_level level)
{
	return percent_of(row->levels[row->loads > 0][level],
			  row->measures[row->loads ? MEASURE_LOADS : MEASURE_STORES]);
}

static bool reaches(const struct view *view, const struct accesses *accesses,
		    const struct access_row *row)
{
	return accesses_largest_percent(accesses, row->measures) >= view->threshold;
}

static void write_figures(const struct view *view, const struct accesses *accesses,
			  const struct access_row *row)
{
	FILE *out = view->out;
	fprintf(out, "%8" PRIu64 " %5.1f%% %8" PRIu64 " %5.1f%%", row->loads,
		accesses_percent(accesses, row->measures, MEASURE_LOADS), row->stores,
		accesses_percent(accesses, row->measures, MEASURE_STORES));
	if (view_lacks_levels(accesses->query)) {
		fprintf(out, " %6.1f%%  ", percent_of(row->weight, accesses->total.weight));
		return;
	}
	if (row->timed)
		fprintf(out, " %10" PRIu64 " %5.1f%% %6.1f %5u %5u %5u", row->latency,
			accesses_percent(accesses, row->measures, MEASURE_LATENCY),
			access_mean_latency(row), row->percentiles[0], row->percentiles[1],
			row->percentiles[2]);
	else
		fprintf(out, " %10s %6s %6s %5s %5s %5s", "-", "-", "-", "-", "-", "-");
	if (tlb_known(row->tlb))
		fprintf(out, " %7.1f%%  ", tlb_percent(row->tlb, TLB_MISS));
	else
		fprintf(out, " %8s  ", "-");
}

void access_write_levels(const struct view *view, const struct access_row *row)
{
	uint32_t written = 0;
	for (int i = 0; i < LEVELS_IN_TEXT; i++) {
		enum memory_level most = LEVELS;
		for (enum memory_level level = 0; level < LEVELS; level++)
			if (!(written >> level & 1) &&
			    level_percent(row, level) >
				    (most == LEVELS ? 0 : level_percent(row, most)))
				most = level;
		if (most == LEVELS)
			break;
		fprintf(view->out, "%s%s %.0f%%", i ? ", " : "  (", label_level(most),
			level_percent(row, most));
		written |= 1U << most;
	}
	fputs(written ? ")" : "", view->out);
}

static void write_name(const struct view *view, const struct accesses *accesses,
		       const struct access_row *row)
{
	struct labels *labels = accesses->query->labels;
	uint32_t id = row->key - 1;
	if (accesses->grouping == GROUP_LEVEL) {
		fputs(label_level(id), view->out);
		if (row->remote_weight)
			fprintf(view->out, "  (%.0f%% from another node)",
				percent_of(row->remote_weight, row->weight));
		return;
	}
	if (accesses->grouping == GROUP_CONTEXT) {
		autovec name_vec context = {0};
		tree_context(&accesses->contexts, id, &context);
		view_put_context(view, &context, CONTEXT_ROOM);
	} else if (accesses->grouping == GROUP_LINE) {
		const struct location *location = profile_location(labels->profile, id);
		autofree char *line = label_line(labels, location->file, location->line);
		autofree char *text = concat(line ? line : "(no line)", " in ",
					     label_plain(labels, location->function), NULL);
		view_put(view, text);
	} else {
		view_put(view, label_plain(labels, id));
	}
	if (!view_lacks_levels(accesses->query))
		access_write_levels(view, row);
}

static int nearer_first(const void *left, const void *right, void *unused)
{
	(void)unused;
	// An unknown level has the least key, and goes last.
	return compare_u64((*(struct access_row *const *)left)->key - 2,
			   (*(struct access_row *const *)right)->key - 2);
}

static void remark_on_tlb(string_vec *remarks, const char *title, const uint64_t tlb[TLB_RESULTS])
{
	static const char *const results[TLB_RESULTS] = {[TLB_L1] = "first level",
							 [TLB_L2] = "second level",
							 [TLB_HIT] = "either level",
							 [TLB_MISS] = "missed"};
	autostrings string_vec parts = {0};
	for (enum memory_tlb result = TLB_L1; result < TLB_RESULTS; result++)
		if (tlb[result])
			strings_add(&parts, "%.1f%% %s", tlb_percent(tlb, result), results[result]);
	autofree char *list = strings_join(&parts, ", ");
	if (parts.count)
		strings_add(remarks, "%s: %s.", title, list);
}

// The first says what was counted. Any others are about the hardware's figures.
static void list_remarks(const struct accesses *accesses, string_vec *remarks)
{
	const struct access_row *total = &accesses->total;
	bool apart = accesses->roles.stores_apart,
	     lacks_levels = view_lacks_levels(accesses->query);
	strings_add(
		remarks, "%" PRIu64 " %s", total->samples,
		equal(view_memory_source(accesses->query), "exact")
			? "loads and stores, each one counted. The tracer knows no levels or latencies."
		: lacks_levels
			? "timer samples at memory accesses. The timer knows their time, but no levels or latencies."
			: "sampled memory accesses");
	if (lacks_levels)
		return;
	strings_add(remarks, "Latency is in cycles, of the %s for which the hardware gives one.",
		    accesses->times_stores ? "stores" : "loads");
	if (total->timed_store_weight && !accesses->times_stores)
		strings_add(remarks, "Stores took a mean of %.1f cycles.",
			    mean_store_latency(total));
	remark_on_tlb(remarks, apart ? "TLB, of loads, as in the table" : "TLB", total->tlb);
	if (apart)
		remark_on_tlb(remarks, "TLB, of stores", total->store_tlb);
	if (total->locked || total->modified)
		strings_add(remarks,
			    "%" PRIu64 "%s were atomic; %" PRIu64
			    " found the line modified in a cache (see --sharing).",
			    total->locked, apart ? " loads" : "", total->modified);
}

static void write_text(const struct view *view, struct accesses *accesses,
		       const string_vec *remarks)
{
	static const char *const titles[] = {"level", "function", "line", "context"};
	bool by_timer = view_lacks_levels(accesses->query),
	     is_exact = equal(view_memory_source(accesses->query), "exact");
	if (!view->no_header) {
		fprintf(view->out, "%s\n", remarks->at[0]);
		view_write_notes(view);
		fprintf(view->out, "\n   loads  share   stores  share    %s  %s\n",
			is_exact   ? "both"
			: by_timer ? "time"
				   : "latency  share   mean   p50   p90   p99 TLB miss",
			titles[accesses->grouping]);
	}
	if (accesses->grouping == GROUP_LEVEL)
		vec_sort(&accesses->rows, nearer_first, NULL);
	size_t most = view_rows(view, accesses->rows.count, 1), shown = 0;
	for (size_t i = 0; i < most; i++) {
		if (!reaches(view, accesses, accesses->rows.at[i]))
			continue;
		write_figures(view, accesses, accesses->rows.at[i]);
		write_name(view, accesses, accesses->rows.at[i]);
		fputc('\n', view->out);
		shown++;
	}
	if (view->no_header)
		return;
	write_figures(view, accesses, &accesses->total);
	fputs("all\n", view->out);
	view_write_omitted(view, shown, accesses->rows.count);
	for (size_t i = 1; i < remarks->count; i++)
		fprintf(view->out, "%s%s\n", i == 1 ? "\n" : "", remarks->at[i]);
}

static void write_name_fields(struct table *table, const struct accesses *accesses,
			      const struct access_row *row)
{
	struct labels *labels = accesses->query->labels;
	uint32_t id = row->key - 1;
	if (accesses->grouping == GROUP_LEVEL)
		return table_text(table, "level", label_level(id));
	if (accesses->grouping == GROUP_CONTEXT) {
		autovec name_vec context = {0};
		tree_context(&accesses->contexts, id, &context);
		return table_texts(table, "context", context.at, context.count);
	}
	const struct location *location =
		accesses->grouping == GROUP_LINE ? profile_location(labels->profile, id) : NULL;
	uint32_t function = location ? location->function : id;
	table_text(table, "symbol", label_symbol(labels, function));
	table_text(table, "image",
		   label_image(labels, profile_function(labels->profile, function)->image));
	if (location) {
		table_text(table, "file",
			   location->file ? profile_string(labels->profile, location->file) : NULL);
		table_number(table, "line", location->line);
	}
}

void access_write_fields(struct table *table, const struct accesses *accesses,
			 const struct access_row *row)
{
	static const char *const tlb_fields[TLB_RESULTS] = {"tlb_unknown_percent", "tlb_l1_percent",
							    "tlb_l2_percent", "tlb_hit_percent",
							    "tlb_miss_percent"};
	table_number(table, "samples", row->samples);
	table_real(table, "percent",
		   accesses->grouping == GROUP_OBJECT
			   ? accesses_percent(accesses, row->measures, accesses->ranking)
			   : percent_of(row->weight, accesses->total.weight));
	table_number(table, "loads", row->loads);
	table_number(table, "stores", row->stores);
	table_real(table, "load_percent", accesses_percent(accesses, row->measures, MEASURE_LOADS));
	table_real(table, "store_percent",
		   accesses_percent(accesses, row->measures, MEASURE_STORES));
	table_number(table, "locked", row->locked);
	if (view_lacks_levels(accesses->query))
		return;
	table_number(table, "latency", row->latency);
	table_number(table, "timed", row->timed);
	table_optional_real(table, "mean", row->timed, access_mean_latency(row));
	for (size_t i = 0; i < PERCENTILES; i++) {
		autofree char *name = format_text("p%u", access_percentiles[i]);
		table_optional(table, name, row->timed, row->percentiles[i]);
	}
	table_real(table, "latency_percent",
		   accesses_percent(accesses, row->measures, MEASURE_LATENCY));
	table_real(table, "remote_percent", percent_of(row->remote_weight, row->weight));
	table_number(table, "hitm", row->modified);
	for (enum memory_tlb result = 0; result < TLB_RESULTS; result++)
		table_real(table, tlb_fields[result], percent_of(row->tlb[result], row->weight));
	table_optional_real(table, "store_mean", row->timed_store_weight, mean_store_latency(row));
	table_optional_real(table, "store_tlb_miss_percent", tlb_known(row->store_tlb),
			    tlb_percent(row->store_tlb, TLB_MISS));
	for (enum memory_level level = 0; accesses->grouping != GROUP_LEVEL && level < LEVELS;
	     level++) {
		autofree char *name = concat("percent:", label_level(level), NULL);
		if (accesses->total.levels[0][level] || accesses->total.levels[1][level])
			table_real(table, name, level_percent(row, level));
	}
	table_optional_real(table, "tlb_miss_of_known_percent", tlb_known(row->tlb),
			    tlb_percent(row->tlb, TLB_MISS));
}

// By row, with the total first: the weight of the latencies in each bin of reuse_bin.
typedef VEC(struct latency_bins { uint64_t weights[REUSE_BINS + 1]; }) latency_vec;

static void bin_latencies(const struct accesses *accesses, latency_vec *rows)
{
	vec_extend(rows, accesses->table.count);
	for (struct map_slot *slot = NULL; (slot = map_next(&accesses->latencies, slot));) {
		unsigned bin = reuse_bin((uint32_t)slot->key);
		rows->at[0].weights[bin] += slot->value;
		rows->at[slot->key >> 32].weights[bin] += slot->value;
	}
}

static void write_histogram(struct table *table, const struct accesses *accesses,
			    const latency_vec *rows, const struct access_row *row)
{
	if (!rows->count || !row->timed)
		return;
	const uint64_t *weights = rows->at[intern_find(&accesses->table, &row->key)].weights;
	unsigned count = REUSE_BINS + 1;
	while (count && !weights[count - 1])
		count--;
	table_open_list(table, "latency_percents");
	for (unsigned bin = 0; bin < count; bin++)
		table_real(table, NULL, percent_of(weights[bin], row->timed_weight));
	table_close(table);
}

void view_memory(const struct view *view, const struct query *query)
{
	cleanup(accesses_deinit) struct accesses accesses;
	accesses_sum(&accesses, query,
		     view->grouping == GROUP_LEVEL && view_lacks_levels(query) ? GROUP_FUNCTION
									       : view->grouping);
	autostrings string_vec remarks = {0};
	list_remarks(&accesses, &remarks);
	if (view->format == FORMAT_TEXT)
		return write_text(view, &accesses, &remarks);
	struct table table;
	view_begin_table(view, query, "memory", &table);
	table_strings(&table, "remarks", &remarks);
	table_text(&table, "source", view_memory_source(query));
	table_flag(&table, "stores_apart", accesses.roles.stores_apart);
	autovec latency_vec latencies = {0};
	if (table.json && accesses.grouping == GROUP_LEVEL)
		bin_latencies(&accesses, &latencies);
	table_open_object(&table, "total");
	access_write_fields(&table, &accesses, &accesses.total);
	write_histogram(&table, &accesses, &latencies, &accesses.total);
	table_close(&table);
	table_open_rows(&table, "rows");
	vec_each (row, &accesses.rows) {
		if (!reaches(view, &accesses, *row))
			continue;
		table_open_object(&table, NULL);
		write_name_fields(&table, &accesses, *row);
		access_write_fields(&table, &accesses, *row);
		write_histogram(&table, &accesses, &latencies, *row);
		table_close(&table);
	}
	table_end_rows(&table, accesses.rows.count);
}
