// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/tasks.h"

#include <inttypes.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/image/proc_maps.h"

// A thread is still sampled in the kernel after its EXIT record.
#define AFTERLIFE_NS NS_PER_S
#define PERF_CLOCK_SLACK_NS (100 * NS_PER_MS) // perf's own clock is not quite the monotonic one
#define REREAD_NS (200 * NS_PER_MS)
#define LEFT_OUT_REREAD_NS (2 * NS_PER_S)

enum {
	SWEEPS_BETWEEN_CHECKS = 300,
	UNCHECKED_MAPPINGS = 2048,
	ANONYMOUS_MAPPING_BYTES = 640, // with its module
	MAPPING_NS = 1000,	       // and a nanosecond for each other, which may have to move
};

static void set_name(char name[TASK_NAME_SIZE], const char *text)
{
	snprintf(name, TASK_NAME_SIZE, "%s", text);
}

static void set_application(struct process *process, struct module *module)
{
	if (module)
		module->references++;
	module_unref(process->application);
	process->application = module;
	process->version++;
}

static struct mapper mapper_of(struct process *process)
{
	return (struct mapper){process->pid, process->ancestor, &process->user};
}

struct account *tasks_account(struct tasks *tasks, uint32_t pid)
{
	struct process *process = map_get_pointer(&tasks->processes, pid);
	return process ? modules_account(&tasks->modules, mapper_of(process)) : NULL;
}

// NULL for one that is too small to be worth finding its user.
static struct account *account_of(struct tasks *tasks, struct process *process)
{
	return process->anonymous || process->is_left_out || process->space.count > FREE_MAPPINGS
		       ? modules_account(&tasks->modules, mapper_of(process))
		       : NULL;
}

static uint64_t mappings_bytes(const struct process *process)
{
	return process->space.count *
	       (process->anonymous ? ANONYMOUS_MAPPING_BYTES : sizeof(struct mapping));
}

static void charge_mappings(struct process *process, struct account *account)
{
	account_hold(process->account, -(int64_t)process->charged_bytes, 0);
	process->account = account;
	process->charged_bytes = mappings_bytes(process);
	account_hold(account, (int64_t)process->charged_bytes, 0);
}

static void clear_mappings(struct process *process)
{
	space_clear(&process->space);
	charge_mappings(process, NULL);
	process->mappings_checked = 0;
	process->is_left_out = process->lacks_mappings = false;
}

// Mappings that are out of date would give wrong names, so none is kept.
static void leave_out(struct tasks *tasks, struct process *process, const struct account *account)
{
	if (process->is_left_out)
		return;
	struct module *module = modules_left_out(&tasks->modules, account);
	clear_mappings(process);
	space_map(&process->space, (struct mapping){.end = UINT64_C(1) << 63, .module = module});
	process->is_left_out = process->lacks_mappings = true;
}

static bool read_maps(const struct process *process, struct account *account, proc_maps *maps)
{
	ACCOUNT_TIME(account);
	return proc_maps_read(process->pid, maps) && maps->count;
}

/*
 * No record tells of munmap, so code that comes and goes at ever new addresses would pile up. /proc
 * is a moment ahead of the samples, which is why code that has had any is kept.
 */
static void drop_unmapped(struct process *process, struct account *account)
{
	cleanup(proc_maps_free) proc_maps maps = {0};
	address_space *space = &process->space;
	if (read_maps(process, account, &maps)) {
		size_t kept = 0;
		vec_each (mapping, space) {
			size_t before = vec_count_up_to(&maps, mapping->end - 1);
			const struct proc_map *map = before ? &maps.at[before - 1] : NULL;
			if (mapping->module->id_epoch ||
			    (map && map->start + map->size > mapping->start))
				space->at[kept++] = *mapping;
			else
				mapping_release(mapping);
		}
		space->count = kept;
	}
	process->mappings_checked = space->count;
}

// Whether the process may have one more mapping. If not, it is left out.
static bool afford_mapping(struct tasks *tasks, struct process *process)
{
	struct account *account = account_of(tasks, process);
	if (!account)
		return true;
	if (process->space.count >= MOST_MAPPINGS || !account_has_time(account) ||
	    !account_room(account)) {
		leave_out(tasks, process, account);
		return false;
	}
	process->is_left_out = false;
	if (process->space.count > 2 * process->mappings_checked + UNCHECKED_MAPPINGS)
		drop_unmapped(process, account);
	account_spend(account, MAPPING_NS + process->space.count);
	charge_mappings(process, account);
	return true;
}

static void forget_program(struct process *process)
{
	clear_mappings(process);
	process->user.is_current = false;
	set_application(process, NULL);
	image_unref(take(process->anonymous));
}

