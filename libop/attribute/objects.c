// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/objects.h"

#include "libop/image/proc_maps.h"

enum { RED_ZONE_BYTES = 128, PAGE = 4096, UNPRUNED_PATH_BYTES = 4 << 20 };
enum { LOOK_AHEAD = 12 }; // changes

// The bias of one of the other mappings: a kind, and a path or a thread.
static uint64_t other_of(enum object_kind kind, uint32_t id)
{
	return map_key(kind, id);
}

struct objects *objects_create(struct tasks *tasks, struct context_builder *contexts)
{
	struct objects *objects = xmalloc(sizeof(*objects));
	*objects = (struct objects){.tasks = tasks, .sink = contexts->sink};
	allocations_init(&objects->allocations, contexts);
	strtab_init(&objects->paths);
	return objects;
}

static void memory_destroy(struct memory_map *memory)
{
	account_hold(memory->account, -(int64_t)memory->charged_bytes, 0);
	heap_unref(memory->heap);
	process_sites_deinit(&memory->sites);
	space_clear(&memory->regions);
	space_clear(&memory->others);
	free(memory);
}

void objects_destroy(struct objects *objects)
{
	if (!objects)
		return;
	for (struct map_slot *slot = NULL; (slot = map_next(&objects->processes, slot));)
		memory_destroy(slot->pointer);
	map_free(&objects->processes);
	allocations_deinit(&objects->allocations);
	strtab_deinit(&objects->paths);
	gaps_deinit(&objects->gaps);
	vec_free(&objects->freed);
	free(objects);
}

static struct memory_map *find_process(struct objects *objects, uint32_t pid)
{
	struct memory_map *memory = map_get_pointer(&objects->processes, pid);
	if (!memory) {
		memory = xmalloc(sizeof(*memory));
		*memory = (struct memory_map){.pid = pid, .heap = heap_create()};
		process_sites_init(&memory->sites, &objects->allocations);
		map_put_pointer(&objects->processes, pid, memory);
	}
	return objects->recent = memory;
}

static inline struct memory_map *objects_process(struct objects *objects, uint32_t pid)
{
	return objects->recent && objects->recent->pid == pid ? objects->recent
							      : find_process(objects, pid);
}

static void write_sites(struct objects *objects, struct memory_map *memory, uint64_t now_ns,
			bool end)
{
	if (!memory->sites.all.count || objects->source.is_sparse)
		return;
	struct thread *leader = tasks_thread(objects->tasks, memory->pid, memory->pid);
	struct entry blank = {.time_us = tasks_time_us(objects->tasks, now_ns),
			      .task = tasks_row(objects->tasks, objects->sink, leader)};
	allocations_write(&objects->allocations, &memory->sites, blank, end);
}

// Returns why the agent stepped aside in the process, if it did.
static enum coverage count_coverage(struct objects *objects, const struct memory_map *memory,
				    uint64_t time_ns)
{
	enum coverage coverage =
		objects->source.retire
			? objects->source.retire(objects->source.context, memory->pid, time_ns)
			: COVERAGE_WHOLE;
	if (coverage == COVERAGE_UNSEEN && memory->inherited)
		coverage = memory->inherited;
	const struct process *process = map_get_pointer(&objects->tasks->processes, memory->pid);
	bool stepped_aside = coverage_is_aside(coverage);
	// A forked process joins only once it allocates.
	if (coverage != COVERAGE_WHOLE && process && (stepped_aside || memory->sampled) &&
	    (memory->ran_exec || coverage != COVERAGE_UNSEEN))
		gaps_add(&objects->gaps, coverage, process->name);
	return stepped_aside ? coverage : COVERAGE_WHOLE;
}

// A forked child keeps what made the agent step aside in its parent.
static enum coverage cause_to_inherit(const struct objects *objects,
				      const struct memory_map *parent, uint64_t time_ns)
{
	enum coverage coverage =
		objects->source.coverage
			? objects->source.coverage(objects->source.context, parent->pid, time_ns)
			: COVERAGE_WHOLE;
	return coverage == COVERAGE_UNSEEN   ? parent->inherited
	       : coverage_is_aside(coverage) ? coverage
					     : COVERAGE_WHOLE;
}

