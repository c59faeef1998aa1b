// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/trace/blocks.h"

#include <obstack.h>

#include "libop/arch/traits.h"
#include "libop/trace/verdict.h"

#define obstack_chunk_alloc xmalloc
#define obstack_chunk_free free

struct block_store {
	atomic_uint references;
	struct block_store *inherited;
	struct obstack memory;
};

static const struct oplens_instruction no_instruction = {.type = OPLENS_CONTINUED};

#define CODELESS(id, ...) [id] = {{id, 1, 0, &no_instruction, NULL}, __VA_ARGS__}

static const struct block codeless[FIRST_CODE_BLOCK] = {
	CODELESS(BLOCK_ROOT, .label = NULL),
	CODELESS(BLOCK_THREAD, .label = THREAD_LABEL),
	CODELESS(BLOCK_SHORT_ROOT, .label = "the callers of light contexts were not kept"),
	CODELESS(BLOCK_OTHER_STACK, .label = "a jump led to a stack whose calls were not seen"),
	CODELESS(BLOCK_BEGUN_INSIDE, .label = "the trace begins within a call"),
	CODELESS(BLOCK_ARRIVAL, .flow = BLOCK_ARRIVES),
	CODELESS(BLOCK_REPEAT_TEST, .flow = BLOCK_TESTS),
};

static struct block_store *store_create(struct block_store *inherited)
{
	struct block_store *store = xmalloc(sizeof(*store));
	*store = (struct block_store){.references = 1, .inherited = inherited};
	obstack_begin(&store->memory, 1 << 16);
	if (inherited)
		inherited->references++;
	return store;
}

void blocks_init(struct blocks *blocks)
{
	*blocks = (struct blocks){.store = store_create(NULL)};
	for (size_t i = 0; i < FIRST_CODE_BLOCK; i++)
		vec_push(&blocks->all, &codeless[i]);
}

void blocks_inherit(struct blocks *to, const struct blocks *from)
{
	*to = (struct blocks){.store = store_create(from->store)};
	vec_copy(&to->all, &from->all);
	vec_copy(&to->by_wire_number, &from->by_wire_number);
}

void blocks_deinit(struct blocks *blocks)
{
	for (struct block_store *store = blocks->store, *next; store && !--store->references;
	     store = next) {
		next = store->inherited;
		obstack_free(&store->memory, NULL);
		free(store);
	}
	vec_free(&blocks->all);
	vec_free(&blocks->by_wire_number);
	map_free(&blocks->by_hash);
}

static uint8_t flow_of(enum oplens_type type)
{
	return type == OPLENS_JUMP				     ? BLOCK_JUMPS
	       : type == OPLENS_CALL || type == OPLENS_INDIRECT_CALL ? BLOCK_CALLS
	       : type == OPLENS_RETURN				     ? BLOCK_RETURNS
	       : type == OPLENS_INDIRECT_JUMP			     ? BLOCK_JUMPS_ANYWHERE
								     : BLOCK_PLAIN;
}

static void count_costs(struct block *block)
{
	const struct oplens_block *form = &block->public;
	block->costs[BLOCK_RECORDS] = form->access_count;
	for (size_t i = 0; i < form->instruction_count; i++) {
		block->costs[COST_INSTRUCTIONS] += oplens_is_fetch(form->instructions[i].type);
		block->costs[BLOCK_RECORDS] += form->instructions[i].type != OPLENS_CONTINUED;
	}
	for (size_t i = 0; i < form->access_count; i++)
		if (form->accesses[i].type <= OPLENS_STORE)
			block->costs[COST_LOADS + form->accesses[i].type]++;
	block->is_large = block->costs[BLOCK_RECORDS] > UINT16_MAX / RUNS_IN_STEP;
}

