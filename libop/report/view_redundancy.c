// SPDX-License-Identifier: GPL-2.0-or-later
/* Wasted loads and stores: how much there is, and the pairs of contexts that are worth fixing. */
#include <inttypes.h>

#include "libop/base/sort.h"
#include "libop/base/text.h"
#include "libop/report/confidence.h"
#include "libop/report/pairs.h"

enum {
	LINES_EACH = 5,
	MOST_PAIRS = 1000,
	OBJECTS_IN_TEXT = 5,
	FRAME_SLOT = 1 << 8,
	VERDICT = 1 << 9,
	SECTIONS = 3,
	BUSY_SAMPLES = 30 // of the timer, among which some accesses should have been picked
};

enum sum { LOADED, REDUNDANT, APPROXIMATE, SPATIAL, STORED, SILENT, NEARLY_SILENT, DEAD, SUMS };

static const struct {
	const char *metric, *field, *kind, *words;
	enum sum whole;
	int section; // of the text; -1 if it has no pairs there
} sums[SUMS] = {
	{METRIC_LOADED, "loaded_bytes", NULL, NULL, LOADED, -1},
	{METRIC_REDUNDANT, "redundant_bytes", "redundant", "redundant", LOADED, 0},
	{METRIC_APPROXIMATE, "approximate_bytes", "approximate", "approximately redundant", LOADED,
	 0},
	{METRIC_SPATIAL, "spatial_bytes", "spatial", "spatially redundant", LOADED, -1},
	{METRIC_STORED, "stored_bytes", NULL, NULL, STORED, -1},
	{METRIC_SILENT, "silent_bytes", "silent", "silent", STORED, 1},
	{METRIC_NEARLY_SILENT, "approximately_silent_bytes", "approximately-silent",
	 "approximately silent", STORED, 1},
	{METRIC_DEAD, "dead_bytes", "dead", "dead", STORED, 2},
};

static const char *const section_titles[SECTIONS] = {
	"Redundant loads, as shares of the bytes loaded",
	"Silent stores, as shares of the bytes stored",
	"Dead stores, as shares of the bytes stored"};

#define FRAME_SLOTS "in frame slots: saved and spilled registers, and unoptimised locals"
#define LEAST_SHARE 0.05 // percent

struct object_row {
	uint64_t sort_key, data_object;
	uint64_t bytes[SUMS];
	const struct pair *top_spatial;
};

struct waste {
	const struct view *view;
	const struct query *query;
	VEC(uint16_t) marks; // by shape: a bit for each sum, FRAME_SLOT, and from VERDICT on one
			     // for each section
	bool available[SUMS];
	uint64_t totals[SUMS], in_frame_slots[SUMS];
	struct pairs pairs;
	struct map at_end[2]; // the bytes loaded, and stored, at the end of a pair
	VEC(struct object_row) objects;
	string_vec remarks;
	// Of a sampled run.
	const char *source;
	struct observations verdicts[SECTIONS];
	struct map time_at_end;
	uint64_t time, time_samples;
};

static void mark_shapes(struct waste *waste)
{
	const struct profile *profile = waste->query->profile;
	vec_extend(&waste->marks, profile_count(profile, TABLE_SHAPE));
	for (uint32_t id = 1; id < waste->marks.count; id++) {
		const struct shape *shape = profile_shape(profile, id);
		const char *name =
			profile_string(profile, profile_metric(profile, shape->metric)->name);
		uint16_t marks = equal(name, METRIC_FRAME_SLOT) ? FRAME_SLOT : 0;
		for (enum sum sum = 0; sum < SUMS; sum++) {
			marks |= equal(name, sums[sum].metric) << sum;
			waste->available[sum] |= marks >> sum & 1;
		}
		for (int section = 0; section < SECTIONS; section++)
			marks |= equal(name, verdict_names[section]) ? VERDICT << section : 0;
		waste->marks.at[id] = marks | waste->marks.at[shape->rest];
	}
}

static uint64_t end_key(struct pair_end end)
{
	return map_key(end.context, end.place);
}