// Returns the same as count_coverage.
static enum coverage end_process(struct objects *objects, uint32_t pid, uint64_t time_ns)
{
	struct memory_map *memory = map_get_pointer(&objects->processes, pid);
	if (!memory)
		return COVERAGE_WHOLE;
	write_sites(objects, memory, time_ns, true);
	enum coverage cause = count_coverage(objects, memory, time_ns);
	map_remove(&objects->processes, pid);
	objects->recent = NULL;
	memory_destroy(memory);
	return cause;
}

// Who pays for a process's other mappings; nobody if they are few.
static struct account *payer_of(struct objects *objects, const struct memory_map *memory)
{
	return memory->others.count > FREE_MAPPINGS ? tasks_account(objects->tasks, memory->pid)
						    : NULL;
}

static void charge_others(struct memory_map *memory, struct account *account)
{
	size_t count = memory->others.count;
	account_hold(memory->account, -(int64_t)memory->charged_bytes, 0);
	memory->account = account;
	memory->charged_bytes =
		count * sizeof(struct mapping) + MIN(memory->path_bytes, count * PATH_MAX);
	account_hold(account, (int64_t)memory->charged_bytes, 0);
}

// Whether the account can pay for more of them, or for a copy. If not, a note says so.
static bool can_afford(struct objects *objects, const struct memory_map *memory,
		       const struct account *account)
{
	if (!account || (memory->others.count < MOST_MAPPINGS && account_has_time(account) &&
			 account_room(account) > memory->charged_bytes))
		return true;
	sink_note(
		objects->sink,
		"Some data addresses are in no known object, because the processes of user %u mapped too many files.",
		account->user);
	return false;
}

static void take_fork(struct objects *objects, const struct record *record)
{
	if (record->pid != record->tid) {
		struct memory_map *memory = objects_process(objects, record->pid);
		memory->threads += memory->threads > 0;
		return;
	}
	end_process(objects, record->pid, record->time_ns);
	const struct memory_map *parent = map_get_pointer(&objects->processes, record->parent.pid);
	struct memory_map *child = objects_process(objects, record->pid);
	child->threads = 1;
	if (!parent || (record->misc & PERF_RECORD_MISC_FORK_EXEC))
		return;
	child->inherited = cause_to_inherit(objects, parent, record->time_ns);
	heap_unref(child->heap);
	child->heap = parent->heap;
	child->heap->references++;
	vec_each (region, &parent->regions)
		vec_push(&child->regions, *region);
	struct account *account = payer_of(objects, parent);
	if (!can_afford(objects, parent, account))
		return;
	ACCOUNT_TIME(account);
	vec_each (other, &parent->others)
		vec_push(&child->others, *other);
	child->path_bytes = parent->path_bytes;
	charge_others(child, account);
}

static uint64_t file_of(struct objects *objects, const char *path)
{
	uint32_t known = objects->paths.strings.count, id = strtab_add(&objects->paths, path);
	objects->path_bytes += id == known ? strlen(path) : 0;
	return other_of(OBJECT_FILE, id);
}

static void renew_path(struct objects *objects, const struct strtab *old, uint64_t *bias)
{
	if (*bias >> 32 == OBJECT_FILE)
		*bias = file_of(objects, strtab_get(old, (uint32_t)*bias));
}

// Keeps only the paths that some process still has.
static void prune_paths(struct objects *objects)
{
	struct strtab old = objects->paths;
	strtab_init(&objects->paths);
	objects->path_bytes = 0;
	for (struct map_slot *slot = NULL; (slot = map_next(&objects->processes, slot));) {
		struct memory_map *memory = slot->pointer;
		renew_path(objects, &old, &memory->unmapped_other);
		vec_each (other, &memory->others)
			renew_path(objects, &old, &other->bias);
	}
	strtab_deinit(&old);
	objects->kept_path_bytes = objects->path_bytes;
}