static struct block *make_block(struct blocks *blocks, struct code_map *code,
				const struct oplens_block *form, uint32_t size)
{
	const struct oplens_instruction *first = form->instructions,
					*last = first + form->instruction_count - 1;
	struct obstack *memory = &blocks->store->memory;
	struct block *block = obstack_alloc(memory, sizeof(*block));
	*block = (struct block){.public = *form,
				.size = size,
				.flow = flow_of(last->type),
				.address = first->address,
				.end = last->address + last->length};
	block->public.id = blocks->all.count;
	block->public.accesses =
		form->access_count ? obstack_copy(memory, form->accesses,
						  form->access_count * sizeof(*form->accesses))
				   : NULL;
	struct oplens_instruction *instructions =
		obstack_copy(memory, first, form->instruction_count * sizeof(*first));
	const uint8_t *bytes =
		first->bytes ? obstack_copy(memory, first->bytes, block->end - block->address)
			     : NULL;
	for (size_t i = 0; bytes && i < form->instruction_count; i++)
		instructions[i].bytes = bytes + (instructions[i].address - block->address);
	block->public.instructions = instructions;
	count_costs(block);

	struct code_place place =
		code_place(code, block->address, bytes, block->end - block->address);
	block->module = place.module;
	block->bias = place.bias;
	block->function = place.function;
	block->is_entry = place.is_entry;
	if (last->type == OPLENS_CALL && bytes)
		block->target = block->end + arch_traits(last->bytes, last->length).distance;
	block->calls_itself = block->target && block->target == block->function;
	vec_push(&blocks->all, block);
	return block;
}

// Code that is translated again is the same block, unless it is now another file's.
static uint64_t identify(const struct code_map *code, const struct oplens_block *form)
{
	const struct oplens_instruction *first = form->instructions,
					*last = first + form->instruction_count - 1;
	const struct mapping *mapping = space_find(&code->space, first->address);
	uint64_t parts[] = {
		first->address,
		last->address + last->length,
		map_key(first->type, last->type),
		map_key(form->instruction_count, form->access_count),
		mapping ? (uintptr_t)mapping->module : 0,
		first->bytes
			? hash_bytes(first->bytes, last->address + last->length - first->address)
			: 0,
		form->access_count
			? hash_bytes(form->accesses, form->access_count * sizeof(*form->accesses))
			: 0};
	return hash_bytes(parts, sizeof(parts));
}

static struct block *find_or_make(struct blocks *blocks, struct code_map *code,
				  const struct oplens_block *form, uint32_t size)
{
	uint64_t hash = identify(code, form) + size;
	struct block *block = map_get_pointer(&blocks->by_hash, hash);
	if (!block) {
		block = make_block(blocks, code, form, size);
		map_put_pointer(&blocks->by_hash, hash, block);
	}
	return block;
}

const struct block *blocks_add(struct blocks *blocks, struct code_map *code,
			       const struct oplens_block *form, uint32_t size)
{
	return make_block(blocks, code, form, size);
}

static bool fits(uint32_t offset, uint32_t size, uint32_t whole)
{
	return offset == WIRE_ABSENT || (uint64_t)offset + size <= whole;
}

/*
 * Valgrind makes some operands in pieces, in ascending order, and goes through memory for some
 * instructions that do not. These are the accesses that the instruction itself makes.
 */
static size_t add_accesses(struct oplens_access *to, const struct wire_access *from, size_t count,
			   const struct instruction_traits *traits)
{

	struct oplens_access *at = to, *joined[2] = {NULL, NULL};
	for (const struct wire_access *piece = from; piece < from + count; piece++) {
		const struct operand_traits *operand =
			piece->is_store ? &traits->stores : &traits->loads;
		struct oplens_access *whole = joined[piece->is_store];
		if (traits->length && (!operand->count || (piece->is_masked && !operand->by_lanes)))
			continue;
		if (whole && operand->count == 1 && !operand->by_lanes) {
			bool adjoins = whole->value_at + whole->size == piece->value_at &&
				       whole->size + piece->size <= operand->size;
			whole->size = adjoins || piece->value_at == WIRE_ABSENT
					      ? MIN(whole->size + piece->size, operand->size)
					      : whole->size;
			if (!adjoins)
				whole->value_at = whole->old_at = WIRE_ABSENT;
			continue;
		}
		joined[piece->is_store] = at;
		*at++ = (struct oplens_access){.address_at = piece->address_at,
					       .value_at = piece->value_at,
					       .old_at = piece->old_at,
					       .size = piece->size,
					       .instruction = piece->instruction,
					       .type = piece->is_store,
					       .element = element_of_size(operand->float_size),
					       .is_implied = traits->is_implied,
					       .is_frame_slot = operand->is_frame_slot,
					       .is_masked = piece->is_masked};
	}
	return at - to;
}

