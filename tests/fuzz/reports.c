// SPDX-License-Identifier: GPL-2.0-or-later
/* What opreport reads: a session, and a profile specification. */
#include "libop/base/units.h"
#include "libop/export/export.h"
#include "libop/profile/compact.h"
#include "libop/report/catalog.h"
#include "tests/fuzz/fuzz.h"
#include "utils/columns.h"

static const struct exporter *const exporters[] = {
	&export_folded,	   &export_xml,	       &export_html, &export_pprof,
	&export_callgrind, &export_speedscope, &export_dot,  &export_hpcrun};

// Each is taken modulo the number of its choices.
struct choices {
	uint8_t view; // the catalog's, then the exporters, then compaction
	uint8_t format, axis, grouping, order, style, flags, more_flags;
};

enum { COMPACTION = VIEW_KINDS + ARRAY_SIZE(exporters) };

static struct view view_of(struct choices choices)
{
	static const struct original_paths paths;
	return (struct view){
		.paths = &paths,
		.format = choices.view < VIEW_KINDS ? choices.format % FORMATS : FORMAT_TEXT,
		.grouping = choices.grouping %
			    (choices.view == VIEW_MEMORY ? GROUP_INSTRUCTION : GROUP_OBJECT),
		.order = {{choices.order % SORT_KEYS}, 1, choices.order >> 7},
		.lines = 50,
		.width = choices.more_flags & 1 ? 60 : 0,
		.threshold = choices.more_flags & 2 ? 5 : 0,
		.threshold_given = choices.more_flags & 6,
		.details = choices.flags & 1 && choices.view == VIEW_SYMBOLS,
		.debug_info = choices.flags & 2 && choices.view != VIEW_IMAGES,
		.show_address = choices.flags & 4 && choices.view != VIEW_IMAGES,
		.accumulated = choices.flags & 8 && choices.view != VIEW_IMAGES,
		.global_percent = choices.flags & 16,
		.no_header = choices.flags & 32,
		.by_time = choices.flags & 64 && choices.view == VIEW_REDUNDANCY,
	};
}

// One side of a report.
struct side {
	struct reader reader;
	struct labels labels;
	struct query query;
};

static void side_deinit(struct side *side)
{
	query_deinit(&side->query);
	labels_deinit(&side->labels);
	reader_deinit(&side->reader);
}

static const struct exporter *exporter_of(struct choices choices)
{
	return choices.view < VIEW_KINDS ? NULL : exporters[choices.view - VIEW_KINDS];
}

static enum view_kind kind_of(struct choices choices)
{
	const struct exporter *exporter = exporter_of(choices);
	return !exporter		? choices.view
	       : !exporter->has_columns ? VIEW_TREE
	       : choices.format % 2	? VIEW_CALLGRAPH
					: VIEW_SYMBOLS;
}

// False where opreport would show nothing.
static bool side_read(struct side *side, const char *path, const struct selection *selection,
		      struct choices choices)
{
	side->labels = (struct labels){.profile = &side->reader.profile,
				       .style = choices.style % 3,
				       .long_filenames = choices.flags & 128};
	reader_init(&side->reader, selection->times);
	if (!fuzz_accepts(reader_add_session(&side->reader, path)))
		return false;
	profile_index(&side->reader.profile);
	const struct exporter *exporter = exporter_of(choices);
	enum view_kind kind = kind_of(choices);
	bool has_columns = view_catalog[kind].oprofile_layout;
	struct query_options how =
		exporter && !has_columns ? exporter->query : view_catalog[kind].query;
	how.axis =
		choices.axis % (exporter && has_columns ? AXIS_OBJECT : AXIS_HOST + 1) ?: how.axis;
	how.merge_unit_masks = choices.more_flags & 8;
	how.merge_applications = choices.more_flags & 16;
	how.merge_kernel = choices.more_flags & 32 && kind != VIEW_CALLGRAPH;
	struct query *query = &side->query;
	return fuzz_accepts(query_run(query, &side->reader, &side->labels, selection, how)) &&
	       (!has_columns || exporter || fuzz_accepts(columns_check(query))) &&
	       view_applies(kind, query) &&
	       (query->any || kind == VIEW_SUMMARY || kind == VIEW_REDUNDANCY);
}

static void report(const struct session *session, const struct selection *selection,
		   struct choices choices)
{
	autofree char *path = format_text("/proc/self/fd/%d", session->directory);
	cleanup(side_deinit) struct side side = {0}, baseline = {0};
	if (!side_read(&side, path, selection, choices))
		return;
	const struct exporter *exporter = exporter_of(choices);
	const struct view_entry *entry = &view_catalog[kind_of(choices)];
	autofclose FILE *out = fopen("/dev/null", "we");
	struct view view = view_of(choices);
	view.out = out;
	view.path = "exported";
	view.callgraph = exporter && kind_of(choices) == VIEW_CALLGRAPH;
	bool compares = exporter ? exporter->compares : entry->compare && !view.details;
	if (choices.more_flags & 64 && compares && !side.query.options.axis &&
	    side_read(&baseline, path, selection, choices))
		view.baseline = &baseline.query;
	view_notes(&side.query, &view.notes);
	if (exporter)
		fuzz_accepts(exporter->write(&view, &side.query));
	else
		(view.baseline ? entry->compare : entry->write)(&view, &side.query);
	fuzz_remove(view.path);
	strings_free(&view.notes);
}

