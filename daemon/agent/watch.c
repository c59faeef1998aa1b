// SPDX-License-Identifier: GPL-2.0-or-later
/* Picking a byte to watch, and judging its next access. */
#include "daemon/agent/watch.h"

enum {
	RSP = 4,
	MOST_PASSES = 6,
	THREAD_DATA = 1 << 14, // around the thread pointer
	FREE_PASSES = 2,       // accesses without a verdict, before each may end the watch

	SMALL_BLOCKS_FOR_TICK = 4,
};

static uint64_t random_bits(int count)
{
	watcher->random = watcher->random * 6364136223846793005 + 1442695040888963407;
	return watcher->random >> (64 - count);
}

static double uniform(void)
{
	return (double)random_bits(53) / 0x1p53;
}

// Through the kernel, so that nothing faults and no watchpoint is hit.
static size_t read_memory(void *unused, uint64_t address, const uint8_t **bytes)
{
	(void)unused;
	uint64_t start = address & -(uint64_t)CHUNK_STEP;
	size_t i = MIN(watcher->chunk_count, READ_CHUNKS);
	while (i && watcher->chunks[i - 1].start != start)
		i--;
	__auto_type chunk = &watcher->chunks[i ? i - 1 : watcher->chunk_count++ % READ_CHUNKS];
	if (!i) {
		chunk->start = start;
		chunk->size = read_safely(chunk->bytes, start, CHUNK_SIZE);
	}
	*bytes = chunk->bytes + (address - start);
	return chunk->size - MIN(chunk->size, address - start);
}

static struct thread_view view_of(const ucontext_t *context)
{
	static const int order[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
				      REG_RSI, REG_RDI, REG_R8,	 REG_R9,  REG_R10, REG_R11,
				      REG_R12, REG_R13, REG_R14, REG_R15};
	const greg_t *saved = context->uc_mcontext.gregs;
	struct thread_view view = {.pc = saved[REG_RIP],
				   .flags = saved[REG_EFL],
				   .fs_base = (uintptr_t)__builtin_thread_pointer(),
				   .read = read_memory};
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		view.registers[i] = saved[order[i]];
	watcher->chunk_count = 0;
	return view;
}

// Only the first access and a waste come with a stack.
static void report(const struct watch *watch, enum finding finding, const struct thread_view *view,
		   const struct foreseen *access)
{
	static const uint8_t dwarf_order[16] = {0, 2, 1,  3,  6,  7,  5,  4,
						8, 9, 10, 11, 12, 13, 14, 15};
	struct agent_record *record = ring_begin();
	if (!record)
		return;
	struct agent_observation *seen = (void *)record->frames;
	record->kind = AGENT_OBSERVATION;
	record->address = watch->address;
	record->length = (uint64_t)watch->weight;
	*seen = (struct agent_observation){.tid = own_tid(),
					   .watch = watch - watcher->watches,
					   .kind = watch->kind,
					   .finding = finding,
					   .is_frame_slot = access->is_frame_slot,
					   .instruction = access->pc};
	for (size_t i = 0; i < ARRAY_SIZE(dwarf_order); i++)
		seen->registers[i] = view->registers[dwarf_order[i]];
	seen->registers[ARRAY_SIZE(dwarf_order)] = view->pc;
	size_t stack =
		finding == FINDING_NEEDED ? 0 : copy_stack(seen->stack, view->registers[RSP]);
	record->size = sizeof(*record) + sizeof(*seen) + stack / 8 * 8;
	ring_commit(record, false);
	ring_end();
}

static void release(struct watch *watch)
{
	watchpoint_stop(watch);
	watch->state = WATCH_FREE;
}

/*
 * With none free, two give way to one of them, by the odds of their weights, and that one carries
 * both. So the estimate has no bias against distant pairs, and the newest always gets its chance.
 * The two are the most alike, which leaves watches of very different ages.
 */
