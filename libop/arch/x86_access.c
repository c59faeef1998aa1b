// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/access.h"

#include "libop/arch/x86_decode.h"

enum { LOOK_BACK = 10, LOOP_LIMIT = 128, NO_REGISTER = 255 };

static bool decode_listed(const struct listing *listing, size_t index, struct instruction *ret)
{
	uint32_t offset = listing->at[index].offset;
	return decode(&arch_native, listing->code + offset, listing->size - offset, ret);
}

// The DWARF number of the general register that holds this one.
static uint8_t number_of(ZydisRegister name)
{
	static const uint8_t numbers[] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
	return ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64
		       ? numbers[ZydisRegisterGetId(whole)]
		       : NO_REGISTER;
}

// The number of an operand that is a whole 64-bit register.
static uint8_t whole_register(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->size == 64
		       ? number_of(operand->reg.value)
		       : NO_REGISTER;
}

static uint32_t registers_written(const struct instruction *it, bool *stores)
{
	uint32_t written = 0;
	for (const ZydisDecodedOperand *operand = it->operands;
	     operand < it->operands + it->is.operand_count; operand++) {
		if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		*stores |= operand->type == ZYDIS_OPERAND_TYPE_MEMORY;
		unsigned number = operand->type == ZYDIS_OPERAND_TYPE_REGISTER
					  ? number_of(operand->reg.value)
					  : NO_REGISTER;
		written |= number != NO_REGISTER ? 1U << number : 0;
	}
	return written;
}

// Pushes, pops and calls are left out: they only ever touch the top of the stack.
static const ZydisDecodedOperand *memory_operand(const struct instruction *it)
{
	ZydisInstructionCategory category = it->is.meta.category;
	if (category == ZYDIS_CATEGORY_NOP || category == ZYDIS_CATEGORY_WIDENOP ||
	    category == ZYDIS_CATEGORY_PREFETCH ||
	    it->is.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
		return NULL;
	const ZydisDecodedOperand *found = NULL;
	size_t count = category == ZYDIS_CATEGORY_STRINGOP ? it->is.operand_count
							   : it->is.operand_count_visible;
	for (const ZydisDecodedOperand *operand = it->operands; operand < it->operands + count;
	     operand++)
		if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
		    (operand->mem.type == ZYDIS_MEMOP_TYPE_MEM ||
		     operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB))
			found = operand; // of a string copy, the source
	return found;
}

/*
 * The address as a sum, while instructions are undone one by one. A term is `pending` while it
 * stands for a register as it was at that point and is no longer.
 */
struct sum {
	struct way *way;
	bool pending[MOST_TERMS], overflowed, lost_term;
	uint32_t changed; // registers written between that point and the sample
	bool stored;	  // and memory
};

static void add_term(struct sum *sum, struct term term)
{
	struct way *way = sum->way;
	if (term.number == NO_REGISTER || way->term_count == MOST_TERMS) {
		sum->lost_term = true;
		return;
	}
	sum->pending[way->term_count] = sum->changed >> term.number & 1;
	way->terms[way->term_count++] = term;
}

static void add_operand(struct sum *sum, const ZydisDecodedOperand *operand, int64_t factor,
			uint64_t next_address)
{
	sum->way->constant += (int64_t)((uint64_t)factor * operand->mem.disp.value);
	if (operand->mem.base == ZYDIS_REGISTER_RIP) {
		sum->way->constant += (int64_t)((uint64_t)factor * next_address);
		sum->way->biases += (int)factor;
	} else if (operand->mem.base != ZYDIS_REGISTER_NONE) {
		add_term(sum,
			 (struct term){.factor = factor, .number = number_of(operand->mem.base)});
	}
	if (operand->mem.index != ZYDIS_REGISTER_NONE)
		add_term(sum, (struct term){.factor = factor * operand->mem.scale,
					    .number = number_of(operand->mem.index)});
}

static bool is_stack_slot(const ZydisDecodedOperand *operand)
{
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
	       operand->mem.index == ZYDIS_REGISTER_NONE &&
	       (operand->mem.base == ZYDIS_REGISTER_RSP || operand->mem.base == ZYDIS_REGISTER_RBP);
}

