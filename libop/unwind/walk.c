// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/unwind/walk.h"

enum {
	SIGNAL_FRAME_LIMIT = 64,
	RED_ZONE_BYTES = 128,
	// Each run of so many frames is charged to the author of its last, at about what it costs.
	CHARGED_FRAMES = 1024,
	FRAME_NS = 16,
};

// Not an end: the step found the caller.
#define WALK_ON WALK_ENDS

const char *walk_end_cause(enum walk_end end)
{
	static const char *const causes[WALK_ENDS] = {
		[WALK_ROOT] = "",
		[WALK_SHORT_COPY] = "the stack was deeper than the copy",
		[WALK_LARGE_FRAME] = "one frame is larger than any copy that the kernel makes",
		[WALK_ABSENT_PAGE] = "the copy ended at a stack page that was not in memory",
		[WALK_OTHER_STACK] = "a signal handler ran on another stack",
		[WALK_SWITCHED] = "the Go runtime had moved to another stack",
		[WALK_NO_RULE] = "the code has no unwind information",
		[WALK_UNMAPPED] = "the code was in no known mapping",
		[WALK_BAD_FRAME] = "the unwind information led to no valid caller",
		[WALK_NO_COPY] = "the sample has no copy of the stack",
		[WALK_CHAIN_ENDS] = "the recorded frame pointers lead to no known root",
		[WALK_MALFORMED] = "the code's file is malformed",
		[WALK_OVER_LIMIT] =
			"unwinding would have taken more time or memory than one user may",
		[WALK_SKIDDED] = "the program had moved on when its stack was copied",
		[WALK_BACKLOG] = "the copy was dropped because the profiler had fallen behind",
	};
	return causes[end];
}

struct walker {
	const struct walk_input *input;
	const struct arch *arch;
	struct registers registers;
	size_t chained; // return addresses used from the kernel's chain, once past the copy
	int signals;
	uint64_t cfa; // of the last compact rule
};

static bool is_known(const struct registers *registers, unsigned number)
{
	return registers->known >> number & 1;
}

static void set_register(struct registers *registers, unsigned number, uint64_t value)
{
	registers->value[number] = value;
	registers->known |= 1U << number;
}

// Why the address, which the walk needs, is not in the copy.
static enum walk_end explain_missing(const struct walker *walker, uint64_t address)
{
	const struct stack_copy *stack = &walker->input->stack;
	uint64_t sp = walker->registers.value[walker->arch->sp];
	if (!stack->size && walker->input->stack_goes_on)
		return WALK_NO_COPY;
	if (walker->signals && sp - stack->start > stack->size)
		return WALK_OTHER_STACK;
	if (address < sp || address - sp > 1 << 30)
		return WALK_BAD_FRAME;
	if (address - sp > STACK_COPY_LIMIT)
		return WALK_LARGE_FRAME;
	return walker->input->stack_goes_on ? WALK_SHORT_COPY : WALK_ABSENT_PAGE;
}

/*
 * Sets a register from its slot. After an epilogue's `pop`, CFI still names a slot that is now
 * below the stack pointer, and so not in the copy; but then the register has the value.
 */
static void restore(const struct walker *walker, struct registers *registers, unsigned number,
		    uint64_t slot)
{
	const struct stack_copy *stack = &walker->input->stack;
	if (stack_read(stack, slot, walker->arch->word, &registers->value[number]))
		registers->known |= 1U << number;
	else if (stack->start - slot - 1 >= RED_ZONE_BYTES)
		registers->known &= ~(1U << number);
}

// Where the present frame pointer lies in the kernel's chain, counted from 1; or 0.
static size_t position_in_chain(const struct walker *walker)
{
	const struct walk_input *input = walker->input;
	uint64_t link = input->registers.value[walker->arch->fp];
	for (size_t position = 1; position < input->chain.length; position++) {
		if (link == walker->registers.value[walker->arch->fp])
			return position;
		if (!stack_read(&input->stack, link, walker->arch->word, &link))
			break;
	}
	return 0;
}

static bool is_standard_frame(const struct arch *arch, const struct rule *rule)
{
	bool standard = rule->kind == RULE_COMPACT && rule->cfa_register == arch->fp &&
			rule->cfa_offset == 2 * arch->word;
	for (int i = 0; i < arch->saved_count; i++)
		standard &= arch->saved[i] != arch->fp || rule->saved[i] == -2 * arch->word;
	return standard;
}

/*
 * Past the copy, the kernel's frame-pointer chain is right for as long as each function's CFI
 * says that it keeps a standard frame.
 */
static bool step_by_chain(struct walker *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	size_t position = !is_standard_frame(arch, rule) ? 0
			  : walker->chained		 ? walker->chained + 1
							 : position_in_chain(walker);
	if (!position || position >= walker->input->chain.length)
		return false;
	walker->chained = position;
	walker->registers.value[arch->pc] = chain_at(walker->input->chain, position);
	return true;
}