bool blocks_define(struct blocks *blocks, struct code_map *code, const uint64_t *arguments,
		   struct cursor tail)
{
	static const uint8_t types[] = {[TRANSFER_NONE] = OPLENS_INSTRUCTION,
					[TRANSFER_JUMP] = OPLENS_JUMP,
					[TRANSFER_INDIRECT_JUMP] = OPLENS_INDIRECT_JUMP,
					[TRANSFER_BRANCH] = OPLENS_BRANCH,
					[TRANSFER_CALL] = OPLENS_CALL,
					[TRANSFER_INDIRECT_CALL] = OPLENS_INDIRECT_CALL,
					[TRANSFER_RETURN] = OPLENS_RETURN};
	uint64_t address = arguments[0], count = arguments[1], piece_count = arguments[2],
		 size = arguments[3], flags = arguments[4];
	struct wire_access pieces[WIRE_MOST_ACCESSES];
	struct oplens_access accesses[WIRE_MOST_ACCESSES];
	struct oplens_instruction instructions[WIRE_MOST_INSTRUCTIONS];
	const uint8_t *sent = cursor_take(&tail, piece_count, sizeof(*pieces)),
		      *lengths = cursor_take(&tail, count, 1);
	if (tail.failed || !count || count > ARRAY_SIZE(instructions) ||
	    piece_count > ARRAY_SIZE(pieces) || size > WIRE_BUFFER_SIZE || size % 4)
		return false;
	memcpy(pieces, sent, piece_count * sizeof(*pieces));
	struct oplens_block form = {0, count, 0, instructions, accesses};
	struct instruction_traits traits = {0};
	for (size_t i = 0, first = 0, end = 0; i < count; i++, first = end) {
		uint8_t length = lengths[i];
		const uint8_t *bytes = cursor_take(&tail, length, 1);
		if (!bytes || !length || address > UINT64_MAX - length)
			return false;
		traits = arch_traits(bytes, length);
		instructions[i] =
			(struct oplens_instruction){address, bytes, types[traits.transfer], length};
		address += length;
		for (; end < piece_count && pieces[end].instruction == i; end++)
			if (!pieces[end].size ||
			    (pieces[end].address_at == WIRE_ABSENT &&
			     (code->trace->wants & OPLENS_ADDRESSES)) ||
			    !fits(pieces[end].address_at, sizeof(uint64_t), size) ||
			    !fits(pieces[end].value_at, pieces[end].size, size) ||
			    !fits(pieces[end].old_at, pieces[end].size, size))
				return false;
		form.access_count += add_accesses(accesses + form.access_count, pieces + first,
						  end - first, &traits);
	}
	if (flags & WIRE_CONTINUES)
		instructions[0].type = OPLENS_CONTINUED;
	// Valgrind works out some indirect jumps in advance, and sends no stack pointer for those.
	if (!(flags & WIRE_ENDS_WITH_SP) && flow_of(instructions[count - 1].type) > BLOCK_JUMPS)
		instructions[count - 1].type = OPLENS_JUMP;
	struct block *block = find_or_make(blocks, code, &form, size);
	if ((flags & WIRE_CONTINUES) && count == 1 && traits.repeats && !block->later_round) {
		instructions[0].type = OPLENS_REPEAT;
		struct block *later = find_or_make(blocks, code, &form, size);
		block->flow = later->flow = BLOCK_REPEATS;
		block->later_round = later;
	}
	vec_push(&blocks->by_wire_number, block);
	return true;
}

const struct block *blocks_prefix(struct blocks *blocks, struct code_map *code,
				  const struct block *block, uint64_t end)
{
	struct oplens_block form = block->public;
	if (end <= block->address || end >= block->end)
		return NULL;
	while (form.instructions[form.instruction_count - 1].address >= end)
		form.instruction_count--;
	while (form.access_count &&
	       form.accesses[form.access_count - 1].instruction >= form.instruction_count)
		form.access_count--;
	return find_or_make(blocks, code, &form, block->size);
}

const struct block *blocks_interrupted(struct blocks *blocks, struct code_map *code,
				       uint64_t address)
{
	struct oplens_instruction instruction = {.address = address, .type = OPLENS_CONTINUED};
	return find_or_make(blocks, code, &(struct oplens_block){0, 1, 0, &instruction, NULL}, 0);
}
