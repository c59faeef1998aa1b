// SPDX-License-Identifier: GPL-2.0-or-later
/* The image summary: applications, and within each the images that it ran code in. */
#include <inttypes.h>

#include "libop/base/sort.h"
#include "libop/report/view.h"

static void write_titles(const struct view *view, const struct query *query, const char *indent)
{
	if (view->no_header)
		return;
	fputs(indent, view->out);
	for (size_t i = 0; i < query->columns.count; i++) {
		autofree char *label = query_column_label(query, i);
		autofree char *fitted =
			format_text(strlen(label) > 17 ? "%.14s...|" : "%17s|", label);
		view_put(view, fitted);
	}
	fprintf(view->out, "\n%s", indent);
	for (size_t i = 0; i < query->columns.count; i++)
		fputs("  samples|      %|", view->out);
	fprintf(view->out, "\n%s", indent);
	for (size_t i = 0; i < query->columns.count; i++)
		fputs("------------------", view->out);
	fputc('\n', view->out);
}

// Shares are of `whole`, or of everything if that is NULL.
static void write_row(const struct view *view, const struct query *query, const struct row *row,
		      const struct row *whole)
{
	for (size_t i = 0; i < query->columns.count; i++) {
		char percent[16];
		view_percent(percent, percent_of(row->amounts[i].weight,
						 whole ? whole->amounts[i].weight
						       : query->columns.at[i].total.weight));
		fprintf(view->out, "%9" PRIu64 " %s ", row->amounts[i].samples, percent);
	}
	view_put(view, label_image(query->labels,
				   row->key.image ? row->key.image : row->key.application));
	fputc('\n', view->out);
}

static void write_text(const struct view *view, const struct query *query, const row_vec *images)
{
	cleanup(group_deinit) struct group applications;
	group_cells(&applications, query, BY_APPLICATION);
	rows_sort(&applications.rows, query, &view->order);
	autovec VEC(struct part {
		uint64_t application;
		const struct row *row;
	}) parts = {0};
	vec_each (image, images)
		vec_push(&parts, {(*image)->key.application, *image});
	vec_sort_by_key(&parts);

	view_write_header(view, query);
	write_titles(view, query, "");
	vec_each (item, &applications.rows) {
		uint32_t application = (*item)->key.application;
		if (!row_reaches(*item, query, view->threshold))
			continue;
		write_row(view, query, *item, NULL);
		size_t first = application ? vec_count_up_to(&parts, application - 1) : 0,
		       end = vec_count_up_to(&parts, application);
		if (!application || first == end ||
		    (end - first == 1 && parts.at[first].row->key.image == application))
			continue;
		write_titles(view, query, "\t");
		for (size_t i = first; i < end; i++) {
			fputc('\t', view->out);
			write_row(view, query, parts.at[i].row,
				  view->global_percent ? NULL : *item);
		}
	}
}

void view_images(const struct view *view, const struct query *query)
{
	cleanup(group_deinit) struct group images;
	group_cells(&images, query, BY_IMAGE);
	rows_sort(&images.rows, query, &view->order);
	if (view->format == FORMAT_TEXT)
		return write_text(view, query, &images.rows);
	struct table table;
	view_begin_table(view, query, "images", &table);
	table_open_rows(&table, "rows");
	vec_each (row, &images.rows) {
		if (!row_reaches(*row, query, view->threshold))
			continue;
		table_open_object(&table, NULL);
		view_table_amounts(&table, query, (*row)->amounts);
		table_text(&table, "application",
			   label_image(query->labels, (*row)->key.application));
		table_text(&table, "image", label_image(query->labels, (*row)->key.image));
		table_close(&table);
	}
	table_end(&table);
}