static struct choices take_choices(struct cursor *input, unsigned views)
{
	struct choices choices;
	memcpy(&choices, &(uint64_t){cursor_u64(input)}, sizeof(choices));
	choices.view %= views;
	return choices;
}

static struct part_writer *begin_part(const struct session *session, unsigned number)
{
	autofree char *name = format_text("%u" PART_SUFFIX, number);
	struct part_writer *part;
	REQUIRE(fuzz_accepts(part_create(session->directory, ".", name, &FUZZ_OWNER, -9, &part)));
	return part;
}

/*
 * Input: the choices, and chunks without compression or checksums: a byte for the kind, 4 for the
 * size, and the contents. A new part begins after each end.
 */
void fuzz_session(struct cursor input)
{
	struct choices choices = take_choices(&input, COMPACTION + 1);
	struct session *session = fuzz_open_session();
	for (unsigned number = 0; cursor_left(&input) && number < 4; number++) {
		struct part_writer *part = begin_part(session, number);
		for (uint8_t kind = 0; cursor_left(&input) && kind != CHUNK_END;) {
			kind = cursor_uint(&input, 1);
			size_t size = cursor_u32(&input);
			size = MIN(size, cursor_left(&input));
			byte_vec contents = {(uint8_t *)cursor_take(&input, size, 1), size, size};
			REQUIRE(fuzz_accepts(part_write_chunk(part, kind, ALL_TIME, &contents)));
		}
		part_destroy(part);
	}
	cleanup(selection_deinit) struct selection selection;
	selection_init(&selection);
	if (choices.view == COMPACTION)
		fuzz_accepts(part_compact(session->directory, "0" PART_SUFFIX, &FUZZ_OWNER, 1000));
	else
		report(session, &selection, choices);
	session_close(session);
}

// One synthetic sample, with a label of each kind that can be selected.
static void write_sample(const struct session *session, uint64_t time_us)
{
	cleanup(profile_deinit) struct profile profile;
	profile_init(&profile);
	uint32_t name = strtab_add(&profile.strings, "synthetic"),
		 path = strtab_add(&profile.strings, "/a/synthetic");
	profile_add(&profile, TABLE_IMAGE, &(struct image_row){.path = path, .kind = IMAGE_FILE});
	profile_add(&profile, TABLE_FRAME, &(struct frame){.address = 1, .image = 1});
	profile_add(&profile, TABLE_NODE, &(struct node){.frame = 1});
	profile_add(&profile, TABLE_TASK, &(struct task){1, 2, name, name, path, .application = 1});
	profile_add(&profile, TABLE_METRIC,
		    &(struct metric){.count = 1, .name = name, .flags = METRIC_PRIMARY});
	profile_add(&profile, TABLE_SHAPE, &(struct shape){.metric = 1});
	profile_add(&profile, TABLE_OBJECT, &(struct object){.kind = OBJECT_FILE, .name = path});
	autovec entry_vec entries = {0};
	vec_push(&entries, {time_us, 1, 1, 1, 1, 1, 1, .access.load = true, .object = 1});
	struct part_writer *part = begin_part(session, 0);
	REQUIRE(fuzz_accepts(
		part_write_tables(part, CHUNK_TABLES, &profile, &(struct written){0})));
	REQUIRE(fuzz_accepts(part_write_entries(part, &entries)));
	part_destroy(part);
}

// Input: the choices, and a word on each line. One that begins with < or > is a time.
void fuzz_selection(struct cursor input)
{
	const uint64_t now_us = UINT64_C(1935630750) * 1000000;
	static struct session *session;
	if (!session)
		write_sample(session = fuzz_open_session(), now_us - 1);
	struct choices choices = take_choices(&input, VIEW_KINDS);
	cleanup(selection_deinit) struct selection selection;
	selection_init(&selection);
	autofree char *text = fuzz_text(&input);
	for (char *rest = text, *word; (word = strsep(&rest, "\n"));) {
		uint64_t *time_us =
			*word == '>' ? &selection.times.first_us : &selection.times.last_us;
		if (*word != '<' && *word != '>') {
			if (!fuzz_accepts(selection_add(&selection, word)))
				return;
		} else if (fuzz_accepts(parse_moment(word + 1, now_us, time_us))) {
			free(format_moment(*time_us));
		}
	}
	report(session, &selection, choices);
}