// Adds what an instruction made a register of. False if that cannot be put as a sum.
static bool add_definition(struct sum *sum, const struct instruction *it, struct term term,
			   uint64_t next_address)
{
	const ZydisDecodedOperand *source = &it->operands[1];
	bool immediate = source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
	if (it->is.operand_count_visible != 2 || whole_register(&it->operands[0]) != term.number ||
	    term.factor > 1 << 20)
		return false;
	if (it->is.mnemonic == ZYDIS_MNEMONIC_LEA) {
		add_operand(sum, source, term.factor, next_address);
	} else if (it->is.mnemonic == ZYDIS_MNEMONIC_SHL && immediate && source->imm.value.u < 20) {
		add_term(sum, (struct term){.factor = term.factor << source->imm.value.u,
					    .number = term.number});
	} else if (it->is.mnemonic == ZYDIS_MNEMONIC_MOV || it->is.mnemonic == ZYDIS_MNEMONIC_ADD) {
		if (immediate)
			sum->way->constant +=
				(int64_t)((uint64_t)term.factor * source->imm.value.u);
		else if (is_stack_slot(source) && !sum->stored &&
			 !(sum->changed >> number_of(source->mem.base) & 1))
			add_term(sum, (struct term){term.factor, (int32_t)source->mem.disp.value,
						    number_of(source->mem.base), true});
		else if (whole_register(source) != NO_REGISTER)
			add_term(sum, (struct term){.factor = term.factor,
						    .number = whole_register(source)});
		else
			return false;
		if (it->is.mnemonic == ZYDIS_MNEMONIC_ADD)
			add_term(sum, term);
	} else {
		return false;
	}
	return true;
}

static void remove_term(struct sum *sum, size_t index)
{
	size_t last = --sum->way->term_count;
	sum->way->terms[index] = sum->way->terms[last];
	sum->pending[index] = sum->pending[last];
}

static void undo(struct sum *sum, const struct instruction *it, uint64_t next_address)
{
	struct way *way = sum->way;
	bool stores = false, copies = it->is.mnemonic == ZYDIS_MNEMONIC_MOV &&
				      whole_register(&it->operands[0]) != NO_REGISTER;
	uint32_t written = registers_written(it, &stores);
	struct term defined[MOST_TERMS];
	size_t count = 0;
	for (size_t i = way->term_count; i--;) {
		if (!sum->pending[i])
			continue;
		if (written >> way->terms[i].number & 1) {
			defined[count++] = way->terms[i];
			remove_term(sum, i);
		} else if (copies && whole_register(&it->operands[1]) == way->terms[i].number &&
			   !(sum->changed & written)) {
			way->terms[i].number = whole_register(&it->operands[0]); // a copy survives
			sum->pending[i] = false;
		}
	}
	sum->changed |= written;
	sum->stored |= stores;
	while (count--)
		sum->lost_term |= !add_definition(sum, it, defined[count], next_address);
}

// Whether a loop around the instruction gets its pointer from nothing but the node before.
static bool follows_pointers(const struct listing *listing, size_t index, uint8_t pointer)
{
	for (size_t end = index + 1; end < MIN(listing->count, index + LOOP_LIMIT); end++) {
		const struct listed *branch = &listing->at[end];
		size_t head = branch->flow == FLOW_BRANCH || branch->flow == FLOW_JUMP
				      ? listing_find(listing, branch->target)
				      : listing->count;
		if (head > index || index - head > LOOP_LIMIT)
			continue;
		struct instruction it;
		bool stores = false, only_follows = true;
		for (size_t i = head; i < end && only_follows && decode_listed(listing, i, &it);
		     i++) {
			const ZydisDecodedOperand *source = memory_operand(&it);
			bool follows = it.is.meta.category == ZYDIS_CATEGORY_CMOV ||
				       (it.is.mnemonic == ZYDIS_MNEMONIC_MOV && source &&
					number_of(source->mem.base) == pointer);
			bool clobbered_by_call = listing->at[i].flow == FLOW_CALL && pointer != 3 &&
						 pointer != arch_native.fp && pointer < 12;
			only_follows =
				!clobbered_by_call &&
				(follows || !(registers_written(&it, &stores) >> pointer & 1));
		}
		return only_follows;
	}
	return false;
}

// With a term lost, a lone pointer that remains is the start of the array that was indexed.
static void settle(struct sum *sum)
{
	struct way *way = sum->way;
	for (size_t i = way->term_count; i--;) {
		sum->lost_term |= sum->pending[i];
		if (sum->pending[i])
			remove_term(sum, i);
	}
	for (size_t i = way->term_count; sum->lost_term && i--;)
		if (way->terms[i].factor != 1)
			remove_term(sum, i);
	bool one_pointer = way->term_count + way->biases == 1 ||
			   (!way->term_count && way->constant >= 1 << 16);
	way->certainty = !sum->lost_term ? ADDRESS_EXACT
			 : one_pointer	 ? ADDRESS_IN_ARRAY
					 : ADDRESS_LOST;
}

