// SPDX-License-Identifier: GPL-2.0-or-later
/* OProfile's XML, schema 3.1. */
#include <inttypes.h>

#include "libop/annotate/binary.h"
#include "libop/arch/arch.h"
#include "libop/base/text.h"
#include "libop/export/export.h"
#include "libop/export/xml_items.h"

struct writer {
	const struct view *view;
	const struct query *query;
	FILE *out;
	struct xml_items items;
	id_vec ids;				   // by function: its symboldata, plus 1
	id_vec functions;			   // by symboldata
	VEC(VEC(const struct xml_item *)) details; // by symboldata
};

static void writer_deinit(struct writer *writer)
{
	xml_items_free(&writer->items);
	vec_free(&writer->ids);
	vec_free(&writer->functions);
	vec_each (list, &writer->details)
		vec_free(list);
	vec_free(&writer->details);
}

// Leaves out one that has no value.
static void attribute(FILE *out, const char *name, const char *value)
{
	if (!value || !*value)
		return;
	fprintf(out, " %s=\"", name);
	text_write(out, value, ESCAPE_XML);
	fputc('"', out);
}

static void list_attribute(FILE *out, const char *name, const string_vec *list,
			   const char *separator)
{
	autofree char *text = strings_join(list, separator);
	attribute(out, name, text);
}

static void write_options(const struct writer *writer)
{
	const struct view *view = writer->view;
	const struct selection *selection = writer->query->selection;
	FILE *out = writer->out;
	fputs("<options", out);
	list_attribute(out, "session", &selection->words, " ");
	attribute(out, "debuginfo", view->debug_info ? "true" : NULL);
	attribute(out, "details", view->details ? "true" : NULL);
	attribute(out, "excludedependent", selection->exclude_dependent ? "true" : NULL);
	list_attribute(out, "excludesymbols", &selection->excluded_symbols, ",");
	list_attribute(out, "includesymbols", &selection->symbols, ",");
	list_attribute(out, "imagepath", &view->paths->binaries.directories, ",");
	attribute(out, "merge", view->merged);
	fputs("/>\n", out);
}

static void write_setup(const struct writer *writer)
{
	const struct query *query = writer->query;
	FILE *out = writer->out;
	fputs("<setup>\n", out);
	for (size_t i = 0; i < query->shown.count; i++) {
		const struct series *series = query_shown(query, i);
		fprintf(out, "<eventsetup id=\"%zu\"", i);
		attribute(out, "eventname", series->name);
		fprintf(out, " unitmask=\"%" PRIu64 "\" setupcount=\"%" PRIu64 "\"/>\n",
			series->metric.unit_mask, series_period(series));
	}
	fputs("</setup>\n", out);
	if (writer->items.classes.count < 2)
		return;
	fputs("<classes>\n", out);
	vec_each (class, &writer->items.classes) {
		fprintf(out, "<class name=\"c%td\"", class - writer->items.classes.at);
		if (query->options.axis == AXIS_CPU)
			fprintf(out, " cpu=\"%d\"", (int32_t) class->group);
		if (query->shown.count > 1)
			fprintf(out, " event=\"%u\"", class->series);
		fputs("/>\n", out);
	}
	fputs("</classes>\n", out);
}

static void write_head(const struct writer *writer)
{
	const struct profile *profile = writer->query->profile;
	FILE *out = writer->out;
	fputs("<?xml version=\"1.0\" ?>\n<profile schemaversion=\"3.1\" cputype=\"" ARCH_NAME
	      "\" processor=\"generic\"",
	      out);
	if (writer->query->options.axis == AXIS_CPU)
		attribute(out, "separatedcpus", profile_fact(profile, FACT_CORES));
	attribute(out, "mhz", profile_fact(profile, FACT_MHZ) ?: "0");
	fputs(" title=\"opreport ", out);
	for (char *const *argument = writer->view->arguments; argument && *argument; argument++) {
		text_write(out, *argument, ESCAPE_XML);
		fputc(' ', out);
	}
	fputs("\">\n", out);
	write_options(writer);
	write_setup(writer);
}

static void write_count(const struct writer *writer, uint32_t class, uint64_t samples,
			bool is_detail)
{
	if (!samples)
		return;
	if (writer->items.classes.count > 1)
		fprintf(writer->out, "<count class=\"c%u\">\n", class);
	else
		fputs(is_detail ? "<count class=\"\">\n" : "<count>\n", writer->out);
	fprintf(writer->out, "%" PRIu64 "</count>\n", samples);
}

