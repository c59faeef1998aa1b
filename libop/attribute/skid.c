// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/skid.h"

// How deep the calls within a skid can go, a system call's included; and how many can return.
enum { MOST_CALLS = 16, MOST_RETURNS = 4 };

static bool same_function(const struct skid *skid, struct walk_frame a, struct walk_frame b)
{
	if (!a.module || a.module != b.module)
		return false;
	if (a.address == b.address)
		return true;
	if (a.module->image->kind != IMAGE_KERNEL) {
		uint64_t start = rules_function(a.module->rules, a.address);
		return start && start == rules_function(a.module->rules, b.address);
	}
	const struct symbol *symbol =
		!a.module->image->problem ? kallsyms_find(skid->kallsyms, a.address) : NULL;
	uint64_t start = symbol ? symbol->start : 0;
	symbol = start ? kallsyms_find(skid->kallsyms, b.address) : NULL;
	return symbol && symbol->start == start;
}

static bool returns_soon(const struct skid *skid, uint64_t address)
{
	return !skid->in_kernel && skid->sampled.module &&
	       rules_returns_soon(skid->sampled.module->rules, address);
}

// A function that is over from start to end within a skid may have been called again meanwhile.
static bool is_brief(const struct skid *skid)
{
	struct walk_frame sampled = skid->sampled;
	return returns_soon(skid, sampled.address) &&
	       returns_soon(skid, rules_function(sampled.module->rules, sampled.address));
}

// Whether the sampled call may have ended, given the frame that the interrupt came in.
static bool may_have_returned(const struct skid *skid, struct walk_frame interrupted)
{
	bool is_further_on = same_function(skid, skid->sampled, interrupted) &&
			     interrupted.address > skid->sampled.address;
	return is_further_on ? is_brief(skid) : returns_soon(skid, skid->sampled.address);
}

static void drop_innermost(struct walk *walk, size_t count)
{
	walk->frames.count -= count;
	memmove(walk->frames.at, walk->frames.at + count,
		walk->frames.count * sizeof(*walk->frames.at));
}

static void mark_skid_at(struct walk *walk, size_t index)
{
	vec_push(&walk->frames, {0});
	struct walk_frame *at = walk->frames.at + index;
	memmove(at + 1, at, (walk->frames.count - 1 - index) * sizeof(*at));
	*at = (struct walk_frame){.address = WALK_SKID};
}

void skid_place(const struct skid *skid, struct walk *walk)
{
	for (size_t i = 0; i < MIN(walk->frames.count, MOST_CALLS); i++) {
		if (!same_function(skid, walk->frames.at[i], skid->sampled))
			continue;
		bool called_anew = may_have_returned(skid, walk->frames.at[0]);
		drop_innermost(walk, i + called_anew);
		if (!called_anew)
			return;
		break;
	}
	if (walk->frames.count)
		mark_skid_at(walk, 0);
}

enum link { LINK_UNKNOWN, LINK_PROVEN, LINK_BROKEN }; // a tail call also breaks one

// Whether the call in the frame after this one leads to this one's function.
static enum link link_to_caller(const struct walk_frame *frame)
{
	const struct walk_frame *caller = frame + 1;
	uint64_t target =
		caller->module ? rules_call_target(caller->module->rules, caller->address + 1) : 0;
	if (!target)
		return LINK_UNKNOWN;
	return caller->module == frame->module &&
			       target == rules_function(frame->module->rules, frame->address)
		       ? LINK_PROVEN
		       : LINK_BROKEN;
}

/*
 * A walk from the sampled instruction reads return addresses that later calls may have replaced.
 * Returns the index of the first frame that is in doubt, or 0.
 */
