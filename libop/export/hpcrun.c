// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A directory of measurements for HPCToolkit, with a file for each thread. A pair of contexts is
 * one path: the earlier, a joint, and then the later, which has the weight.
 */
#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "libop/base/directory.h"
#include "libop/base/file.h"
#include "libop/base/map.h"
#include "libop/base/sort.h"
#include "libop/export/costs.h"
#include "libop/export/export.h"
#include "libop/export/hpcrun_file.h"
#include "libop/export/terms.h"

#define SUFFIX ".hpcrun"

enum { LONGEST_STEM = 100 };

// Where a context of the profile was last put, and under what.
struct placed {
	uint32_t stamp, node;
};

struct measurements {
	const struct query *query;
	const char *directory;
	VEC(struct task) threads; // in the order of their files
	id_vec thread_of;	  // by task
	struct map numbers;	  // by host and rank: how many threads have files
	struct hpcrun_thread thread;
	struct placement {
		struct placed *placed; // by node of the profile
		uint32_t stamp;
	} first, second; // of a pair
	id_vec path;
	byte_vec bytes;
	string_vec written;
};

static void measurements_deinit(struct measurements *all)
{
	vec_free(&all->threads);
	vec_free(&all->thread_of);
	map_free(&all->numbers);
	vec_free(&all->thread.nodes);
	vec_free(&all->thread.weights);
	free(all->first.placed);
	free(all->second.placed);
	vec_free(&all->path);
	vec_free(&all->bytes);
	strings_free(&all->written);
}

// A process's main thread comes first. One that runs another program is another thread.
static int compare_threads(const struct task *a, const struct task *b)
{
	const uint32_t keys[][2] = {{a->host, b->host}, {a->rank, b->rank},
				    {a->pid, b->pid},	{a->tid != a->pid, b->tid != b->pid},
				    {a->tid, b->tid},	{a->application, b->application}};
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (keys[i][0] != keys[i][1])
			return compare_u64(keys[i][0], keys[i][1]);
	return 0;
}

static int compare_tasks(const void *a, const void *b, void *profile)
{
	return compare_threads(profile_task(profile, *(const uint32_t *)a),
			       profile_task(profile, *(const uint32_t *)b));
}

static void find_threads(struct measurements *all)
{
	const struct profile *profile = all->query->profile;
	autovec id_vec tasks = {0};
	for (uint32_t id = 0; id < profile_count(profile, TABLE_TASK); id++)
		vec_push(&tasks, id);
	vec_sort(&tasks, compare_tasks, profile);
	vec_extend(&all->thread_of, tasks.count);
	vec_each (id, &tasks) {
		const struct task *task = profile_task(profile, *id);
		if (!all->threads.count ||
		    compare_threads(task, &all->threads.at[all->threads.count - 1]))
			vec_push(&all->threads, *task);
		all->thread_of.at[*id] = all->threads.count - 1;
	}
}

static struct cost_key key_of(void *context, const struct entry *entry)
{
	const struct measurements *all = context;
	return (struct cost_key){all->thread_of.at[entry->task], entry->node, entry->earlier, 0};
}

static uint32_t add_node(struct hpcrun_thread *thread, uint32_t parent, uint32_t frame)
{
	vec_push(&thread->nodes, {parent, frame});
	return HPCRUN_FIRST_FRAME + thread->nodes.count - 1;
}

// Puts a context under a joint, or if that is 0 at the top of the thread.
static uint32_t place(struct measurements *all, uint32_t joint, uint32_t node)
{
	const struct profile *profile = all->query->profile;
	struct placement *placement = joint ? &all->second : &all->first;
	for (; node && placement->placed[node].stamp != placement->stamp;
	     node = profile_node(profile, node)->parent)
		vec_push(&all->path, node);
	uint32_t at = node ? placement->placed[node].node : joint;
	while (all->path.count) {
		node = all->path.at[--all->path.count];
		uint32_t frame = profile_node(profile, node)->frame;
		if (!at)
			at = profile_image(profile, profile_frame(profile, frame)->image)->kind ==
					     IMAGE_CUT
				     ? HPCRUN_PARTIAL
				     : HPCRUN_WHOLE;
		at = add_node(&all->thread, at, frame);
		placement->placed[node] = (struct placed){placement->stamp, at};
	}
	return at;
}

