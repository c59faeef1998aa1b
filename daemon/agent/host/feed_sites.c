// SPDX-License-Identifier: GPL-2.0-or-later
/* The contexts that come with the agent's records, and the unwind rules that go back to it. */
#include "daemon/agent/host/feed.h"

// The one that the process has now: the oldest that has not been retired.
static struct agent_rule_entry *rules_of(struct feed *feed, uint32_t pid)
{
	uint64_t found = map_get(&feed->rules_slots, pid), oldest_ns = UINT64_MAX;
	for (uint32_t index = 0, count = found ? 0 : feed_slots_in_use(feed); index < count;
	     index++) {
		const struct agent_slot *slot = &feed->header->slots[index];
		if (slot->state == SLOT_RULES && slot->pid == pid && slot->claimed_ns < oldest_ns) {
			oldest_ns = slot->claimed_ns;
			found = index + 1;
			map_put(&feed->rules_slots, pid, found);
		}
	}
	return found ? (void *)feed_slot(feed, found - 1) : NULL;
}

// Frames that need more than the stack and frame pointers get no rule, and are always sent whole.
static union agent_rule translate_rule(const struct rule *rule)
{
	if (rule->kind == RULE_ROOT || rule->kind == RULE_NONE || rule->kind == RULE_GUESS)
		return (union agent_rule){.kind = rule->kind == RULE_ROOT ? AGENT_RULE_ROOT
									  : AGENT_RULE_NONE};
	if (rule->kind != RULE_COMPACT || rule->signal ||
	    (rule->cfa_register != arch_64.sp && rule->cfa_register != arch_64.fp))
		return (union agent_rule){.bits = 0};
	union agent_rule translated = {.cfa_offset = rule->cfa_offset,
				       .kind = rule->cfa_register == arch_64.sp ? AGENT_RULE_SP
										: AGENT_RULE_FP};
	for (int i = 0; i < arch_64.saved_count; i++)
		if (arch_64.saved[i] == arch_64.fp)
			translated.fp_offset = rule->saved[i];
	return translated;
}

static void publish(struct agent_rule_entry *table, uint64_t key, union agent_rule rule)
{
	uint32_t home = agent_rule_home(key);
	struct agent_rule_entry *entry = &table[home];
	for (uint32_t probe = 0; probe < AGENT_RULE_PROBES; probe++) {
		struct agent_rule_entry *tried = &table[(home + probe) % AGENT_RULES];
		if (tried->key == key)
			return;
		if (!tried->key) {
			entry = tried;
			break;
		}
	}
	entry->key = 1; // no rule's key, and not free either
	entry->rule = rule.bits;
	entry->key = key;
}

// Unwinds the stack that came with a record, and publishes the rules that it took.
static enum walk_end finish_walk(struct feed *feed, uint32_t pid, const address_space *space,
				 struct cursor bytes)
{
	struct walk_input input = {.arch = &arch_64, .at_return = true};
	uint64_t pc = cursor_u64(&bytes), sp = cursor_u64(&bytes), fp = cursor_u64(&bytes),
		 generation = cursor_u64(&bytes);
	input.registers.value[arch_64.pc] = pc;
	input.registers.value[arch_64.sp] = sp;
	input.registers.value[arch_64.fp] = fp;
	input.registers.known = 1U << arch_64.pc | 1U << arch_64.sp | 1U << arch_64.fp;
	input.stack = (struct stack_copy){bytes.at, sp, cursor_left(&bytes)};
	input.stack_goes_on = true;
	size_t first = feed->walk.frames.count;
	enum walk_end end = walk_stack(space, &input, &feed->walk);

	struct agent_rule_entry *table = rules_of(feed, pid);
	for (size_t i = first;
	     table && i < feed->walk.frames.count && feed->walk.frames.at[i].module; i++) {
		const struct walk_frame *frame = &feed->walk.frames.at[i];
		if (frame->pc != frame->address + frame->bias + 1) // it was interrupted by a signal
			break;
		union agent_rule rule = translate_rule(
			rules_find(frame->module->rules, &arch_64, frame->address + 1, false));
		if (!rule.kind)
			break;
		publish(table, agent_rule_key(frame->pc, generation), rule);
	}
	return end;
}

uint32_t feed_site(struct feed *feed, struct recorder *recorder, struct memory_map *memory,
		   const struct agent_record *record, size_t size)
{
	static const enum walk_end ends[] = {[ENDING_ROOT] = WALK_ROOT,
					     [ENDING_NO_RULE] = WALK_NO_RULE,
					     [ENDING_TOO_DEEP] = WALK_SHORT_COPY};
	struct allocations *allocations = &recorder->objects->allocations;
	uint64_t hash = record->context;
	unsigned ending = record->ending;
	uint32_t site =
		ending < ENDING_UNWOUND_BY_READER ? map_get(&memory->ledger.known_sites, hash) : 0;
	if (site || ending == ENDING_KNOWN)
		return site;
	const address_space *space =
		&tasks_thread(&recorder->tasks,
			      &(struct record){.pid = memory->pid, .tid = memory->pid})
			 ->process->space;
	struct cursor bytes = cursor_over(record->frames, size - sizeof(*record));
	feed->walk.frames.count = 0;
	for (size_t left = record->frame_count; left && cursor_left(&bytes); left--)
		vec_push(&feed->walk.frames, walk_frame_at(space, cursor_u64(&bytes) - 1));
	enum walk_end end = ending < ENDING_UNWOUND_BY_READER
				    ? ends[ending]
				    : finish_walk(feed, memory->pid, space, bytes);
	site = allocations_site(allocations, &memory->ledger, &feed->walk, end);
	if (ending < ENDING_UNWOUND_BY_READER)
		map_put(&memory->ledger.known_sites, hash, site);
	return site;
}