static void take_entry(void *context, const struct entry *entry)
{
	struct waste *waste = context;
	unsigned marks = waste->marks.at[entry->shape];
	if (marks >= VERDICT)
		return observations_add(&waste->verdicts[__builtin_ctz(marks / VERDICT)],
					entry->weight);
	uint32_t data_object = entry->object ? data_object_of(waste->query->data_objects, entry)
					     : DATA_OBJECT_UNKNOWN;
	vec_extend(&waste->objects, data_object + 1);
	for (enum sum sum = 0; sum < SUMS; sum++) {
		if (!(marks >> sum & 1) || !entry->weight)
			continue;
		waste->totals[sum] += entry->weight;
		waste->in_frame_slots[sum] += marks & FRAME_SLOT ? entry->weight : 0;
		waste->objects.at[data_object].bytes[sum] += entry->weight;
		if (sums[sum].kind)
			pairs_add(&waste->pairs, sum | (marks & FRAME_SLOT), entry);
		else
			map_add(&waste->at_end[sum == STORED],
				end_key(pairs_end(&waste->pairs, entry->node)), entry->weight);
	}
}

static void take_time(void *context, const struct entry *entry)
{
	struct waste *waste = context;
	if (entry->weight)
		map_add(&waste->time_at_end, end_key(pairs_end(&waste->pairs, entry->node)),
			entry->weight);
}

static enum sum sum_of(const struct pair *pair)
{
	return pair->key.kind & ~FRAME_SLOT;
}

static void rank_objects(struct waste *waste)
{
	vec_each (item, &waste->pairs.ranked) {
		struct object_row *row = &waste->objects.at[item->pair->data_object];
		if (sum_of(item->pair) == SPATIAL && !row->top_spatial)
			row->top_spatial = item->pair;
	}
	vec_each (row, &waste->objects) {
		row->data_object = row - waste->objects.at;
		row->sort_key = UINT64_MAX;
		for (enum sum sum = 0; sum < SUMS; sum++)
			row->sort_key -= sums[sum].kind ? row->bytes[sum] : 0;
	}
	vec_sort_by_key(&waste->objects);
}

static double share_of(const struct waste *waste, enum sum sum, uint64_t bytes)
{
	return MIN(100, percent_of(bytes, waste->totals[sums[sum].whole]));
}

static double effective_count(const struct waste *waste, enum sum sum)
{
	return observations_effective(&waste->verdicts[MAX(sums[sum].section, 0)],
				      (double)waste->totals[sums[sum].whole]);
}

static struct interval interval_of(const struct waste *waste, enum sum sum, uint64_t bytes)
{
	return interval_around(share_of(waste, sum, bytes), effective_count(waste, sum));
}

static struct pair_end wasted_end(const struct pair *pair)
{
	return sum_of(pair) == DEAD ? pair->key.earlier : pair->key.later;
}

// Of what the wasted instruction or line loads or stores.
static double local_share(const struct waste *waste, const struct pair *pair)
{
	uint64_t all = map_get(&waste->at_end[sums[sum_of(pair)].whole == STORED],
			       end_key(wasted_end(pair)));
	return percent_of(pair->amount.weight, MAX(all, pair->amount.weight));
}

// The time at the wasted access, by the timer, times the share of its bytes that are this pair's.
static double time_share(const struct waste *waste, const struct pair *pair)
{
	return percent_of(map_get(&waste->time_at_end, end_key(wasted_end(pair))), waste->time) *
	       local_share(waste, pair) / 100;
}

static void rank_by_time(struct waste *waste)
{
	vec_each (item, &waste->pairs.ranked)
		item->sort_key = ~percent_key(time_share(waste, item->pair));
	vec_sort_by_key(&waste->pairs.ranked);
}

static char *describe_observations(const struct waste *waste, enum sum sum)
{
	uint64_t count = waste->verdicts[sums[sum].section].count;
	double effective = effective_count(waste, sum);
	autofree char *uneven =
		effective < 0.9 * (double)count
			? format_text(
				  "; as their weights vary, they are only as precise as a sample of %.0f",
				  effective)
			: NULL;
	return format_text(", from %" PRIu64 " observation%s%s", count, count == 1 ? "" : "s",
			   uneven ? uneven : "");
}

static void remark_on_estimates(struct waste *waste, enum sum whole)
{
	if (!waste->totals[whole] && waste->time_samples >= BUSY_SAMPLES)
		return strings_add(
			&waste->remarks,
			"No %s was observed in %.1f s of CPU time: the code makes next to none, or it could not be watched. Use --exact.",
			whole == LOADED ? "load" : "store", (double)waste->time / 1e9);
	for (enum sum sum = whole + 1; sum < SUMS && sums[sum].whole == whole; sum++) {
		if (!waste->available[sum])
			continue;
		// The sums of one section rest on the same observations.
		bool is_first = sums[sum].section != sums[sum - 1].section;
		autofree char *basis = is_first ? describe_observations(waste, sum) : NULL;
		struct interval interval = interval_of(waste, sum, waste->totals[sum]);
		strings_add(&waste->remarks, "%.1f%% (%.1f to %.1f) of bytes %s are %s%s.",
			    share_of(waste, sum, waste->totals[sum]), interval.low, interval.high,
			    whole == LOADED ? "loaded" : "stored", sums[sum].words,
			    basis ? basis : "");
		if (is_first && effective_count(waste, sum) < ENOUGH_OBSERVATIONS)
			strings_add(
				&waste->remarks,
				"That is too few to conclude; run for longer, raise the rate with -F, or use --exact.");
	}
}