static enum walk_end step_compact(struct walker *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	struct registers *registers = &walker->registers;
	if (!is_known(registers, rule->cfa_register))
		return WALK_BAD_FRAME;
	uint64_t cfa = registers->value[rule->cfa_register] + rule->cfa_offset;
	walker->cfa = cfa;
	if (cfa <= registers->value[arch->sp])
		return WALK_BAD_FRAME;
	if (!stack_read(&walker->input->stack, cfa - arch->word, arch->word,
			&registers->value[arch->pc]))
		return explain_missing(walker, cfa);
	uint32_t preserved = 1U << arch->sp | 1U << arch->pc;
	for (int i = 0; i < arch->saved_count; i++) {
		if (rule->saved[i] == RULE_LOST_REGISTER)
			continue;
		preserved |= 1U << arch->saved[i];
		if (rule->saved[i])
			restore(walker, registers, arch->saved[i], cfa + rule->saved[i]);
	}
	registers->known &= preserved;
	registers->value[arch->sp] = cfa;
	return WALK_ON;
}

static enum walk_end step_general(struct walker *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	struct expression_input input = {&walker->registers, &walker->input->stack, arch->word, 0};
	Dwarf_Op storage[3], *ops;
	size_t count;
	if (dwarf_frame_cfa(rule->frame, &ops, &count) != 0)
		return WALK_BAD_FRAME;
	uint64_t cfa, sp = walker->registers.value[arch->sp], return_slot = 0;
	enum expression_result result = expression_evaluate(ops, count, &input, &cfa);
	if (result > EXPRESSION_VALUE)
		return result == EXPRESSION_UNREADABLE ? explain_missing(walker, sp)
						       : WALK_BAD_FRAME;
	input.cfa = cfa;

	struct registers caller = walker->registers;
	uint32_t preserved = 0;
	for (int i = 0; i < arch->saved_count; i++)
		preserved |= 1U << arch->saved[i];
	caller.known &= preserved;
	set_register(&caller, arch->sp, cfa);
	int return_column = dwarf_frame_info(rule->frame, NULL, NULL, NULL);
	for (int number = 0; number <= arch->pc; number++) {
		if (dwarf_frame_register(rule->frame, number == arch->pc ? return_column : number,
					 storage, &ops, &count) != 0 ||
		    !count)
			continue;
		uint64_t value = 0;
		result = expression_evaluate(ops, count, &input, &value);
		if (result == EXPRESSION_VALUE)
			set_register(&caller, number, value);
		else if (result == EXPRESSION_ADDRESS)
			restore(walker, &caller, number, value);
		else
			caller.known &= ~(1U << number);
		if (number == arch->pc)
			return_slot = value;
	}
	if (!is_known(&caller, arch->pc))
		return explain_missing(walker, return_slot);
	// vfork keeps its return address in a register, and so its frame may have no size.
	bool moved = caller.value[arch->sp] > sp ||
		     (caller.value[arch->sp] == sp && sp == walker->input->stack.start);
	if (!is_known(&caller, arch->sp) ||
	    (rule->signal ? ++walker->signals > SIGNAL_FRAME_LIMIT : !moved))
		return WALK_BAD_FRAME;
	walker->registers = caller;
	return WALK_ON;
}

static enum walk_end end_without_rule(enum rule_absence absence)
{
	static const enum walk_end ends[] = {[ABSENT_FROM_FILE] = WALK_NO_RULE,
					     [ABSENT_SWITCHES] = WALK_SWITCHED,
					     [ABSENT_MALFORMED] = WALK_MALFORMED,
					     [ABSENT_OVER_LIMIT] = WALK_OVER_LIMIT};
	return ends[absence];
}

// libdw parses a general rule's expressions only now.
static enum walk_end step_guarded(struct walker *walker, struct rules *rules,
				  const struct rule *rule)
{
	if (rules_refusal(rules))
		return end_without_rule(rules_refusal(rules));
	GUARD_OR_RETURN(rules_guard(rules), WALK_MALFORMED);
	return step_general(walker, rule);
}

static enum walk_end step(struct walker *walker, struct rules *rules, const struct rule *rule)
{
	if (rule->kind == RULE_ROOT)
		return WALK_ROOT;
	if (rule->kind == RULE_NONE)
		return end_without_rule(rule->absence);
	enum walk_end end = WALK_SHORT_COPY;
	if (!walker->chained)
		end = rule->kind == RULE_GENERAL ? step_guarded(walker, rules, rule)
						 : step_compact(walker, rule);
	if (end == WALK_ON)
		return end;
	if (rule->kind == RULE_GUESS && end != WALK_SHORT_COPY && end != WALK_NO_COPY)
		return WALK_NO_RULE;
	return end != WALK_BAD_FRAME && step_by_chain(walker, rule) ? WALK_ON : end;
}

struct walk_frame walk_frame_at(const address_space *space, uint64_t address)
{
	const struct mapping *mapping = space_find(space, address);
	return mapping ? (struct walk_frame){.module = mapping->module,
					     .address = address - mapping->bias}
		       : (struct walk_frame){0};
}