static void thread_destroy(struct tasks *tasks, struct thread *thread)
{
	if (!thread)
		return;
	struct process *process = thread->process;
	if (thread->timeline)
		thread->timeline_destroy(thread->timeline);
	free(thread);
	if (--process->threads)
		return;
	if (map_get_pointer(&tasks->processes, process->pid) == process)
		map_remove(&tasks->processes, process->pid);
	forget_program(process);
	free(process);
}

static struct thread *thread_create(struct tasks *tasks, struct process *process, uint32_t tid)
{
	struct thread *thread = xmalloc(sizeof(*thread));
	*thread = (struct thread){.tid = tid, .process = process};
	set_name(thread->name, process->name);
	process->threads++;
	thread_destroy(tasks, map_get_pointer(&tasks->threads, map_key(process->pid, tid)));
	map_put_pointer(&tasks->threads, map_key(process->pid, tid), thread);
	return thread;
}

// A process lasts as long as one of its threads, and begins with its leader.
static struct process *process_create(struct tasks *tasks, uint32_t pid)
{
	struct process *process = xmalloc(sizeof(*process));
	*process = (struct process){.pid = pid, .ancestor = pid, .losses = tasks->losses - 1};
	set_name(process->name, pid ? "[unknown]" : "swapper");
	map_put_pointer(&tasks->processes, pid, process);
	thread_create(tasks, process, pid);
	return process;
}

void tasks_deinit(struct tasks *tasks)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&tasks->threads, slot));)
		thread_destroy(tasks, slot->pointer);
	map_free(&tasks->threads);
	map_free(&tasks->processes);
	cgroups_deinit(&tasks->cgroups);
	space_clear(&tasks->kernel);
	modules_deinit(&tasks->modules);
}

static struct process *find_process(struct tasks *tasks, uint32_t pid)
{
	struct process *process = map_get_pointer(&tasks->processes, pid);
	return process ? process : process_create(tasks, pid);
}

static struct thread *find_thread(struct tasks *tasks, uint32_t pid, uint32_t tid, bool *created)
{
	struct process *process = find_process(tasks, pid);
	struct thread *thread = map_get_pointer(&tasks->threads, map_key(pid, tid));
	*created = !thread || thread->process != process;
	return *created ? thread_create(tasks, process, tid) : thread;
}

bool path_is_anonymous(const char *path)
{
	return (*path != '/' && !equal(path, "[vdso]")) || starts_with(path, "//") ||
	       starts_with(path, "/anon_hugepage") || starts_with(path, "/dev/zero") ||
	       starts_with(path, "/SYSV");
}

static void map_anonymous(struct tasks *tasks, struct process *process, struct mapping mapping,
			  const char *path)
{
	// A JIT compiler that protects a page of its code again has mapped nothing new.
	const struct mapping *old = space_find(&process->space, mapping.start);
	if (old && old->module->image == process->anonymous && old->end >= mapping.end)
		return;
	if (!afford_mapping(tasks, process))
		return;
	if (!process->anonymous)
		process->anonymous =
			modules_anonymous_image(&tasks->modules, mapper_of(process), geteuid());
	char *label = format_text("%s (tgid:%u range:0x%" PRIx64 "-0x%" PRIx64 ")",
				  *path == '[' ? path : "anon", process->pid, mapping.start,
				  mapping.end - 1);
	mapping.bias = 0;
	mapping.module = module_create(image_ref(process->anonymous), label, tasks->modules.search);
	space_map(&process->space, mapping);
	module_unref(mapping.module);
}

// Returns the module if a file was mapped.
static struct module *map_code(struct tasks *tasks, struct process *process,
			       const struct mmap_record *mmap, uint64_t mapped_ns)
{
	const char *path = mmap->path;
	struct mapping mapping = {.start = mmap->start, .end = mmap->start + mmap->size};
	if (!path_is_anonymous(path)) {
		if (!afford_mapping(tasks, process))
			return NULL;
		mapping.module = modules_file(&tasks->modules, mmap, mapper_of(process), mapped_ns);
		process->lacks_mappings |= mapping.module->image->is_left_out;
	}
	// Some JIT compilers map their code twice, from a memory file that is no ELF file.
	if (!mapping.module || (mapping.module->image->fd < 0 && !mmap->build_id_size &&
				starts_with(path, "/memfd:"))) {
		map_anonymous(tasks, process, mapping, path);
		return NULL;
	}
	mapping.bias = image_bias(mapping.module->image, mapping.start, mmap->size, mmap->offset);
	space_map(&process->space, mapping);
	return mapping.module;
}

