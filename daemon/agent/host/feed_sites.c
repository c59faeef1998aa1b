// SPDX-License-Identifier: GPL-2.0-or-later
/* The stacks that come with the agent's records, and the unwind rules that go back to it. */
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
	    (rule->cfa_register != arch_native.sp && rule->cfa_register != arch_native.fp))
		return (union agent_rule){.bits = 0};
	union agent_rule translated = {
		.cfa_offset = rule->cfa_offset,
		.kind = rule->cfa_register == arch_native.sp ? AGENT_RULE_SP : AGENT_RULE_FP};
	for (int i = 0; i < arch_native.saved_count; i++)
		if (arch_native.saved[i] == arch_native.fp)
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

// Publishes the rules that the recorder took to unwind the frames from `first` on.
static void publish_rules(struct feed *feed, uint32_t pid, size_t first, uint64_t generation)
{
	const struct walk *walk = recorder_last_walk(feed->recorder);
	struct agent_rule_entry *table = rules_of(feed, pid);
	for (size_t i = first; table && i < walk->frames.count && walk->frames.at[i].module; i++) {
		const struct walk_frame *frame = &walk->frames.at[i];
		if (frame->pc != frame->address + frame->bias + 1) // it was interrupted by a signal
			break;
		union agent_rule rule = translate_rule(
			rules_find(frame->module->rules, &arch_native, frame->address + 1, false));
		if (!rule.kind)
			break;
		publish(table, agent_rule_key(frame->pc, generation), rule);
	}
}

// Reads a struct agent_rest into the stack, and returns its generation.
static uint64_t read_rest(struct cursor bytes, struct user_stack *stack)
{
	const unsigned numbers[] = {arch_native.pc, arch_native.sp, arch_native.fp};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		stack->registers.value[numbers[i]] = cursor_u64(&bytes);
		stack->registers.known |= 1U << numbers[i];
	}
	uint64_t generation = cursor_u64(&bytes);
	stack->arch = &arch_native;
	stack->at_return = true;
	stack->copy = bytes.at;
	stack->copy_size = cursor_left(&bytes);
	stack->copy_end = COPY_FULL;
	return generation;
}

void feed_deliver_with_stack(struct feed *feed, const struct agent_record *record, size_t size)
{
	unsigned ending = record->ending;
	size_t frame_count = record->frame_count;
	struct cursor bytes = cursor_over(record->frames, size - sizeof(*record));
	struct user_stack stack = {.frame_count = MIN(frame_count, cursor_left(&bytes) / 8),
				   .frames_end = ending == ENDING_ROOT	     ? FRAMES_AT_ROOT
						 : ending == ENDING_NO_RULE  ? FRAMES_NO_RULE
						 : ending == ENDING_TOO_DEEP ? FRAMES_TOO_DEEP
									     : FRAMES_GO_ON};
	stack.frames = cursor_take(&bytes, stack.frame_count, 8);
	uint64_t generation = stack.frames_end == FRAMES_GO_ON ? read_rest(bytes, &stack) : 0;
	struct heap_change *change = &feed->changes[feed->change_count - 1];
	change->stack = &stack;
	feed_deliver_changes(feed);
	change->stack = NULL;
	if (stack.frames_end == FRAMES_GO_ON)
		publish_rules(feed, change->pid, stack.frame_count, generation);
}