static struct watch *make_room(double *weight)
{
	struct watch *heavier = NULL, *lighter = NULL, *end = watcher->watches;
	for (size_t left = watchpoint_count(); left; left--, end++)
		if (end->state == WATCH_FREE)
			return end;
	for (struct watch *a = watcher->watches; a < end; a++)
		for (struct watch *b = watcher->watches; b < end; b++)
			if (a != b && a->kind == b->kind && a->weight >= b->weight &&
			    (!heavier ||
			     a->weight * lighter->weight < heavier->weight * b->weight)) {
				heavier = a;
				lighter = b;
			}
	if (!heavier) {
		// They cannot be merged, so a lottery frees one; whoever wins it counts double.
		lighter = watcher->watches + (size_t)(uniform() * (double)(end - watcher->watches));
		bool stays = uniform() < 0.5;
		*(stays ? &lighter->weight : weight) *= 2;
		return stays || end == watcher->watches ? NULL : lighter;
	}
	double both = heavier->weight + lighter->weight;
	bool heavier_stays = uniform() * both < heavier->weight;
	(heavier_stays ? heavier : lighter)->weight = both;
	return heavier_stays ? lighter : heavier;
}

// What the agent's hooks load and store is no waste of the program's.
static bool is_agents(uint64_t pc)
{
	extern const char __ehdr_start[] __attribute__((visibility("hidden"))),
		__etext[] __attribute__((visibility("hidden")));
	return pc >= (uintptr_t)__ehdr_start && pc < (uintptr_t)__etext;
}

static bool counts_for(const struct foreseen *access, enum waste_kind kind)
{
	return !access->is_implied && access->size <= REMEMBERED && !is_agents(access->pc) &&
	       (kind == WASTE_LOADS ? access->loads : access->stores);
}

static bool read_value(const struct watch *watch, uint8_t value[REMEMBERED])
{
	return read_safely(value, watch->first.address, watch->first.size) == watch->first.size;
}

// The kinds that were asked for take turns.
static enum waste_kind next_kind(unsigned kinds)
{
	for (unsigned turn = watcher->ticks++ % __builtin_popcount(kinds); turn--;)
		kinds &= kinds - 1;
	return kinds & -kinds;
}

static void pick(const ucontext_t *context, uint64_t instructions)
{
	const struct agent_watching *shared = &header->watching;
	struct thread_view view = view_of(context);
	struct foresight *ahead = &watcher->foresight;
	thread.small_blocks += SMALL_BLOCKS_FOR_TICK;
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		if (watcher->watches[i].state == WATCH_AWAITS_FIRST)
			release(&watcher->watches[i]);
	if (thread.is_writing || !(shared->kinds & 7))
		return;
	enum waste_kind kind = next_kind(shared->kinds & 7);
	arch_foresee(&view, ahead);
	uint64_t bytes = 0;
	for (size_t i = 0; i < ahead->count; i++)
		bytes += counts_for(&ahead->accesses[i], kind) ? ahead->accesses[i].size : 0;
	if (!bytes)
		return;
	const struct foreseen *picked = ahead->accesses;
	uint64_t offset = (uint64_t)(uniform() * (double)bytes);
	for (; !counts_for(picked, kind) || offset >= picked->size; picked++)
		offset -= counts_for(picked, kind) ? picked->size : 0;
	uint64_t address = picked->address + offset;
	bool writes_only = kind == WASTE_SILENT_STORES;
	unsigned passes = 0;
	for (const struct foreseen *access = ahead->accesses; access < picked; access++)
		passes += address - access->address < access->size &&
			  (access->stores || !writes_only);
	// In a tight loop, a later round is as good as the one that was picked.
	passes = passes > MOST_PASSES ? 0 : passes;
	double weight = (double)(instructions * bytes) * __builtin_popcount(shared->kinds & 7) /
			(watcher->post->by_instructions ? ahead->instructions : ahead->cost);
	struct watch *watch = make_room(&weight);
	if (!watch)
		return;
	*watch = (struct watch){
		WATCH_AWAITS_FIRST, kind, address, *picked, passes, weight, 0, {0}, {0}};
	if (read_value(watch, watch->latest))
		watchpoint_aim(watch);
	else
		release(watch);
}

/*
 * The first tick is at any point of a period, or a thread that lasts less than one would never be
 * seen. Outside a handler the floating-point flags and traps are the program's, so nothing rounds.
 */
uint64_t watch_begin(void)
{
	uint64_t parts = random_bits(10) + 1;
	clock_restart((double)parts / 1024);
	return header->watching.period_ns * parts / 1024;
}

// Even periods would fall into step with the program's loops.
void watch_tick(const ucontext_t *context)
{
	uint64_t instructions = atomic_exchange(&watcher->post->instructions, 0);
	if (instructions)
		pick(context, instructions);
	clock_restart(0.5 + uniform());
	if (events_ask(true))
		return;
	// Accesses may pass unseen while operf is late.
	for (size_t i = 0; i < AGENT_WATCHES; i++)
		release(&watcher->watches[i]);
	events_ask(false);
}