static void find_address(const struct listing *listing, size_t index, const struct instruction *it,
			 bool has_run, struct way *way)
{
	const ZydisDecodedOperand *operand = memory_operand(it);
	if (operand->mem.segment == ZYDIS_REGISTER_FS ||
	    operand->mem.segment == ZYDIS_REGISTER_GS || it->is.address_width != 64)
		return;
	struct sum sum = {.way = way};
	// A string instruction only moves its pointers on a little.
	if (has_run && it->is.meta.category != ZYDIS_CATEGORY_STRINGOP)
		sum.changed = registers_written(it, &sum.stored);
	add_operand(&sum, operand, 1, way->instruction + it->is.length);
	struct instruction earlier;
	for (size_t at = index; at && index - at < LOOK_BACK && !listing->at[at].is_target; at--) {
		if (listing->at[at - 1].flow == FLOW_CALL ||
		    listing->at[at - 1].flow > FLOW_BRANCH ||
		    !decode_listed(listing, at - 1, &earlier))
			break;
		undo(&sum, &earlier, listing->start + listing->at[at].offset);
	}
	settle(&sum);
	uint8_t pointer = number_of(operand->mem.base);
	if (way->certainty == ADDRESS_EXACT || it->is.mnemonic != ZYDIS_MNEMONIC_MOV ||
	    pointer == NO_REGISTER || whole_register(&it->operands[0]) != pointer ||
	    !follows_pointers(listing, index, pointer))
		return;
	way->certainty = ADDRESS_NEXT_NODE;
	way->constant = way->biases = 0;
	way->term_count = 1;
	way->terms[0] = (struct term){.factor = 1, .number = pointer};
}

static void describe_access(const struct listing *listing, size_t index,
			    const struct instruction *it, bool has_run, struct way *way)
{
	const ZydisDecodedOperand *operand = memory_operand(it);
	if (!operand)
		return;
	way->instruction = listing->start + listing->at[index].offset;
	way->traits.store = (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
	way->traits.load =
		!way->traits.store || (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ);
	way->traits.locked = (it->is.attributes & ZYDIS_ATTRIB_HAS_LOCK) ||
			     it->is.mnemonic == ZYDIS_MNEMONIC_XCHG;
	way->traits.width_log = operand->size >= 8 && operand->size <= 512
					? 32 - __builtin_clz(operand->size / 8)
					: 0;
	find_address(listing, index, it, has_run, way);
}

// The way through the instruction at `index`. A branch retires with the comparison before it.
static struct way way_through(const struct listing *listing, size_t index, bool taken)
{
	const struct listed *listed = &listing->at[index];
	struct way way = {.condition = listed->condition, .taken = taken, .by_branch = taken};
	struct instruction it;
	if (listed->flow == FLOW_ON && decode_listed(listing, index, &it))
		describe_access(listing, index, &it, true, &way);
	else if (listed->flow == FLOW_BRANCH && index && !listed->is_target &&
		 decode_listed(listing, index - 1, &it) &&
		 (it.is.mnemonic == ZYDIS_MNEMONIC_CMP || it.is.mnemonic == ZYDIS_MNEMONIC_TEST))
		describe_access(listing, index - 1, &it, true, &way);
	return way;
}

struct access_plan *access_plan_create(const struct listing *listing, uint64_t address)
{
	struct way ways[MOST_WAYS] = {{.condition = CONDITION_UNKNOWN}};
	size_t count = 0, index = listing ? listing_find(listing, address - listing->start) : 0;
	struct instruction it;
	if (listing && index < listing->count && decode_listed(listing, index, &it)) {
		// A repeated string instruction is interrupted while it runs.
		if (it.is.meta.category == ZYDIS_CATEGORY_STRINGOP &&
		    (it.is.attributes &
		     (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE))) {
			describe_access(listing, index, &it, false, &ways[count++]);
		} else {
			if (index && listing->at[index - 1].flow <= FLOW_BRANCH)
				ways[count++] = way_through(listing, index - 1, false);
			for (size_t i = 0; listing->at[index].is_target && i < listing->count &&
					   count < MOST_WAYS;
			     i++)
				if (listing->at[i].flow >= FLOW_BRANCH &&
				    listing->at[i].target == (int32_t)listing->at[index].offset)
					ways[count++] = way_through(listing, i, true);
		}
	}
	bool any = false;
	for (size_t i = 0; i < count; i++)
		any |= ways[i].traits.bits;
	count = any ? count : 0;
	struct access_plan *plan = xmalloc(sizeof(*plan) + count * sizeof(*ways));
	plan->count = count;
	memcpy(plan->ways, ways, count * sizeof(*ways));
	return plan;
}

const struct way *access_plan_choose(const struct access_plan *plan, uint64_t flags, bool *sure)
{
	const struct way *chosen = NULL;
	bool other_branch = false;
	*sure = true;
	for (const struct way *way = plan->ways; way < plan->ways + plan->count; way++) {
		if (!condition_allows(way->condition, flags, way->taken))
			continue;
		*sure &= !chosen || !way->traits.bits;
		if (way->traits.bits)
			chosen = way;
		else
			other_branch |= way->by_branch;
	}
	// Samples do gather after a taken branch, but hardly after an instruction that cannot
	// stall.
	*sure &= !other_branch;
	return chosen;
}