static void write_counts(const struct writer *writer, struct xml_range range,
			 enum relation relation)
{
	autofree uint64_t *sums = xcalloc(writer->items.classes.count, sizeof(*sums));
	for (const struct xml_item *item = range.first; item < range.end; item++)
		sums[item->key[XML_CLASS]] +=
			item->key[XML_RELATION] == relation ? item->samples : 0;
	for (uint32_t class = 0; class < writer->items.classes.count; class ++)
		write_count(writer, class, sums[class], false);
}

static uint32_t symbol_id(struct writer *writer, uint32_t function)
{
	if (!writer->ids.at[function]) {
		vec_push(&writer->functions, function);
		vec_extend(&writer->details, writer->functions.count);
		writer->ids.at[function] = writer->functions.count;
	}
	return writer->ids.at[function] - 1;
}

static void open_image(const struct writer *writer, const char *element, uint32_t image)
{
	fprintf(writer->out, "<%s", element);
	attribute(writer->out, "name", label_image(writer->query->labels, image));
	fputs(">\n", writer->out);
}

static void write_neighbours(struct writer *writer, struct xml_range symbol, enum relation relation)
{
	const char *element = relation == CALLER ? "callers" : "callees";
	uint32_t function = symbol.first->key[XML_FUNCTION];
	fprintf(writer->out, "<%s>\n", element);
	xml_each (other, symbol, XML_OTHER) {
		if (other.first->key[XML_RELATION] != relation)
			continue;
		uint32_t image =
			profile_function(writer->query->profile, other.first->key[XML_OTHER])
				->image;
		bool is_elsewhere = image != symbol.first->key[XML_IMAGE];
		if (is_elsewhere)
			open_image(writer, "module", image);
		fprintf(writer->out, "<symbol idref=\"%u\">\n",
			symbol_id(writer, other.first->key[XML_OTHER]));
		write_counts(writer, other, relation);
		fputs(is_elsewhere ? "</symbol>\n</module>\n" : "</symbol>\n", writer->out);
	}
	if (relation == CALLEE) {
		fprintf(writer->out, "<symbol idref=\"%u\" self=\"true\">\n",
			symbol_id(writer, function));
		write_counts(writer, symbol, OWN);
		fputs("</symbol>\n", writer->out);
	}
	fprintf(writer->out, "</%s>\n", element);
}

static void write_symbol(struct writer *writer, struct xml_range symbol)
{
	uint32_t id = symbol_id(writer, symbol.first->key[XML_FUNCTION]);
	fprintf(writer->out, "<symbol idref=\"%u\"", id);
	if (writer->view->details) {
		fprintf(writer->out, " detaillo=\"%zu\"", writer->details.at[id].count);
		for (const struct xml_item *item = symbol.first; item < symbol.end; item++)
			vec_push(&writer->details.at[id], item);
		fprintf(writer->out, " detailhi=\"%zu\"", writer->details.at[id].count - 1);
	}
	fputs(">\n", writer->out);
	for (enum relation relation = CALLER; writer->view->callgraph && relation <= CALLEE;
	     relation++)
		write_neighbours(writer, symbol, relation);
	write_counts(writer, symbol, OWN);
	fputs("</symbol>\n", writer->out);
}

// With `own_is_bare`, the application's symbols stand first, in no module.
static void write_images(struct writer *writer, struct xml_range application, bool own_is_bare)
{
	xml_each (image, application, XML_IMAGE) {
		bool is_bare = own_is_bare && !image.first->key[XML_IS_DEPENDENT];
		if (!is_bare) {
			open_image(writer, "module", image.first->key[XML_IMAGE]);
			write_counts(writer, image, OWN);
		}
		xml_each (symbol, image, XML_FUNCTION)
			if (symbol.first->is_shown)
				write_symbol(writer, symbol);
		fputs(is_bare ? "" : "</module>\n", writer->out);
	}
}

static void write_application(struct writer *writer, struct xml_range application)
{
	enum axis axis = writer->query->options.axis;
	FILE *out = writer->out;
	if (axis != AXIS_PROCESS && axis != AXIS_THREAD) {
		open_image(writer, "binary", application.first->key[XML_APPLICATION]);
		write_counts(writer, application, OWN);
		write_images(writer, application, true);
		fputs("</binary>\n", out);
		return;
	}
	fprintf(out, "<process pid=\"%u\"", application.first->key[XML_PID]);
	attribute(out, "name",
		  label_image(writer->query->labels, application.first->key[XML_APPLICATION]));
	fputs(">\n", out);
	write_counts(writer, application, OWN);
	xml_each (thread, application, XML_TID) {
		fprintf(out, "<thread tid=\"%u\">\n", thread.first->key[XML_TID]);
		write_counts(writer, thread, OWN);
		write_images(writer, thread, false);
		fputs("</thread>\n", out);
	}
	fputs("</process>\n", out);
}