static void map_other(struct objects *objects, uint32_t pid, uint64_t start, uint64_t size,
		      const char *path)
{
	if (objects->path_bytes > 2 * objects->kept_path_bytes + UNPRUNED_PATH_BYTES)
		prune_paths(objects);
	struct memory_map *memory = objects_process(objects, pid);
	struct account *account = payer_of(objects, memory);
	// Mappings that are out of date would give wrong names, so none is kept.
	if (!can_afford(objects, memory, account))
		space_clear(&memory->others);
	struct mapping mapping = {.start = start, .end = start + size};
	if (equal(path, "[stack]")) {
		mapping.bias = other_of(OBJECT_STACK, pid);
	} else if (!path_is_anonymous(path) && *path == '/') {
		mapping.bias = file_of(objects, path);
		memory->path_bytes += strlen(path);
	}
	size_t count = memory->others.count;
	space_map(&memory->others, mapping);
	if (memory->others.count != count)
		account_spend(account, count); // a nanosecond for each that may have had to move
	charge_others(memory, account);
}

void objects_take(struct objects *objects, const struct record *record)
{
	struct memory_map *memory = map_get_pointer(&objects->processes, record->pid);
	if (record->type == PERF_RECORD_FORK) {
		take_fork(objects, record);
	} else if (record->type == PERF_RECORD_EXIT) {
		if (memory && (memory->threads ? !--memory->threads : record->pid == record->tid))
			end_process(objects, record->pid, record->time_ns);
	} else if (record->type == PERF_RECORD_COMM) {
		if (!(record->misc & PERF_RECORD_MISC_COMM_EXEC))
			return;
		enum coverage cause = end_process(objects, record->pid, record->time_ns);
		memory = objects_process(objects, record->pid);
		memory->inherited = cause >= COVERAGE_SANDBOX ? cause : COVERAGE_WHOLE;
		memory->threads = 1;
		memory->ran_exec = true;
	} else if ((record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER) {
		map_other(objects, record->pid, record->mmap.start, record->mmap.size,
			  record->mmap.path);
	}
}

void objects_read_process(struct objects *objects, uint32_t pid)
{
	if (!account_has_time(tasks_account(objects->tasks, pid)))
		return;
	cleanup(proc_maps_free) proc_maps maps = {0};
	proc_maps_read(pid, &maps);
	vec_each (map, &maps)
		map_other(objects, pid, map->start, map->size, map->path);
}

void objects_write(struct objects *objects, uint64_t now_ns, bool end)
{
	// Every part that a site is written to needs its whole context, so that is done seldom.
	bool due = end || (objects->written_ns && now_ns - objects->written_ns > 10 * NS_PER_S);
	if (due || !objects->written_ns)
		objects->written_ns = now_ns;
	if (!due)
		return;
	autovec id_vec gone = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&objects->processes, slot));) {
		struct memory_map *memory = slot->pointer;
		if (!map_get(&objects->tasks->processes, memory->pid)) {
			vec_push(&gone, memory->pid);
			continue;
		}
		write_sites(objects, memory, now_ns, end);

		if (end)
			count_coverage(objects, memory, UINT64_MAX);
	}
	vec_each (pid, &gone)
		end_process(objects, *pid, now_ns);
	if (end)
		gaps_write(&objects->gaps, objects->sink, objects->source.watches);
}

static void release(struct objects *objects, struct memory_map *memory, struct heap_block block)
{
	allocations_change(&objects->allocations, &memory->sites, block.site, -(int64_t)block.size);
}

static void objects_allocate(struct objects *objects, struct memory_map *memory,
			     struct heap_block block)
{
	if (!block.site)
		return;
	heap_unshare(&memory->heap);
	release(objects, memory, heap_add(memory->heap, block));
	allocations_count(&objects->allocations, &memory->sites, block.site, block.size);
}

static struct heap_block objects_free(struct objects *objects, struct memory_map *memory,
				      uint64_t start)
{
	heap_unshare(&memory->heap);
	struct heap_block block = heap_remove(memory->heap, start);
	release(objects, memory, block);
	return block;
}

