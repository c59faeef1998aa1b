// SPDX-License-Identifier: GPL-2.0-or-later
/* Switches, migrations, and running and waiting time, by CPU and by thread. */
#include <inttypes.h>

#include "libop/report/view.h"

static const struct statistic {
	const char *metric, *field, *title;
	bool time;
} statistics[] = {
	{METRIC_RUN_TIME, "run_ns", "run s", true},
	{METRIC_SCHEDULED, "instructions", "instr.", false},
	{METRIC_PREEMPTED, "wait_ns", "wait s", true},
	{METRIC_ASLEEP, "sleep_ns", "sleep s", true},
	{METRIC_SLEEPS, "voluntary", "blocked", false},
	{METRIC_PREEMPTIONS, "preemptions", "preempted", false},
	{METRIC_MIGRATIONS, "migrations", "migrated", false},
	{METRIC_TASK_TO_TASK, "task_to_task", "task>task", false},
	{METRIC_TASK_TO_IDLE, "task_to_idle", "task>idle", false},
	{METRIC_IDLE_TO_TASK, "idle_to_task", "idle>task", false},
};

enum { STATISTICS = ARRAY_SIZE(statistics) };
enum kind { KIND_CPU = 1, KIND_THREAD };

struct schedule_row {
	uint32_t kind, pid, id; // the id of a thread, or 1 more than the number of a CPU
	uint32_t task;		// the latest, for its names
	uint64_t values[STATISTICS];
};

struct sums {
	const struct query *query;
	byte_vec statistic_of; // by shape: its position plus 1
	bool available[STATISTICS];
	struct intern table;
	VEC(const struct schedule_row *) rows;
	string_vec remarks;
};

static void find_statistics(struct sums *sums)
{
	const struct profile *profile = sums->query->profile;
	vec_extend(&sums->statistic_of, profile_count(profile, TABLE_SHAPE));
	for (size_t i = 0; i < STATISTICS; i++) {
		const struct series *series = query_find(sums->query, statistics[i].metric);
		sums->available[i] = series && !(series->metric.flags & METRIC_UNAVAILABLE);
		for (uint32_t shape = 1; series && shape < sums->statistic_of.count; shape++)
			if (profile_metric(profile, profile_shape(profile, shape)->metric)->name ==
			    series->metric.name)
				sums->statistic_of.at[shape] = i + 1;
	}
}

static void take_entry(void *context, const struct entry *entry)
{
	struct sums *sums = context;
	const struct task *task = profile_task(sums->query->profile, entry->task);
	uint32_t keys[2][3] = {{KIND_THREAD, task->pid, task->tid}, {KIND_CPU, 0, entry->cpu}};
	size_t statistic = sums->statistic_of.at[entry->shape];
	for (int i = 0; statistic && i < (entry->cpu ? 2 : 1); i++) {
		struct schedule_row *row =
			intern_row(&sums->table, intern_add(&sums->table, keys[i]));
		row->task = entry->task;
		row->values[statistic - 1] += entry->weight;
	}
}

// A trace has instructions in place of time.
static uint64_t busyness(const struct schedule_row *row)
{
	return row->values[0] + row->values[1];
}

// CPUs by number, and then threads by running time.
static int compare_rows(const void *left, const void *right, void *unused)
{
	const struct schedule_row *a = *(struct schedule_row *const *)left,
				  *b = *(struct schedule_row *const *)right;
	(void)unused;
	if (a->kind != b->kind)
		return compare_u64(a->kind, b->kind);
	return a->kind == KIND_THREAD && busyness(a) != busyness(b)
		       ? compare_u64(busyness(b), busyness(a))
		       : compare_u64(a->id, b->id);
}

// Sleeping threads are on no CPU.
static bool has_value(const struct sums *sums, const struct schedule_row *row, size_t statistic)
{
	return sums->available[statistic] &&
	       !(row->kind == KIND_CPU && equal(statistics[statistic].metric, METRIC_ASLEEP));
}