enum walk_end walk_chain(const address_space *space, struct chain chain, struct walk *walk)
{
	bool gap = false;
	for (size_t i = 0; i < chain.length; i++) {
		struct walk_frame frame = walk_frame_at(space, chain_at(chain, i) - (i > 0));
		const struct arch *arch;
		const struct rule *rule =
			frame.module ? rules_find_in_file(frame.module->rules,
							  frame.address + (i > 0), i == 0, &arch)
				     : NULL;
		// Code without frame pointers leads the kernel into words that are no return
		// addresses.
		if (i && (!frame.module || (rule && rule->kind == RULE_NOT_CALLED)))
			break;
		if (gap)
			vec_push(&walk->frames, {.address = WALK_GAP});
		vec_push(&walk->frames, frame);
		walk->guessed |= i > 0;
		if (rule && rule->kind == RULE_ROOT)
			return WALK_ROOT;
		gap = rule && rule->kind != RULE_GUESS && !is_standard_frame(arch, rule);
	}
	return WALK_CHAIN_ENDS;
}

/*
 * Whether the sampled code may have no frame of its own, so that the frame pointer is its caller's:
 * if it has a symbol, for want of a prologue; otherwise, if a return address is on top of the
 * stack.
 */
static bool may_lack_frame(const address_space *space, const struct walk_input *input,
			   const struct rule *guess)
{
	const struct arch *arch = input->arch;
	if (!guess->unproven || guess->function)
		return guess->unproven;
	uint64_t sp = input->registers.value[arch->sp], word;
	for (uint64_t at = sp; at < MIN(sp + 2 * arch->word, input->registers.value[arch->fp]);
	     at += arch->word)
		if (stack_read(&input->stack, at, arch->word, &word) && space_find(space, word))
			return true;
	return false;
}

static enum walk_end walk_frames(const address_space *space, const struct walk_input *input,
				 struct walk *walk)
{
	struct walker walker = {.input = input, .arch = input->arch, .registers = input->registers};
	const struct mapping *mapping = NULL;
	struct rule rule = {.kind = RULE_NONE, .signal = !input->at_return}; // the callee's
	for (size_t depth = 0; depth < STACK_COPY_LIMIT / 4; depth++) {
		uint64_t pc = walker.registers.value[walker.arch->pc];
		bool exact = rule.signal, guessed = rule.kind == RULE_GUESS;
		if (!mapping || pc - !exact - mapping->start >= mapping->end - mapping->start)
			mapping = space_find(space, pc - !exact);
		if (!mapping && !depth)
			vec_push(&walk->frames, {0});
		if (!mapping)
			return guessed ? WALK_NO_RULE : WALK_UNMAPPED;

		struct module *module = mapping->module;
		uint64_t address = pc - mapping->bias;
		if (guessed) {
			const struct walk_frame *callee = &walk->frames.at[walk->frames.count - 1];
			if (!rules_confirm_guess(module->rules, address, callee->module->rules,
						 callee->address, &rule))
				return end_without_rule(rules_refusal(module->rules));
			walk->guessed |= rule.cfa_register == walker.arch->fp;
			if (depth == 1 && may_lack_frame(space, input, &rule))
				vec_push(&walk->frames, {.address = WALK_GAP});
		}
		if ((depth + 1) % CHARGED_FRAMES == 0) {
			if (!account_has_time(module->image->account))
				return WALK_OVER_LIMIT;
			account_spend(module->image->account, (uint64_t)CHARGED_FRAMES * FRAME_NS);
		}
		rule = *rules_find(module->rules, walker.arch, address, exact);
		if (rule.kind == RULE_NOT_CALLED)
			return WALK_BAD_FRAME;
		// A trampoline is returned to without having made a call.
		vec_push(&walk->frames,
			 {module, address - !(exact || rule.signal), pc, mapping->bias,
			  walker.chained ? 0 : walker.registers.value[walker.arch->sp]});
		enum walk_end end = step(&walker, module->rules, &rule);
		if (rule.kind == RULE_COMPACT && !walker.chained && end >= WALK_SHORT_COPY &&
		    end <= WALK_ABSENT_PAGE)
			walk->reach = walker.cfa;
		if (end != WALK_ON)
			return end;
	}
	return WALK_BAD_FRAME;
}

enum walk_end walk_stack(const address_space *space, const struct walk_input *input,
			 struct walk *walk)
{
	size_t first = walk->frames.count;
	enum walk_end end = walk_frames(space, input, walk);
	/*
	 * A walk that runs into rubbish went astray somewhere before, as while an exception is
	 * being delivered. Only frames up to the last call that provably leads to its callee are
	 * kept.
	 */
	while ((end == WALK_BAD_FRAME || end == WALK_UNMAPPED) && walk->frames.count > first + 1) {
		const struct walk_frame *caller = &walk->frames.at[walk->frames.count - 1],
					*callee = caller - 1;
		if (caller->module && caller->module == callee->module &&
		    rules_calls_directly(caller->module->rules, caller->address + 1,
					 callee->address))
			break;
		walk->frames.count--;
	}
	return end;
}