static void begin_thread(struct measurements *all, const struct task *task)
{
	const struct profile *profile = all->query->profile;
	struct hpcrun_thread *thread = &all->thread;
	const char *host =
		task->host ? profile_string(profile, task->host) : profile_fact(profile, FACT_HOST);
	thread->program = profile_string(
		profile, task->application ? profile_image(profile, task->application)->path
					   : task->process_name);
	thread->host_id = host ? hash_bytes(host, strlen(host)) : 0;
	thread->pid = task->pid;
	thread->rank = task->rank;
	thread->is_main = task->tid == task->pid;
	// hpcprof knows no processes, so numbers run on through all those of a rank.
	uint64_t group = map_key(thread->host_id, task->rank);
	thread->number = map_get(&all->numbers, group);
	map_add(&all->numbers, group, 1);
	thread->nodes.count = thread->weights.count = 0;
	all->first.stamp++;
}

static struct error *write_thread(struct measurements *all)
{
	const struct hpcrun_thread *thread = &all->thread;
	TRY(hpcrun_encode(all->query, thread, &all->bytes));
	autofree char *stem = xstrndup(lbasename(thread->program), LONGEST_STEM);
	for (char *at = stem; *at; at++)
		if (!isalnum((unsigned char)*at) && (at == stem || !strchr("+-.", *at)))
			*at = '_';
	autofree char *path = format_text(
		"%s/%s-%06u-%03u-%08x-%u-0" SUFFIX, all->directory, *stem ? stem : "unknown",
		thread->rank ? thread->rank - 1 : 0, thread->number, thread->host_id, thread->pid);
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				mode_for(all->query->reader->is_private, 0666));
	if (fd >= 0)
		strings_add(&all->written, "%s", path);
	if (fd < 0 || !file_write_at(fd, all->bytes.at, all->bytes.count, 0) ||
	    close(take_fd(&fd)) < 0)
		return error_os(errno, "write %s", path);
	return NULL;
}

static struct error *write_threads(struct measurements *all)
{
	cleanup(intern_deinit) struct intern costs;
	costs_gather(&costs, all->query, key_of, all);
	autovec VEC(struct {
		uint64_t key;
		const struct cost *cost;
	}) sorted = {0};
	for (uint32_t id = 1; id < costs.count; id++) {
		const struct cost *cost = intern_row(&costs, id);
		vec_push(&sorted, {map_key(cost->key.owner, cost->key.earlier), cost});
	}
	vec_sort_by_key(&sorted);
	uint32_t joint = 0;
	for (size_t i = 0; i < sorted.count; i++) {
		const struct cost *cost = sorted.at[i].cost;
		if (!i || sorted.at[i - 1].cost->key.owner != cost->key.owner)
			begin_thread(all, &all->threads.at[cost->key.owner]);
		if (!i || sorted.at[i - 1].key != sorted.at[i].key) {
			uint32_t earlier = place(all, 0, cost->key.earlier);
			joint = earlier ? add_node(&all->thread, earlier, 0) : 0;
			all->second.stamp++;
		}
		vec_push(&all->thread.weights, {place(all, joint, cost->key.node), cost->weights});
		if (i + 1 == sorted.count || sorted.at[i + 1].cost->key.owner != cost->key.owner)
			TRY(write_thread(all));
	}
	return NULL;
}

// hpcprof would add earlier measurements to these.
static struct error *prepare_directory(const char *path, bool private)
{
	autostrings string_vec names = {0};
	if ((mkdir(path, mode_for(private, 0777)) < 0 && errno != EEXIST) ||
	    !file_list(&names, "%s", path))
		return error_append(error_os(errno, "write in %s", path),
				    "; name another directory with -o");
	vec_each (name, &names)
		if (ends_with(*name, SUFFIX))
			return error_new(
				"%s holds measurements already; remove them, or name another directory with -o",
				path);
	return NULL;
}

static struct error *write_hpcrun(const struct view *view, const struct query *query)
{
	TRY(export_refuse_threshold(view));
	TRY(prepare_directory(view->path, query->reader->is_private));
	size_t nodes = profile_count(query->profile, TABLE_NODE);
	cleanup(measurements_deinit) struct measurements all = {
		.query = query,
		.directory = view->path,
		.first.placed = xcalloc(nodes, sizeof(struct placed)),
		.second.placed = xcalloc(nodes, sizeof(struct placed))};
	find_threads(&all);
	struct error *error = write_threads(&all);
	// Some threads alone would pass for the whole.
	for (size_t i = 0; error && i < all.written.count; i++)
		unlink(all.written.at[i]);
	return error;
}

const struct exporter export_hpcrun = {
	write_hpcrun, {TOP_DOWN, .whole_stacks = true, .totals_only = true}, .is_directory = true};
