// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * One depth-first search finds the header of each instruction's innermost loop, also where a loop
 * has several entries (Wei, Mao, Zou and Chen, "A New Algorithm for Identifying Loops in
 * Decompilation", 2007). The nodes are instructions, numbered from 1, and one more that stands for
 * the tables of all indirect jumps.
 */
#include "libop/arch/loops.h"

struct vertex {
	uint32_t depth; // on the path of the search; 0 off it
	uint32_t header, latch, loop, next_edge;
	bool seen;
};

struct search {
	const struct listing *listing;
	struct vertex *vertices;
	id_vec cases; // where an indirect jump may lead
};

static bool falls_through(const struct listed *listed)
{
	return listed->flow != FLOW_JUMP && listed->flow != FLOW_AWAY;
}

static bool is_padding(const uint8_t *code, size_t size)
{
	size_t prefixes = 0;
	while (prefixes + 1 < size && (code[prefixes] == 0x66 || code[prefixes] == 0x2e))
		prefixes++;
	code += prefixes;
	return *code == 0x90 || *code == 0xcc ||
	       (prefixes + 1 < size && code[0] == 0x0f && code[1] == 0x1f);
}

static void find_cases(struct search *search)
{
	const struct listing *listing = search->listing;
	bool cut_off = false;
	for (uint32_t i = 0; i < listing->count; i++) {
		const struct listed *listed = &listing->at[i];
		if (cut_off &&
		    is_padding(listing->code + listed->offset, listing->size - listed->offset))
			continue;
		if (cut_off && !listed->is_target)
			vec_push(&search->cases, i + 1);
		cut_off = !falls_through(listed);
	}
}

// The next successor of a node, or 0.
static uint32_t next_successor(const struct search *search, uint32_t node)
{
	const struct listing *listing = search->listing;
	uint32_t *edge = &search->vertices[node].next_edge;
	if (node > listing->count)
		return *edge < search->cases.count ? search->cases.at[(*edge)++] : 0;
	const struct listed *listed = &listing->at[node - 1];
	if (!*edge && ++*edge && falls_through(listed) && node < listing->count)
		return node + 1;
	if ((*edge)++ > 1 || listed->flow == FLOW_ON || listed->flow == FLOW_CALL)
		return 0;
	if (listed->flow == FLOW_AWAY) {
		const uint8_t *code = listing->code + listed->offset;
		return listed->offset + 1 < listing->size && !arch_is_return(code)
			       ? listing->count + 1
			       : 0;
	}
	size_t target = listing_find(listing, listed->target);
	return target < listing->count ? target + 1 : 0;
}

// Weaves a header into the node's chain of headers, which is ordered by depth.
static void add_header(struct vertex *vertices, uint32_t node, uint32_t header)
{
	while (header && node != header) {
		uint32_t present = vertices[node].header;
		if (present && vertices[present].depth >= vertices[header].depth) {
			node = present;
			continue;
		}
		vertices[node].header = header;
		node = header;
		header = present;
	}
}

static void follow_edge(struct vertex *vertices, uint32_t from, uint32_t to)
{
	if (vertices[to].depth)
		vertices[to].latch = MAX(vertices[to].latch, from);
	while (to && !vertices[to].depth)
		to = vertices[to].header;
	add_header(vertices, from, to);
}

static void search_from_entry(const struct search *search)
{
	struct vertex *vertices = search->vertices;
	autovec id_vec path = {0};
	for (uint32_t next = 1; next || path.count;) {
		if (next && !vertices[next].seen) {
			vec_push(&path, next);
			vertices[next].seen = true;
			vertices[next].depth = path.count;
		} else if (next) {
			follow_edge(vertices, path.at[path.count - 1], next);
		} else {
			uint32_t done = path.at[--path.count];
			vertices[done].depth = 0;
			if (!path.count)
				return;
			add_header(vertices, path.at[path.count - 1], vertices[done].header);
		}
		next = next_successor(search, path.at[path.count - 1]);
	}
}

// The test is at the end of a round, or else the first branch of one.
static uint32_t deciding_branch(const struct listing *listing, uint32_t header, uint32_t latch)
{
	if (latch < listing->count && listing->at[latch].flow == FLOW_BRANCH)
		return latch;
	for (uint32_t i = header; i < listing->count && falls_through(&listing->at[i]); i++)
		if (listing->at[i].flow == FLOW_BRANCH)
			return i;
	return header;
}

void loops_find(struct loops *loops, const struct listing *listing)
{
	uint32_t count = listing->count;
	autofree struct vertex *vertices = xcalloc(count + 2, sizeof(*vertices));
	struct search search = {listing, vertices, {0}};
	*loops = (struct loops){0};
	vec_push(&loops->all, {0});
	find_cases(&search);
	if (count)
		search_from_entry(&search);
	vec_free(&search.cases);
	for (uint32_t i = 0; i < count; i++) {
		if (!vertices[i + 1].latch)
			continue;
		vertices[i + 1].loop = loops->all.count;
		vec_push(&loops->all,
			 {0, i, deciding_branch(listing, i, vertices[i + 1].latch - 1)});
	}
	vertices[count + 1].loop = vertices[vertices[count + 1].header].loop;
	for (uint32_t i = 1; i <= count; i++) {
		uint32_t around = vertices[vertices[i].header].loop;
		if (vertices[i].loop)
			loops->all.at[vertices[i].loop].parent = around;
		vec_push(&loops->innermost, vertices[i].loop ? vertices[i].loop : around);
	}
}

void loops_deinit(struct loops *loops)
{
	vec_free(&loops->all);
	vec_free(&loops->innermost);
}