// An instruction that changes its operand loaded what the access before it left there.
static const uint8_t *value_of(const struct watch *watch, const struct foreseen *access,
			       const uint8_t *now)
{
	return watch->kind == WASTE_LOADS && access->stores ? watch->latest : now;
}

// Each of these two is true if the watch goes on.
static bool take_first(struct watch *watch, const struct thread_view *view, const uint8_t *now)
{
	if (watch->passes) {
		watch->passes--;
		return true;
	}
	// Foresight can be wrong, if another thread has changed what it read.
	if (view->pc != watch->first.next_pc && view->pc != watch->first.pc)
		return uniform() * MOST_PASSES >= 1;
	memcpy(watch->value, value_of(watch, &watch->first, now), sizeof(watch->value));
	report(watch, FINDING_FIRST, view, &watch->first);
	if (watch->kind == WASTE_DEAD_STORES && !watch->first.is_frame_slot)
		watch->output = output_mark();
	watch->state = WATCH_AWAITS_SECOND;
	return true;
}

// The verdict is on the whole of the second access, as far as the first covered it.
static enum finding compare(const struct watch *watch, const struct foreseen *second,
			    const uint8_t *now)
{
	const struct foreseen *first = &watch->first;
	uint64_t start = second->address ? second->address
			 : second->size == first->size
				 ? first->address
				 : watch->address & -(uint64_t)MAX(second->size, 1);
	uint64_t low = MAX(start, first->address),
		 high = MIN(start + second->size, first->address + first->size);
	enum oplens_element element = element_of_size(second->float_size);
	bool agrees = low < high && values_agree(watch->value + (low - first->address),
						 now + (low - first->address), high - low,
						 high - low == second->size ? element : OPLENS_BITS,
						 header->watching.tolerance);
	return !agrees ? FINDING_NEEDED : element ? FINDING_NEARLY_WASTED : FINDING_WASTED;
}

static bool take_second(struct watch *watch, const struct thread_view *view, const uint8_t *now)
{
	struct foreseen second = {0};
	bool found = arch_hindsight(view, watch->address, &second);
	enum finding finding = FINDING_NEEDED;
	if (watch->kind == WASTE_DEAD_STORES) {
		// A call overwrites as a store does. The kernel reads output unseen.
		bool by_call = !found && watch->address - view->registers[RSP] < 8;
		second.pc = by_call ? view->pc : second.pc;
		if ((found ? !second.loads : by_call) &&
		    (watch->first.is_frame_slot || output_mark() == watch->output))
			finding = FINDING_WASTED;
	} else if (found && counts_for(&second, watch->kind)) {
		finding = compare(watch, &second, value_of(watch, &second, now));
	} else if (watch->kind == WASTE_LOADS) {
		// Traps that give no verdict could go on for ever; the watches that survive count
		// for more.
		if (++watch->passes <= FREE_PASSES)
			return true;
		watch->weight *= 4.0 / 3;
		return uniform() < 0.75;
	}
	second.is_frame_slot |= !found && watch->first.is_frame_slot;
	report(watch, finding, view, &second);
	return false;
}

void watch_trap(struct watch *watch, const ucontext_t *context)
{
	struct thread_view view = view_of(context);
	// In a tight loop, the next trap comes before operf has stopped the watchpoint.
	if (watch->state == WATCH_FREE)
		return (void)events_ask(true);
	// This handler itself uses errno and the stack's canary.
	bool is_paused = watch->address - view.fs_base + THREAD_DATA < 2 * THREAD_DATA;
	if (is_paused) {
		watchpoint_stop(watch);
		events_ask(true);
	}
	uint8_t now[REMEMBERED] = {0};
	bool goes_on = read_value(watch, now) &&
		       (thread.is_writing ||
			(watch->state == WATCH_AWAITS_FIRST ? take_first
							    : take_second)(watch, &view, now));
	memcpy(watch->latest, now, sizeof(now));
	if (goes_on && is_paused)
		watchpoint_aim(watch);
	if (goes_on &&
	    ((!is_paused && ++watcher->traps_untold < AGENT_SHOTS / 4) || events_ask(true)))
		return;
	release(watch);
	events_ask(false);
}