static void objects_restore(struct objects *objects, struct memory_map *memory,
			    struct heap_block block)
{
	if (!block.site)
		return;
	heap_unshare(&memory->heap);
	heap_add(memory->heap, block);
	allocations_change(&objects->allocations, &memory->sites, block.site, (int64_t)block.size);
}

static void objects_unmap(struct objects *objects, struct memory_map *memory, uint64_t start,
			  uint64_t size)
{
	uint64_t end = start + roundup(size, PAGE);
	const struct mapping *other = space_find(&memory->others, start);
	memory->unmapped_region = space_find(&memory->regions, start);
	memory->unmapped_other = other ? other->bias : 0;
	for (size_t i = vec_count_up_to(&memory->regions, end - 1);
	     i && memory->regions.at[i - 1].end > start; i--) {
		const struct mapping *region = &memory->regions.at[i - 1];
		release(objects, memory,
			(struct heap_block){.size = MIN(end, region->end) -
						    MAX(start, region->start),
					    .site = region->bias});
	}
	space_map(&memory->regions, (struct mapping){.start = start, .end = end});
}

// A block that was `moved` there may be a file's, which then keeps its name.
static void objects_map(struct objects *objects, struct memory_map *memory, struct heap_block block,
			bool moved)
{
	bool was_region = memory->unmapped_region;
	if (moved) // the kernel has no record for that
		space_map(&memory->others, (struct mapping){.start = block.start,
							    .end = block.start + block.size,
							    .bias = memory->unmapped_other});
	objects_unmap(objects, memory, block.start, block.size);
	if (!block.site || (moved && !was_region))
		return;
	block.size = roundup(block.size, PAGE);
	space_map(&memory->regions, (struct mapping){.start = block.start,
						     .end = block.start + block.size,
						     .bias = block.site});
	allocations_count(&objects->allocations, &memory->sites, block.site, block.size);
}

// The block that a change makes. Its site is 0 if the stack of that id has been lost.
static inline struct heap_block block_of(struct objects *objects, struct memory_map *memory,
					 const struct heap_change *change)
{
	const struct user_stack *stack = change->stack;
	bool has_id = !stack || stack->frames_end != FRAMES_GO_ON;
	struct heap_block block = {change->address, change->size,
				   has_id ? map_get(&memory->sites.by_stack_id, change->stack_id)
					  : 0};
	if (block.site || !stack)
		return block;
	struct context_builder *contexts = objects->allocations.contexts;
	const struct thread *leader = tasks_thread(objects->tasks, memory->pid, memory->pid);
	enum walk_end end = context_walk(contexts, &leader->process->space, stack);
	block.site = allocations_site(&objects->allocations, &memory->sites, &contexts->walk, end);
	if (has_id)
		map_put(&memory->sites.by_stack_id, change->stack_id, block.site);
	return block;
}

static void apply_change(struct objects *objects, const struct heap_change *change)
{
	struct memory_map *memory = objects_process(objects, change->pid);
	if (change->action == HEAP_FREE || change->action == HEAP_RESTORE) {
		if (change->writer >= objects->freed.count)
			vec_extend(&objects->freed, change->writer + 1U);
		struct heap_block *freed = &objects->freed.at[change->writer];
		if (change->action == HEAP_FREE)
			*freed = objects_free(objects, memory, change->address);
		else
			objects_restore(objects, memory, *freed);
	} else if (change->action == HEAP_UNMAP) {
		objects_unmap(objects, memory, change->address, change->size);
	} else {
		struct heap_block block = block_of(objects, memory, change);
		if (change->action == HEAP_ALLOCATE)
			objects_allocate(objects, memory, block);
		else if (!objects->allocations.sites.at[block.site].within_agent)
			objects_map(objects, memory, block, change->action == HEAP_REMAP);
	}
}

static void prefetch_change(struct objects *objects, const struct heap_change *change)
{
	const struct memory_map *memory = objects_process(objects, change->pid);
	map_prefetch(&memory->heap->blocks, change->address);
	if (change->action == HEAP_ALLOCATE)
		map_prefetch(&memory->sites.by_stack_id, change->stack_id);
}