static size_t find_doubtful_frame(const struct skid *skid, const struct walk *walk,
				  struct walk_frame interrupted)
{
	if (walk->frames.count < 2)
		return 1;
	// A second call from elsewhere would leave a return address that looks as good.
	bool is_in_caller = false;
	for (size_t i = 1; i < MIN(walk->frames.count, MOST_RETURNS + 1); i++)
		is_in_caller |= same_function(skid, walk->frames.at[i], interrupted);
	if (is_in_caller ? is_brief(skid) : may_have_returned(skid, interrupted))
		return 1;
	for (size_t i = 0; i + 1 < MIN(walk->frames.count, MOST_RETURNS + 1); i++) {
		const struct walk_frame *frame = &walk->frames.at[i];
		// If the registers may be the interrupt's, the first return address must prove
		// them.
		bool needs_proof = !i && skid->record->event->moment != MOMENT_AFTER;
		if (!needs_proof && same_function(skid, *frame, interrupted))
			break;
		enum link link = link_to_caller(frame);
		if (link == LINK_BROKEN || (link == LINK_UNKNOWN && needs_proof))
			return i + 1;
	}
	return 0;
}

static bool is_sound(enum walk_end end)
{
	return end != WALK_BAD_FRAME && end != WALK_UNMAPPED && end != WALK_NO_COPY;
}

// Unwinds as if the registers were those that the sampled instruction left. False if that is not
// credible.
static bool unwind_from_sample(const struct skid *skid, struct walk_input input,
			       struct walk_frame interrupted, struct walk *walk, enum walk_end *end)
{
	input.chain.length = 0;
	// At the first level of precision, the sampled address is that of the next instruction.
	const struct stream_event *event = skid->record->event;
	if (skid->sampled.module && event->moment != MOMENT_INTERRUPT &&
	    event->attr.precise_ip > 1) {
		struct effect effect =
			rules_effect(skid->sampled.module->rules, skid->sampled.address);
		input.registers.value[input.arch->pc] += effect.length;
		input.registers.value[input.arch->sp] -= effect.stack_change;
	}
	*end = walk_stack(skid->user, &input, walk);
	size_t doubtful = find_doubtful_frame(skid, walk, interrupted);
	if (!doubtful)
		return is_sound(*end);
	if (*end != WALK_ROOT ||
	    (event->moment == MOMENT_EITHER && same_function(skid, skid->sampled, interrupted)))
		return false;
	mark_skid_at(walk, doubtful);
	return true;
}

// Whether to believe a walk from the interrupt's address, with registers that may not be its own.
static bool is_proven(const struct skid *skid, const struct walk *walk, enum walk_end end)
{
	if (end != WALK_ROOT || walk->frames.count < 2)
		return false;
	enum link link = link_to_caller(walk->frames.at);
	return link == LINK_PROVEN ||
	       (link == LINK_UNKNOWN && skid->record->event->moment != MOMENT_AFTER);
}

enum walk_end skid_unwind(const struct skid *skid, const struct walk_input *input,
			  struct walk *walk, bool *placed)
{
	// The kernel has put the sampled address among the registers. Only the chain has the other.
	uint64_t interrupted_pc = input->chain.length ? chain_at(input->chain, 0) : 0;
	enum moment moment = skid->record->event->moment;
	struct walk_input at_interrupt = *input;
	if (interrupted_pc)
		at_interrupt.registers.value[input->arch->pc] = interrupted_pc;
	if (skid->in_kernel || (moment == MOMENT_INTERRUPT && interrupted_pc))
		return walk_stack(skid->user, &at_interrupt, walk);

	enum walk_end end;
	*placed = unwind_from_sample(skid, *input, walk_frame_at(skid->user, interrupted_pc), walk,
				     &end);
	if (*placed)
		return end;
	walk->frames.count = walk->reach = 0;
	if (!interrupted_pc ||
	    !is_proven(skid, walk, walk_stack(skid->user, &at_interrupt, walk))) {
		walk->frames.count = 0;
		return WALK_SKIDDED;
	}
	// These registers were not the interrupt's, so the walk can only show where it was.
	*placed = moment == MOMENT_AFTER;
	if (*placed) {
		drop_innermost(walk, same_function(skid, walk->frames.at[0], skid->sampled));
		mark_skid_at(walk, 0);
	}
	return WALK_ROOT;
}