static void remark_on_totals(struct waste *waste, enum sum whole)
{
	if (!waste->available[whole])
		return;
	if (waste->source)
		return remark_on_estimates(waste, whole);
	autostrings string_vec parts = {0};
	for (enum sum sum = whole + 1; sum < SUMS && sums[sum].whole == whole; sum++)
		if (waste->available[sum])
			strings_add(&parts, "%.1f%% %s", share_of(waste, sum, waste->totals[sum]),
				    sums[sum].words);
	autofree char *size = text_from_size(waste->totals[whole]),
		      *list = strings_join(&parts, ", ");
	strings_add(&waste->remarks, "%s %s: %s.", whole == LOADED ? "Loaded" : "Stored", size,
		    list);
}

static void list_remarks(struct waste *waste)
{
	const char *bursts = profile_fact(waste->query->profile, FACT_BURSTS),
		   *tolerance = profile_fact(waste->query->profile, FACT_TOLERANCE);
	vec_push(
		&waste->remarks,
		concat(bursts		? "Estimated from bursts of "
		       : !waste->source ? "Every access counted"
		       : equal(waste->source, "timer")
			       ? "Estimated by watchpoints on a timer, so code that stalls counts for more than its share"
			       : "Estimated by watchpoints on a count of instructions",
		       bursts ? bursts : "", "; floating point agrees within ", tolerance, "%.",
		       NULL));
	remark_on_totals(waste, LOADED);
	remark_on_totals(waste, STORED);
	if (waste->source && waste->available[DEAD])
		strings_add(
			&waste->remarks,
			"Watchpoints miss reads by other threads and most system calls; check data that seems dead with --exact.");
}

// The share of a section's whole that is wasted in frame slots.
static double frame_slot_share(const struct waste *waste, int section)
{
	double share = 0;
	for (enum sum sum = 0; sum < SUMS; sum++)
		if (sums[sum].section == section)
			share += share_of(waste, sum, waste->in_frame_slots[sum]);
	return share;
}

static void put_data_object(const struct waste *waste, uint32_t data_object)
{
	struct data_objects *objects = waste->query->data_objects;
	const char *kind = data_object_kind(objects, data_object);
	if (data_object > DATA_OBJECT_UNRESOLVED && !equal(kind, "stack"))
		fprintf(waste->view->out, "%s%s ", kind, equal(kind, "heap") ? " from" : "");
	view_put(waste->view, data_object_name(objects, data_object));
}

static void write_pair(const struct waste *waste, const struct pair *pair)
{
	const struct view *view = waste->view;
	enum sum sum = sum_of(pair);
	fprintf(view->out, "%6.1f%%  %s ", share_of(waste, sum, pair->amount.weight),
		sums[sum].words);
	struct interval interval = interval_of(waste, sum, pair->amount.weight);
	if (waste->source)
		fprintf(view->out,
			"(%.1f to %.1f, by %" PRIu64 " observation%s), in about %.1f%% of the time",
			interval.low, interval.high, pair->amount.samples,
			pair->amount.samples == 1 ? "" : "s", time_share(waste, pair));
	else
		fprintf(view->out, "(%.0f%% of what is %s there)", local_share(waste, pair),
			sums[sum].whole == LOADED ? "loaded" : "stored");
	if (pair->scope) {
		autofree char *loop = frame_place(waste->query, pair->scope);
		fputs(", in each round of the loop at ", view->out);
		view_put(view, loop);
	}
	fputc('\n', view->out);
	pairs_write_ends(&waste->pairs, pair, sum == DEAD ? "dead" : "earlier",
			 sum == DEAD ? "killer" : "later",
			 sums[sum].whole == LOADED ? "none: the first load of zeros"
						   : "none: the memory came with that value");
	if (!pair->data_object)
		return;
	fprintf(view->out, "%9sdata     ", "");
	put_data_object(waste, pair->data_object);
	fputs(pair->data_object_weight * 10 < pair->amount.weight * 9 ? ", among others" : "",
	      view->out);
	fputc('\n', view->out);
}