static void write_line(const struct view *view, const struct sums *sums,
		       const struct schedule_row *row)
{
	const struct profile *profile = sums->query->profile;
	for (size_t i = 0; i < STATISTICS; i++) {
		if (!sums->available[i])
			continue;
		if (!has_value(sums, row, i))
			fprintf(view->out, "%10s", "");
		else if (statistics[i].time)
			fprintf(view->out, "%10.3f", (double)row->values[i] / 1e9);
		else
			fprintf(view->out, "%10" PRIu64, row->values[i]);
	}
	autofree char *name =
		row->kind == KIND_CPU
			? format_text("  cpu:%u", row->id - 1)
			: format_text(
				  "  tid:%d %s", (int32_t)row->id,
				  profile_string(profile,
						 profile_task(profile, row->task)->thread_name));
	view_put(view, name);
	fputc('\n', view->out);
}

static void write_text(const struct view *view, const struct sums *sums)
{
	if (!view->no_header) {
		view_write_notes(view);
		for (size_t i = 0; i < STATISTICS; i++)
			if (sums->available[i])
				fprintf(view->out, "%10s", statistics[i].title);
		fputc('\n', view->out);
	}
	size_t cpus = 0;
	while (cpus < sums->rows.count && sums->rows.at[cpus]->kind == KIND_CPU)
		cpus++;
	size_t shown = cpus + view_rows(view, sums->rows.count - cpus, 1);
	for (size_t i = 0; i < shown; i++) {
		fputs(i && i == cpus ? "\n" : "", view->out);
		write_line(view, sums, sums->rows.at[i]);
	}
	view_write_omitted(view, shown, sums->table.count - 1);
	if (view->no_header || !sums->remarks.count)
		return;
	fputc('\n', view->out);
	view_write_remarks(view, &sums->remarks);
}

static void write_row(struct table *table, const struct sums *sums, const struct schedule_row *row)
{
	const struct profile *profile = sums->query->profile;
	const struct task *task = profile_task(profile, row->kind == KIND_THREAD ? row->task : 0);
	const struct {
		const char *name;
		bool present;
		uint64_t value;
	} ids[] = {{"cpu", row->kind == KIND_CPU, row->id - 1},
		   {"tgid", row->kind == KIND_THREAD, row->pid},
		   {"tid", row->kind == KIND_THREAD, row->id}};
	table_open_object(table, NULL);
	table_text(table, "kind", row->kind == KIND_CPU ? "cpu" : "thread");
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		table_optional(table, ids[i].name, ids[i].present, ids[i].value);
	table_text(table, "process",
		   row->kind == KIND_THREAD ? profile_string(profile, task->process_name) : NULL);
	table_text(table, "thread",
		   row->kind == KIND_THREAD ? profile_string(profile, task->thread_name) : NULL);
	for (size_t i = 0; i < STATISTICS; i++)
		table_optional(table, statistics[i].field, has_value(sums, row, i), row->values[i]);
	table_close(table);
}

void view_schedule(const struct view *view, const struct query *query)
{
	struct sums sums = {.query = query};
	intern_init(&sums.table, sizeof(struct schedule_row), offsetof(struct schedule_row, task));
	find_statistics(&sums);
	query_visit(query, take_entry, &sums);
	const struct series *run = query_find(query, METRIC_RUN_TIME);
	run = run ? run : query_find(query, METRIC_SCHEDULED);
	for (uint32_t id = 1; run && id < sums.table.count; id++) {
		const struct schedule_row *row = intern_row(&sums.table, id);
		if (row->kind == KIND_CPU ||
		    percent_of(busyness(row), run->total.weight) >= view->threshold)
			vec_push(&sums.rows, row);
	}
	vec_sort(&sums.rows, compare_rows, NULL);
	if (sums.available[0])
		strings_add(&sums.remarks, "Waiting is for a CPU, after being preempted.%s",
			    sums.available[STATISTICS - 1]
				    ? ""
				    : " Switches to and from idle need --system-wide.");
	if (view->format == FORMAT_TEXT) {
		write_text(view, &sums);
	} else {
		struct table table;
		view_begin_table(view, query, "schedule", &table);
		table_strings(&table, "remarks", &sums.remarks);
		table_open_rows(&table, "rows");
		vec_each (row, &sums.rows)
			write_row(&table, &sums, *row);
		table_end_rows(&table, sums.table.count - 1);
	}
	vec_free(&sums.rows);
	strings_free(&sums.remarks);
	vec_free(&sums.statistic_of);
	intern_deinit(&sums.table);
}