// The tables of a large heap miss the cache, so each change is prefetched well before its turn.
void objects_change_heap(struct objects *objects, const struct heap_change *changes, size_t count)
{
	for (size_t i = 0; i < count + LOOK_AHEAD; i++) {
		if (i < count)
			prefetch_change(objects, &changes[i]);
		if (i >= LOOK_AHEAD)
			apply_change(objects, &changes[i - LOOK_AHEAD]);
	}
}

// The part of a walk that lies on the stack that was sampled.
static bool stack_bounds(const struct walk *walk, uint64_t *low, uint64_t *high)
{
	*low = *high = 0;
	vec_each (frame, &walk->frames) {
		if (!frame->sp)
			continue;
		if (!*low)
			*low = frame->sp - RED_ZONE_BYTES;
		else if (frame->sp < *high || frame->sp - *high > STACK_COPY_LIMIT)
			return true;
		*high = frame->sp;
	}
	*high = MAX(*high, walk->reach);
	return *low;
}

static void see_stack(struct memory_map *memory, const struct thread *thread,
		      const struct walk *walk)
{
	uint64_t low, high;
	if (!stack_bounds(walk, &low, &high))
		return;
	uint64_t mine = other_of(OBJECT_STACK, thread->tid);
	const struct mapping *known = space_find(&memory->others, high - 1);
	if (known && known->bias == mine && known->start <= low)
		return;
	space_map(&memory->others,
		  (struct mapping){.start = low,
				   .end = known && known->bias == mine ? known->end : high,
				   .bias = mine});
}

static bool find_own_frame(struct objects *objects, const struct thread *thread,
			   const struct walk *walk, uint64_t address, struct object *ret)
{
	uint64_t low, high;
	if (!stack_bounds(walk, &low, &high) || address < low || address >= high)
		return false;
	// A frame reaches from its own stack pointer to its caller's.
	const struct walk_frame *owner = NULL;
	vec_each (frame, &walk->frames) {
		if (owner && frame->sp > address)
			break;
		owner = frame->sp ? frame : owner;
	}
	*ret = (struct object){.kind = OBJECT_STACK, .tid = thread->tid};
	if (owner && owner->module)
		ret->frame = sink_frame(objects->sink, owner->module, owner->address, FRAME_CODE);
	return true;
}

static bool find_static(struct objects *objects, const struct process *process, uint64_t address,
			struct object *ret)
{
	const struct mapping *code = space_find_image(&process->space, address);
	if (code)
		*ret = (struct object){.kind = OBJECT_STATIC,
				       .frame = sink_frame(objects->sink, code->module,
							   address - code->bias, FRAME_DATA)};
	return code;
}

uint32_t objects_find(struct objects *objects, const struct thread *thread, const struct walk *walk,
		      uint64_t address)
{
	struct memory_map *memory = objects_process(objects, thread->process->pid);
	struct profile *profile = &objects->sink->profile;
	struct object object;
	memory->sampled = true;
	see_stack(memory, thread, walk);
	if (!address || arch_is_kernel_address(address))
		return 0;
	if (find_own_frame(objects, thread, walk, address, &object))
		return profile_add(profile, TABLE_OBJECT, &object);
	const struct mapping *region = space_find(&memory->regions, address),
			     *other = space_find(&memory->others, address);
	uint32_t site = heap_find(memory->heap, address).site;
	if (site || region)
		return allocations_object(&objects->allocations, site ? site : region->bias);
	if (find_static(objects, thread->process, address, &object))
		return profile_add(profile, TABLE_OBJECT, &object);
	if (!other)
		return 0;
	object = (struct object){.kind = other->bias >> 32};
	if (object.kind == OBJECT_STACK)
		object.tid = (uint32_t)other->bias;
	else
		object.name = strtab_add(&profile->strings,
					 strtab_get(&objects->paths, (uint32_t)other->bias));
	return profile_add(profile, TABLE_OBJECT, &object);
}