static void apply_mmap(struct tasks *tasks, const struct record *record)
{
	unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	if (mode == PERF_RECORD_MISC_KERNEL)
		return modules_map_recorded_kernel(&tasks->modules, &record->mmap, &tasks->kernel);
	if (!record->mmap.executable || mode > PERF_RECORD_MISC_USER ||
	    arch_is_kernel_address(record->mmap.start))
		return;
	struct process *process = find_process(tasks, record->pid);
	/*
	 * A file that was written after this is another one. For a recording from an earlier boot,
	 * or a mapping that was there before it, all that is known is a later time.
	 */
	uint64_t mapped_ns = record->time_ns + clock_ns(CLOCK_REALTIME) - monotonic_ns();
	if (!tasks->modules.live)
		mapped_ns = record->time_ns ? MIN(mapped_ns + PERF_CLOCK_SLACK_NS,
						  tasks->modules.recorded_ns)
					    : tasks->modules.recorded_ns;
	struct module *module = map_code(tasks, process, &record->mmap, mapped_ns);
	if (module && !process->application && *record->mmap.path == '/')
		set_application(process, module);
}

static void copy_mappings(struct tasks *tasks, struct process *process, struct process *from)
{
	struct account *account = account_of(tasks, from);
	process->user = from->user;
	process->user.is_current = account; // then it is not worth asking again
	if (account && (from->is_left_out || !account_has_time(account) ||
			mappings_bytes(from) > account_room(account)))
		return leave_out(tasks, process, account);
	ACCOUNT_TIME(account);
	process->lacks_mappings = from->lacks_mappings;
	process->mappings_checked = from->space.count;
	vec_each (mapping, &from->space) {
		if (mapping->module->image->kind != IMAGE_ANONYMOUS)
			space_map(&process->space, *mapping);
		else
			map_anonymous(tasks, process, *mapping, "");
		if (process->is_left_out)
			return;
	}
	charge_mappings(process, account);
}

static void apply_fork(struct tasks *tasks, const struct record *record)
{
	struct thread *parent =
		map_get_pointer(&tasks->threads, map_key(record->parent.pid, record->parent.tid));
	char name[TASK_NAME_SIZE] = "";
	struct process *from = map_get_pointer(&tasks->processes, record->parent.pid);
	set_name(name, parent ? parent->name : from ? from->name : "[unknown]");
	if (record->pid == record->parent.pid || record->pid != record->tid) {
		set_name(thread_create(tasks, find_process(tasks, record->pid), record->tid)->name,
			 name);
		return;
	}
	struct process *process = process_create(tasks, record->pid);
	set_name(process->name, name);
	set_name(thread_create(tasks, process, record->pid)->name, name);
	process->ancestor = record->parent.pid;
	// perf marks the forks that it makes up for processes that were there before it.
	if (!from || (record->misc & PERF_RECORD_MISC_FORK_EXEC))
		return;
	process->losses = from->losses;
	set_application(process, from->application);
	copy_mappings(tasks, process, from);
}

static void apply_comm(struct tasks *tasks, const struct record *record)
{
	bool created;
	struct thread *thread = find_thread(tasks, record->pid, record->tid, &created);
	struct process *process = thread->process;
	if (record->misc & PERF_RECORD_MISC_COMM_EXEC) {
		forget_program(process);
		process->losses = tasks->losses;
		thread->exited_ns = 0; // another thread may have taken the leader's id
	}
	set_name(thread->name, record->comm);
	if (record->pid == record->tid)
		set_name(process->name, record->comm);
	process->version++;
}

static void set_time(struct tasks *tasks, uint64_t time_ns)
{
	tasks->modules.accounts.now_ns = MAX(tasks->modules.accounts.now_ns, time_ns);
}

void tasks_apply(struct tasks *tasks, const struct record *record)
{
	set_time(tasks, record->time_ns);
	if (record->type == PERF_RECORD_FORK) {
		apply_fork(tasks, record);
	} else if (record->type == PERF_RECORD_COMM) {
		apply_comm(tasks, record);
	} else if (record->type == PERF_RECORD_CGROUP) {
		cgroups_add(&tasks->cgroups, record->cgroup.id, record->cgroup.path);
	} else if (record->type == PERF_RECORD_EXIT) {
		struct thread *thread =
			map_get_pointer(&tasks->threads, map_key(record->pid, record->tid));
		if (thread)
			thread->exited_ns = MAX(record->time_ns, 1);
	} else {
		apply_mmap(tasks, record);
	}
}

static void read_name(char name[TASK_NAME_SIZE], uint32_t pid, uint32_t tid)
{
	autofree char *text = file_read_text("/proc/%u/task/%u/comm", pid, tid);
	if (text && *text)
		set_name(name, text);
}