static void write_section(const struct waste *waste, int section, size_t sections)
{
	const struct view *view = waste->view;
	double in_frame_slots = frame_slot_share(waste, section);
	if (!view->no_header)
		fprintf(view->out, "\n%s:\n", section_titles[section]);
	size_t shown = 0, count = 0,
	       most = view_rows(view, waste->pairs.ranked.count, LINES_EACH * MIN(sections, 2));
	vec_each (item, &waste->pairs.ranked) {
		const struct pair *pair = item->pair;
		if (sums[sum_of(pair)].section != section ||
		    ((pair->key.kind & FRAME_SLOT) && !view->threshold_given))
			continue;
		count++;
		double least = view->threshold_given || !shown || view->by_time ? view->threshold
										: LEAST_SHARE;
		if (shown < most && share_of(waste, sum_of(pair), pair->amount.weight) >= least) {
			write_pair(waste, pair);
			shown++;
		}
	}
	if (!view->threshold_given && in_frame_slots >= LEAST_SHARE)
		fprintf(view->out, "%6.1f%%  " FRAME_SLOTS "\n", in_frame_slots);
	view_write_omitted(view, shown, count);
}

static void write_objects(const struct waste *waste)
{
	const struct view *view = waste->view;
	static const char *const titles[SUMS] = {"loaded", "redundant", "approx.", "spatial",
						 "stored", "silent",	"approx.", "dead"};
	if (!view->no_header) {
		fputs("\nBy data object, as shares of all bytes loaded or stored:\n", view->out);
		for (enum sum sum = 0; sum < SUMS; sum++)
			if (waste->available[sum])
				fprintf(view->out, "%10s", titles[sum]);
		fputc('\n', view->out);
	}
	size_t shown = 0;
	vec_each (row, &waste->objects) {
		double wasted =
			percent_of(~row->sort_key, waste->totals[LOADED] + waste->totals[STORED]);
		if (!~row->sort_key || wasted < view->threshold ||
		    (!view->threshold_given && shown++ == OBJECTS_IN_TEXT))
			break;
		for (enum sum sum = 0; sum < SUMS; sum++)
			if (waste->available[sum])
				fprintf(view->out, "%9.1f%%",
					share_of(waste, sum, row->bytes[sum]));
		fputs("  ", view->out);
		put_data_object(waste, row->data_object);
		fputc('\n', view->out);
	}
}

static void write_text(const struct waste *waste)
{
	const struct view *view = waste->view;
	if (!view->no_header) {
		view_write_remarks(view, &waste->remarks);
		view_write_notes(view);
	}
	const bool has[] = {waste->available[REDUNDANT], waste->available[SILENT],
			    waste->available[DEAD]};
	for (int section = 0; section < 3; section++)
		if (has[section])
			write_section(waste, section, has[0] + has[1] + has[2]);
	write_objects(waste);
}

static void table_interval(const struct waste *waste, struct table *table, enum sum sum,
			   uint64_t bytes, uint64_t observations)
{
	struct interval interval = interval_of(waste, sum, bytes);
	table_number(table, "observations", observations);
	table_real(table, "low_percent", interval.low);
	table_real(table, "high_percent", interval.high);
}

static void table_estimates(const struct waste *waste, struct table *table)
{
	table_open_object(table, "estimates");
	for (enum sum sum = 0; table->json && sum < SUMS; sum++) {
		if (!waste->available[sum] || sums[sum].section < 0)
			continue;
		table_open_object(table, sums[sum].kind);
		table_real(table, "percent", share_of(waste, sum, waste->totals[sum]));
		table_interval(waste, table, sum, waste->totals[sum],
			       waste->verdicts[sums[sum].section].count);
		table_real(table, "effective_observations", effective_count(waste, sum));
		table_flag(table, "enough", effective_count(waste, sum) >= ENOUGH_OBSERVATIONS);
		table_close(table);
	}
	table_close(table);
}

static void table_pair(const struct waste *waste, struct table *table, const char *name,
		       const struct pair *pair)
{
	struct data_objects *objects = waste->query->data_objects;
	autofree char *loop = pair->scope ? frame_place(waste->query, pair->scope) : NULL;
	table_open_object(table, name);
	table_text(table, "kind", sums[sum_of(pair)].kind);
	table_number(table, "bytes", pair->amount.weight);
	table_real(table, "percent", share_of(waste, sum_of(pair), pair->amount.weight));
	table_real(table, "local_percent", local_share(waste, pair));
	if (waste->source) {
		table_interval(waste, table, sum_of(pair), pair->amount.weight,
			       pair->amount.samples);
		table_real(table, "time_percent", time_share(waste, pair));
	}
	pairs_table_end(&waste->pairs, table, "earlier", pair->key.earlier, pair->earlier_frame);
	pairs_table_end(&waste->pairs, table, "later", pair->key.later, pair->later_frame);
	table_text(table, "object",
		   pair->data_object ? data_object_name(objects, pair->data_object) : NULL);
	table_text(table, "object_kind",
		   pair->data_object ? data_object_kind(objects, pair->data_object) : NULL);
	table_text(table, "loop", loop);
	table_flag(table, "frame_slot", pair->key.kind & FRAME_SLOT);
	table_close(table);
}

