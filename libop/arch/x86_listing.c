// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/listing.h"

#include "libop/arch/x86_decode.h"
#include "libop/base/vec.h"

static struct listed describe(const ZydisDecodedInstruction *is, uint32_t offset)
{
	struct listed listed = {.offset = offset, .target = -1, .condition = CONDITION_UNKNOWN};
	bool relative = is->raw.imm[0].is_relative;
	if (relative)
		listed.target = (int32_t)(offset + is->length + is->raw.imm[0].value.s);
	if (is->meta.category == ZYDIS_CATEGORY_CALL)
		listed.flow = FLOW_CALL;
	else if (is->meta.category == ZYDIS_CATEGORY_COND_BR)
		listed.flow = FLOW_BRANCH;
	else if (is->meta.category == ZYDIS_CATEGORY_UNCOND_BR ||
		 is->meta.category == ZYDIS_CATEGORY_RET)
		listed.flow = relative ? FLOW_JUMP : FLOW_AWAY;
	if (listed.flow == FLOW_BRANCH && (is->opcode >> 4 == 7 || is->opcode >> 4 == 8))
		listed.condition = is->opcode & 15;
	return listed;
}

struct listing *listing_create(uint64_t start, const uint8_t *code, size_t size)
{
	autovec VEC(struct listed) found = {0};
	ZydisDecoder decoder = decoder_for(&arch_native);
	ZydisDecodedInstruction is;
	for (size_t at = 0;
	     at < size &&
	     ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, code + at, size - at, &is));
	     at += is.length)
		vec_push(&found, describe(&is, at));

	struct listing *listing =
		xmalloc(sizeof(*listing) + found.count * sizeof(*found.at) + size);
	*listing = (struct listing){.start = start, .size = size, .count = found.count};
	listing->code = memcpy(listing->at + found.count, code, size);
	vec_each (listed, &found)
		listing->at[listed - found.at] = *listed;
	vec_each (listed, &found) {
		size_t target = listed->flow == FLOW_BRANCH || listed->flow == FLOW_JUMP
					? listing_find(listing, listed->target)
					: found.count;
		if (target < found.count)
			listing->at[target].is_target = true;
	}
	return listing;
}

size_t listing_find(const struct listing *listing, uint64_t offset)
{
	size_t low = 0;
	for (size_t high = listing->count; low < high;) {
		size_t middle = (low + high) / 2;
		if (listing->at[middle].offset < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low < listing->count && listing->at[low].offset == offset ? low : listing->count;
}