static void read_mappings(struct tasks *tasks, struct process *process, bool is_stale)
{
	process->user.is_current = false;
	struct account *account = modules_account(&tasks->modules, mapper_of(process));
	if (!account_has_time(account)) {
		if (is_stale)
			leave_out(tasks, process, account);
		return;
	}
	cleanup(proc_maps_free) proc_maps maps = {0};
	if (!read_maps(process, account, &maps))
		return;
	autofree char *link = format_text("/proc/%u/exe", process->pid);
	char program[PATH_MAX] = "";
	bool program_known = readlink(link, program, sizeof(program) - 1) > 0;
	clear_mappings(process);
	process->mappings_checked = maps.count;
	vec_each (map, &maps) {
		if (!map->executable || arch_is_kernel_address(map->start))
			continue;
		struct mmap_record mmap = {.start = map->start,
					   .size = map->size,
					   .offset = map->offset,
					   .device = map->device,
					   .inode = map->inode,
					   .path = map->path};
		struct module *module = map_code(tasks, process, &mmap, 0);
		if (module && (program_known ? equal(map->path, program) : !process->application))
			set_application(process, module);
	}
}

static void read_process(struct tasks *tasks, struct process *process)
{
	bool is_stale = process->losses != tasks->losses;
	process->losses = tasks->losses;
	process->read_ns = monotonic_ns();
	process->version++;
	read_name(process->name, process->pid, process->pid);
	struct thread *leader =
		map_get_pointer(&tasks->threads, map_key(process->pid, process->pid));
	if (leader)
		set_name(leader->name, process->name);
	read_mappings(tasks, process, is_stale);
}

void tasks_read_process(struct tasks *tasks, uint32_t pid)
{
	read_process(tasks, find_process(tasks, pid));
}

struct thread *tasks_thread(struct tasks *tasks, uint32_t pid, uint32_t tid)
{
	bool created = false;
	struct thread *thread = map_get_pointer(&tasks->threads, map_key(pid, tid));
	if (!thread || thread->exited_ns)
		thread = find_thread(tasks, pid, tid, &created);
	struct process *process = thread->process;
	if (!tasks->modules.live)
		return thread;
	bool is_stale = process->losses != tasks->losses;
	if ((is_stale || process->lacks_mappings) &&
	    monotonic_ns() - process->read_ns > (is_stale ? REREAD_NS : LEFT_OUT_REREAD_NS))
		read_process(tasks, process);
	if (created)
		read_name(thread->name, pid, tid);
	return thread;
}

struct thread *tasks_thread_of(struct tasks *tasks, const struct record *record)
{
	set_time(tasks, record->time_ns);
	struct thread *thread = tasks_thread(tasks, record->pid, record->tid);
	if (record->type == PERF_RECORD_SAMPLE && record->sample.cgroup != thread->cgroup) {
		thread->cgroup = record->sample.cgroup;
		thread->task_epoch = 0;
	}
	return thread;
}

uint32_t tasks_row(const struct tasks *tasks, struct sink *sink, struct thread *thread)
{
	struct process *process = thread->process;
	if (thread->task_epoch == sink->epoch && thread->task_version == process->version)
		return thread->task;
	struct task task = {.pid = process->pid, .tid = thread->tid};
	task.process_name = strtab_add(&sink->profile.strings, process->name);
	task.thread_name = strtab_add(&sink->profile.strings, thread->name);
	task.cgroup =
		strtab_add(&sink->profile.strings, cgroups_path(&tasks->cgroups, thread->cgroup));
	task.application = process->application ? sink_image(sink, process->application) : 0;
	thread->task_epoch = sink->epoch;
	thread->task_version = process->version;
	return thread->task = sink_task(sink, task);
}

static bool is_gone(const struct thread *thread)
{
	autofree char *path = format_text("/proc/%u/task/%u", thread->process->pid, thread->tid);
	return access(path, F_OK) < 0;
}

void tasks_sweep(struct tasks *tasks, uint64_t now_ns)
{
	set_time(tasks, now_ns);
	// EXIT records can be lost, and a thread that calls exec has none.
	bool check = tasks->modules.live && (tasks->losses != tasks->losses_swept ||
					     ++tasks->sweeps % SWEEPS_BETWEEN_CHECKS == 0);
	tasks->losses_swept = tasks->losses;
	if ((check && tasks->cgroups.paths.count) ||
	    (tasks->modules.live && cgroups_are_swollen(&tasks->cgroups)))
		cgroups_read(&tasks->cgroups);
	autovec VEC(struct map_slot) ended = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&tasks->threads, slot));) {
		struct thread *thread = slot->pointer;
		if (check && !thread->exited_ns && is_gone(thread))
			thread->exited_ns = monotonic_ns();
		// A leader stands for threads of its process that may not have been seen yet.
		bool needed = thread->tid == thread->process->pid && thread->process->threads > 1;
		if (thread->exited_ns && thread->exited_ns + AFTERLIFE_NS < now_ns && !needed)
			vec_push(&ended, *slot);
	}
	vec_each (slot, &ended) {
		map_remove(&tasks->threads, slot->key);
		thread_destroy(tasks, slot->pointer);
	}
	modules_sweep(&tasks->modules, now_ns);
}