static void table_sums(const struct waste *waste, struct table *table, const uint64_t bytes[SUMS])
{
	for (enum sum sum = 0; sum < SUMS; sum++)
		table_optional(table, sums[sum].field, waste->available[sum], bytes[sum]);
	table_open_object(table, "percents");
	for (enum sum sum = 0; sum < SUMS; sum++)
		if (waste->available[sum])
			table_real(table,
				   sums[sum].kind
					   ?: sum == LOADED ? "loaded"
							    : "stored",
				   share_of(waste, sum, bytes[sum]));
	table_close(table);
}

static void write_table(struct waste *waste)
{
	const struct view *view = waste->view;
	struct table table;
	view_begin_table(view, waste->query, "redundancy", &table);
	// The text has these among the rows of their sections.
	for (int section = 0; section < SECTIONS; section++)
		if (frame_slot_share(waste, section) >= LEAST_SHARE)
			strings_add(&waste->remarks, "%s: %.1f%% " FRAME_SLOTS ".",
				    section_titles[section], frame_slot_share(waste, section));
	table_strings(&table, "remarks", &waste->remarks);
	table_text(&table, "source", waste->source ? waste->source : "exact");
	if (waste->source && table.json)
		table_estimates(waste, &table);
	table_text(&table, "bursts", profile_fact(waste->query->profile, FACT_BURSTS));
	table_sums(waste, &table, waste->totals);
	size_t shown = 0, most = view->threshold_given ? SIZE_MAX : MOST_PAIRS, omitted = 0;
	table_open_rows(&table, "rows");
	vec_each (item, &waste->pairs.ranked) {
		enum sum sum = sum_of(item->pair);
		if (sum != SPATIAL &&
		    share_of(waste, sum, item->pair->amount.weight) >= view->threshold &&
		    shown++ < most)
			table_pair(waste, &table, NULL, item->pair);
		else
			omitted += sum != SPATIAL;
	}
	table_close(&table);
	table_number(&table, "omitted_rows", omitted);
	table_open_list(&table, "objects");
	for (size_t i = 0; table.json && i < MIN(waste->objects.count, most); i++) {
		const struct object_row *row = &waste->objects.at[i];
		if (!row->bytes[LOADED] && !row->bytes[STORED])
			continue;
		table_open_object(&table, NULL);
		table_text(&table, "kind",
			   data_object_kind(waste->query->data_objects, row->data_object));
		table_text(&table, "object",
			   data_object_name(waste->query->data_objects, row->data_object));
		table_sums(waste, &table, row->bytes);
		if (row->top_spatial)
			table_pair(waste, &table, "top_spatial_pair", row->top_spatial);
		table_close(&table);
	}
	table_end(&table);
}

void view_redundancy(const struct view *view, const struct query *query)
{
	struct waste waste = {.view = view, .query = query};
	pairs_init(&waste.pairs, view, query);
	mark_shapes(&waste);
	query_visit_series(query, METRIC_WASTE, take_entry, &waste);
	pairs_rank(&waste.pairs);
	waste.source = profile_fact(query->profile, FACT_WASTE_SOURCE);
	const struct series *clock = query_find(query, "cpu-clock");
	if (waste.source && clock && view_lacks_levels(query)) {
		waste.time = clock->total.weight;
		waste.time_samples = clock->total.samples;
		query_visit_series(query, METRIC_ACCESSES, take_time, &waste);
	}
	if (view->by_time)
		rank_by_time(&waste);
	rank_objects(&waste);
	list_remarks(&waste);
	if (view->format == FORMAT_TEXT)
		write_text(&waste);
	else
		write_table(&waste);
	strings_free(&waste.remarks);
	pairs_deinit(&waste.pairs);
	vec_free(&waste.marks);
	vec_free(&waste.objects);
	map_free(&waste.at_end[0]);
	map_free(&waste.at_end[1]);
	map_free(&waste.time_at_end);
}
