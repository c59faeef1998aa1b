// SPDX-License-Identifier: GPL-2.0-or-later
/* opgprof: writes one image's profile for gprof. */
#include <errno.h>

#include "libop/base/directory.h"
#include "libop/export/gmon.h"
#include "libop/report/group.h"
#include "utils/reading.h"

enum { NAMES_IN_MESSAGE = 5 };

struct options {
	struct reading reading;
	const char *path;
	double threshold;
};

static const struct argp_option option_list[] = {
	{"output-filename", 'o', "FILE", 0, "Write to FILE (default: gmon.out)", 0},
	{"threshold", 't', "PERCENT", 0, "Leave out the samples of functions with a smaller share",
	 0},
	{0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	struct options *options = state->input;
	if (key == ARGP_KEY_INIT)
		state->child_inputs[0] = &options->reading;
	else if (key == 'o')
		options->path = argument;
	else if (key == 't')
		options->threshold = cli_percent("--threshold", argument);
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

// Replaces the query, which may be zeroed.
static struct error *run_query(struct reading *reading, enum perspective perspective,
			       struct query *query)
{
	query_deinit(query);
	return query_run(query, &reading->reader, &reading->labels, &reading->selection,
			 (struct query_options){perspective, .merge_applications = true});
}

// Heaviest first.
static void list_images(const struct query *query, id_vec *images)
{
	cleanup(group_deinit) struct group group;
	group_cells(&group, query, BY_IMAGE);
	rows_sort(&group.rows, query, &(struct sort_order){0});
	vec_each (row, &group.rows)
		vec_push(images, (*row)->key.image);
}

static struct error *several_images(const struct profile *profile, const id_vec *images)
{
	autostrings string_vec paths = {0};
	for (size_t i = 0; i < MIN(images->count, NAMES_IN_MESSAGE); i++)
		strings_add(&paths, "%s",
			    profile_string(profile, profile_image(profile, images->at[i])->path));
	autofree char *list = strings_join(&paths, ", ");
	return error_new(
		"gprof takes one image, and the samples are in %zu: %s%s; name one, or tell builds of one apart with session: or --from",
		images->count, list, images->count > paths.count ? ", ..." : "");
}

// A program's name selects its libraries too, which are then left out.
static struct error *select_image(struct reading *reading, struct query *query, uint32_t *ret)
{
	TRY(run_query(reading, FLAT, query));
	if (query->cells.count < 2)
		return reading_explain_empty(query);
	if (query->shown.count > 1)
		return error_new(
			"gprof takes one event, and there are %zu; select one, such as event:%s, and if need be its unit-mask:",
			query->shown.count, query_shown(query, 0)->name);
	autovec id_vec all = {0}, programs = {0};
	list_images(query, &all);
	*ret = all.at[0];
	if (all.count == 1)
		return NULL;
	uint64_t whole = query_shown(query, 0)->total.weight;
	reading->selection.exclude_dependent = true;
	TRY(run_query(reading, FLAT, query));
	list_images(query, &programs);
	if (programs.count != 1)
		return several_images(query->profile, programs.count ? &programs : &all);
	*ret = programs.at[0];
	cli_say("%.2f%% of %s is outside %s, and is left out.",
		100 - percent_of(query_shown(query, 0)->total.weight, whole),
		query_shown(query, 0)->name, label_image(query->labels, *ret));
	return NULL;
}

static struct error *check_image(const struct profile *profile, uint32_t id)
{
	const struct image_row *image = profile_image(profile, id);
	if (image->kind == IMAGE_FILE && !image->problem)
		return NULL;
	return error_new("gprof cannot name the code of %s: %s; 'opreport -l' shows its samples",
			 profile_string(profile, image->path),
			 image->kind == IMAGE_FILE
				 ? "it could not be read when the session was made"
				 : "its addresses are not those of a file");
}

static struct error *write_file(const char *path, const byte_vec *bytes, bool private)
{
	int fd = file_create_for_export(path, private);
	FILE *out = fd < 0 || (ftruncate(fd, 0) < 0 && errno != EINVAL) ? NULL : fdopen(fd, "w");
	if (!out)
		return error_append(error_os(errno, "write %s", path),
				    "; name another file with -o");
	fwrite(bytes->at, 1, bytes->count, out);
	return cli_close_output(out, path);
}

static struct error *convert(struct options *options)
{
	struct reading *reading = &options->reading;
	cleanup(query_deinit) struct query flat = {0}, top_down = {0};
	struct gmon_input input = {&flat, &top_down, .threshold = options->threshold};
	TRY(reading_open(reading));
	TRY(select_image(reading, &flat, &input.image));
	TRY(check_image(flat.profile, input.image));
	TRY(run_query(reading, TOP_DOWN, &top_down));
	autostrings string_vec notes = {0};
	view_notes(&top_down, &notes);
	vec_each (note, &notes)
		cli_say("%s", *note);

	struct image *binary = original_binary(flat.profile, input.image, &reading->paths);
	if (binary->problem)
		cli_say("%s: %s. With any other build gprof will show wrong names.", binary->path,
			binary->problem);
	input.binary = binary;
	autovec byte_vec bytes = {0};
	double unit;
	const char *shortfall = gmon_encode(&input, &bytes, &unit);
	if (shortfall)
		cli_say("%s: %s", binary->path, shortfall);
	image_unref(binary);
	if (reading->verbose)
		cli_say("each count stands for %.10g of %s", unit, query_shown(&flat, 0)->name);
	return write_file(options->path, &bytes, reading->reader.is_private);
}

int main(int argc, char **argv)
{
	static const struct argp_child children[] = {{&reading_argp, 0, "Input:", 1}, {0}};
	static const struct argp argp = {
		.options = option_list,
		.parser = parse_option,
		.args_doc = "[SPECIFICATION...]",
		.doc = "Write the profile of one program or library as a gmon.out file, for gprof.\v"
		       "The specification is as for opreport, and must leave one image and one event. Threads and CPUs are summed.",
		.children = children,
	};
	struct options options = {.path = "gmon.out"};
	reading_init(&options.reading);
	cli_parse(&argp, argc, argv, 0, &options);
	cli_confine(options.path);
	int status = cli_report(convert(&options));
	reading_deinit(&options.reading);
	return status;
}