static void write_place(const struct writer *writer, uint32_t file, uint32_t line)
{
	if (!writer->view->debug_info)
		return;
	attribute(writer->out, "file", profile_string(writer->query->profile, file));
	if (line)
		fprintf(writer->out, " line=\"%u\"", line);
}

static void write_symbol_table(const struct writer *writer)
{
	fputs("<symboltable>\n", writer->out);
	vec_each (id, &writer->functions) {
		const struct function *function = profile_function(writer->query->profile, *id);
		fprintf(writer->out, "<symboldata id=\"%td\"", id - writer->functions.at);
		attribute(writer->out, "name", label_symbol(writer->query->labels, *id));
		write_place(writer, function->file, function->line);
		fprintf(writer->out, " startingaddr=\"%" PRIx64 "\"/>\n", function->start);
	}
	fputs("</symboltable>\n", writer->out);
}

static void write_details(const struct writer *writer)
{
	const struct profile *profile = writer->query->profile;
	fputs("<detailtable>\n", writer->out);
	for (size_t id = 0; id < writer->functions.count; id++) {
		uint32_t own_file = profile_function(profile, writer->functions.at[id])->file;
		fprintf(writer->out, "<symboldetails id=\"%zu\">\n", id);
		for (size_t i = 0; i < writer->details.at[id].count; i++) {
			const struct xml_item *item = writer->details.at[id].at[i];
			uint32_t frame = item->key[XML_OTHER];
			const struct location *place =
				profile_location(profile, profile_frame_location(profile, frame));
			fprintf(writer->out, "<detaildata id=\"%zu\" vmaoffset=\"%" PRIx64 "\"", i,
				profile_frame(profile, frame)->address);
			write_place(writer, place->file == own_file ? 0 : place->file, place->line);
			fputs(">\n", writer->out);
			write_count(writer, item->key[XML_CLASS], item->samples, true);
			fputs("</detaildata>\n", writer->out);
		}
		fputs("</symboldetails>\n", writer->out);
	}
	fputs("</detailtable>\n", writer->out);
}

// Only of a binary that is still the one that ran.
static void write_bytes_of(const struct writer *writer, uint32_t image_id)
{
	const struct profile *profile = writer->query->profile;
	cleanup(binary_deinit) struct binary binary;
	binary_init(&binary, profile, image_id, writer->view->paths, DEMANGLE_NONE);
	autovec byte_vec code = {0};
	for (size_t id = 0; !binary.problem && id < writer->functions.count; id++) {
		const struct function *function =
			profile_function(profile, writer->functions.at[id]);
		if (function->image != image_id || !function->name)
			continue;
		binary_read(&binary, function->start,
			    binary_function_size(&binary, function->start), &code);
		fprintf(writer->out, "<bytes id=\"%zu\">\n", id);
		vec_each (byte, &code) {
			fputc_unlocked("0123456789ABCDEF"[*byte >> 4], writer -> out);
			fputc_unlocked("0123456789ABCDEF"[*byte & 15], writer -> out);
		}
		fputs("</bytes>\n", writer->out);
	}
}

static void write_bytes(const struct writer *writer)
{
	const struct profile *profile = writer->query->profile;
	autofree bool *done = xcalloc(profile_count(profile, TABLE_IMAGE), sizeof(*done));
	fputs("<bytestable>\n", writer->out);
	vec_each (id, &writer->functions) {
		uint32_t image = profile_function(profile, *id)->image;
		if (!done[image])
			write_bytes_of(writer, image);
		done[image] = true;
	}
	fputs("</bytestable>\n", writer->out);
}

static struct error *write_xml(const struct view *view, const struct query *query)
{
	cleanup(writer_deinit) struct writer writer = {
		.view = view, .query = query, .out = view->out};
	query->labels->long_filenames = true;
	xml_items_list(&writer.items, view, query);
	vec_extend(&writer.ids, profile_count(query->profile, TABLE_FUNCTION));
	write_head(&writer);
	struct xml_range all = {writer.items.all.at, writer.items.all.at + writer.items.all.count};
	xml_each (application, all, XML_APPLICATION)
		write_application(&writer, application);
	write_symbol_table(&writer);
	if (view->details) {
		write_details(&writer);
		write_bytes(&writer);
	}
	fputs("</profile>\n", view->out);
	return NULL;
}

const struct exporter export_xml = {.write = write_xml, .has_columns = true};
