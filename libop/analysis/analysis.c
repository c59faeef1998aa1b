// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/analysis.h"

#include "libop/analysis/redundancy.h"
#include "libop/analysis/stores.h"
#include "libop/profile/reader.h"
#include "libop/trace/drmemtrace.h"

struct analysis {
	const struct analysis_options *options;
	oplens_metric accesses[2]; // loads, and stores
	struct waste_shapes waste;
	struct reuse_totals reuse;
	struct census_totals census;
};

unsigned analysis_wants(const struct analysis_options *options)
{
	unsigned kinds = options->waste.kinds;
	return (options->memory || kinds ? OPLENS_ADDRESSES | OPLENS_OBJECTS : 0) |
	       (options->reuse || options->save_directory ? OPLENS_ADDRESSES : 0) |
	       (kinds & WASTE_LOADS ? OPLENS_LOADED_VALUES : 0) |
	       (kinds & WASTE_SILENT_STORES ? OPLENS_STORED_VALUES : 0);
}

static struct error *check_fact(const struct reader *reader, const char *key, const char *value,
				const char *prefix)
{
	const char *earlier = profile_fact(&reader->profile, key);
	return !earlier || equal(earlier, value)
		       ? NULL
		       : error_new(
				 "the session was recorded with %s%s, and results of %s%s cannot be added to that; use the same options, or leave --append out",
				 prefix, earlier, prefix, value);
}

struct error *analysis_check_session(const struct session *session,
				     const struct analysis_options *options, bool sampled)
{
	if (!session || session->pending || (!options->waste.kinds && !options->reuse))
		return NULL;
	cleanup(reader_deinit) struct reader reader;
	reader_init(&reader, ALL_TIME);
	TRY(reader_add_session(&reader, session->path));
	autofree char *method = waste_method(&options->waste, sampled);
	if (options->waste.kinds)
		TRY(check_fact(&reader, FACT_WASTE_METHOD, method, ""));
	for (enum cache cache = 0; options->reuse && cache < CACHES; cache++) {
		autofree char *key = concat(cache_names[cache], "-capacity", NULL),
			      *prefix = concat("--reuse=", cache_names[cache], "=", NULL),
			      *capacity =
				      format_text("%u", options->reuse_options.capacities[cache]);
		TRY(check_fact(&reader, key, capacity, prefix));
	}
	return NULL;
}

static void declare_accesses(struct analysis *analysis, struct oplens_trace *trace)
{
	trace_fact(trace, FACT_MEMORY_SOURCE, "exact");
	for (int is_store = 0; is_store < 2; is_store++) {
		oplens_metric kind = trace_metric(trace, 0, is_store ? "stored" : "loaded", "",
						  METRIC_UNSAMPLED | METRIC_HIDDEN);
		analysis->accesses[is_store] = trace_metric(trace, kind, METRIC_ACCESSES,
							    "Loads and stores", METRIC_AUXILIARY);
		map_put(&trace->shape_traits, analysis->accesses[is_store],
			(union memory_traits){.load = !is_store, .store = is_store}.bits);
	}
}

static void count_accesses(const struct analysis *analysis, struct oplens_stream *stream)
{
	size_t count;
	const struct oplens_touch *touches = oplens_touches(stream, &count);
	for (const struct oplens_touch *touch = touches; touch < touches + count; touch++)
		tally_count(
			&stream->tally,
			(struct tally_key){analysis->accesses[touch->access->type == OPLENS_STORE],
					   touch->context, 0,
					   data_map_find(&stream->data, touch->address)},
			1);
}

// The analyses of a stream that hold counts back.
struct holders {
	struct redundancy *redundancy;
	struct reuse *reuse;
};

static void list_unsettled(void *analyses, struct unsettled *list)
{
	const struct holders *holders = analyses;
	if (holders->redundancy)
		redundancy_list_unsettled(holders->redundancy, &list->items);
	if (holders->reuse)
		reuse_list_unsettled(holders->reuse, &list->figures);
}

static void read_stream(struct oplens_stream *stream, void *argument)
{
	struct analysis *analysis = argument;
	const struct analysis_options *options = analysis->options;
	struct redundancy *redundancy =
		options->waste.kinds & WASTE_LOADS
			? redundancy_create(stream, &options->waste, &analysis->waste)
			: NULL;
	struct stores *stores = options->waste.kinds & ~WASTE_LOADS
					? stores_create(stream, &options->waste, &analysis->waste)
					: NULL;
	struct reuse *reuse = options->reuse ? reuse_create(stream, &analysis->reuse) : NULL;
	struct census *census = options->census ? census_create(stream, &analysis->census) : NULL;
	struct saver *saver =
		options->save_directory ? saver_create(stream, options->save_directory) : NULL;
	stream->analyses = &(struct holders){redundancy, reuse};
	stream->list_unsettled = list_unsettled;
	for (const struct oplens_step *step; (step = oplens_next_step(stream));) {
		if (options->memory)
			count_accesses(analysis, stream);
		if (redundancy)
			redundancy_take(redundancy, step);
		if (stores)
			stores_take(stores, step);
		if (reuse)
			reuse_take(reuse, step);
		if (census)
			census_take(census, step);
		if (saver)
			saver_take(saver, step);
	}
	stream->list_unsettled = NULL;
	stream->analyses = NULL;
	redundancy_destroy(redundancy);
	stores_destroy(stores);
	reuse_destroy(reuse);
	census_destroy(census);
	saver_destroy(saver);
}

struct error *analysis_run(struct oplens_trace *trace, const struct analysis_options *options)
{
	struct analysis analysis = {.options = options};
	TRY(analysis_check_session(trace->session, options, false));
	if (options->context_limit)
		trace->context_limit = options->context_limit;
	if (options->save_directory)
		TRY(saver_prepare(options->save_directory));
	if (options->memory)
		declare_accesses(&analysis, trace);
	if (options->waste.kinds)
		waste_declare(&trace->sink, &options->waste, false, &analysis.waste);
	if (options->reuse)
		reuse_totals_init(&analysis.reuse, trace, &options->reuse_options);
	if (options->census)
		census_totals_init(&analysis.census, trace);
	struct error *error = trace_read(trace, read_stream, &analysis);
	if (!error && options->census)
		census_totals_write(&analysis.census);
	reuse_totals_deinit(&analysis.reuse);
	census_totals_deinit(&analysis.census);
	return error ? error : trace_commit(trace);
}
