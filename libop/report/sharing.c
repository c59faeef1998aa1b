// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/report/sharing.h"

#include "libop/arch/arch.h"

// Samples of two threads that are this close show the line changing hands.
enum { HANDOVER_US = 50000, LEAST_HANDOVERS = 3 };

struct candidate {
	struct candidate_key {
		uint64_t address;
		uint32_t pid, unused; // 0 for the kernel's memory, which all processes share
	} key;
	uint64_t last_us;
	uint32_t last_tid, line;
	uint8_t handovers;
	bool shared, written, modified;
};

static struct candidate_key key_of(const struct sharing *sharing, const struct entry *entry)
{
	uint32_t pid = arch_is_kernel_address(entry->address)
			       ? 0
			       : profile_task(sharing->query->profile, entry->task)->pid;
	return (struct candidate_key){.address = entry->address & -(uint64_t)CACHE_LINE,
				      .pid = pid};
}

static void weigh(const struct sharing *sharing, const struct entry *entry,
		  struct sharing_weights *sums)
{
	union memory_traits traits = access_traits(&sharing->roles, entry);
	sums->accesses += entry->weight * (access_role(&sharing->roles, entry) == ACCESS_COUNTED);
	sums->loads += entry->weight * traits.load;
	sums->stores += entry->weight * traits.store;
	sums->modified += entry->weight * (traits.load && traits.snoop == SNOOP_MODIFIED);
}

static void watch_line(void *context, const struct entry *entry)
{
	struct sharing *sharing = context;
	union memory_traits traits = access_traits(&sharing->roles, entry);
	if (!traits.bits || entry->address < CACHE_LINE)
		return;
	struct candidate_key key = key_of(sharing, entry);
	size_t known = sharing->candidates.count;
	uint32_t id = intern_add(&sharing->candidates, &key),
		 tid = profile_task(sharing->query->profile, entry->task)->tid;
	struct candidate *line = intern_row(&sharing->candidates, id);
	if (id < known && tid != line->last_tid) {
		line->shared = true;
		line->handovers += line->handovers < LEAST_HANDOVERS &&
				   entry->time_us - line->last_us <= HANDOVER_US;
	}
	line->last_tid = tid;
	line->last_us = entry->time_us;
	line->written |= traits.store;
	// IBS says "modified" of a core's own L3 too.
	line->modified |=
		traits.snoop == SNOOP_MODIFIED && (line->handovers || traits.level != LEVEL_L3);
	weigh(sharing, entry, &sharing->weights);
}

static void add_sharer(void *context, const struct entry *entry)
{
	struct sharing *sharing = context;
	struct profile *profile = sharing->query->profile;
	struct candidate_key where = key_of(sharing, entry);
	union memory_traits traits = access_traits(&sharing->roles, entry);
	const struct candidate *candidate = intern_row(
		&sharing->candidates, traits.bits ? intern_find(&sharing->candidates, &where) : 0);
	if (!candidate->line)
		return;
	uint64_t count = entry->count, loads = count * traits.load,
		 modified = loads * (traits.snoop == SNOOP_MODIFIED);
	struct shared_line *line = &sharing->lines.at[candidate->line - 1];
	line->samples += count;
	weigh(sharing, entry, &line->weights);
	line->modified += modified;
	line->remote += modified * traits.remote;
	line->latency += loads * entry->values[LATENCY_SLOT - 1];

	uint32_t frame = profile_node(profile, entry->node)->frame,
		 location = profile_frame_line(profile, frame);
	struct sharer_key key = {candidate->line,
				 entry->address % CACHE_LINE,
				 profile_task(profile, entry->task)->tid,
				 tree_place(&sharing->contexts, 0, entry->node),
				 location,
				 profile_location(profile, location)->line ? 0 : frame};
	struct sharer *sharer = intern_row(&sharing->sharers, intern_add(&sharing->sharers, &key));
	unsigned width = traits.width_log ? 1U << (traits.width_log - 1) : 1;
	sharer->task = entry->task;
	sharer->data_object = data_object_of(sharing->query->data_objects, entry);
	sharer->field = entry_field(profile, entry);
	sharer->loads += loads;
	sharer->stores += count * traits.store;
	sharer->modified += modified;
	sharer->bytes |= UINT64_MAX >> (CACHE_LINE - width) << key.offset;
}

static int by_thread(const void *left, const void *right, void *unused)
{
	(void)unused;
	return compare_u64((*(struct sharer *const *)left)->key.tid,
			   (*(struct sharer *const *)right)->key.tid);
}

static int by_offset(const void *left, const void *right, void *unused)
{
	const struct sharer *a = *(struct sharer *const *)left, *b = *(struct sharer *const *)right;
	if (a->key.offset != b->key.offset)
		return compare_u64(a->key.offset, b->key.offset);
	return a->key.tid != b->key.tid ? by_thread(left, right, unused)
					: compare_u64(b->loads + b->stores, a->loads + a->stores);
}

static void classify(struct shared_line *line)
{
	autovec VEC(uint64_t) threads = {0}; // the bytes that each touched
	uint64_t written = 0, seen = 0, common = 0;
	vec_sort(&line->sharers, by_thread, NULL);
	vec_each (sharer, &line->sharers) {
		if (sharer == line->sharers.at || sharer[-1]->key.tid != (*sharer)->key.tid)
			vec_push(&threads, 0);
		threads.at[threads.count - 1] |= (*sharer)->bytes;
		written |= (*sharer)->stores ? (*sharer)->bytes : 0;
	}
	vec_each (bytes, &threads) {
		common |= seen & *bytes;
		seen |= *bytes;
	}
	// Bytes that all only read are not fought over. Where no store was sampled, any may be
	// written.
	common &= written ? written : UINT64_MAX;
	line->threads = threads.count;
	line->kind = common ? SHARING_TRUE : SHARING_FALSE;
	vec_each (bytes, &threads)
		if (common && !(*bytes & common))
			line->kind = SHARING_BOTH;
	vec_sort(&line->sharers, by_offset, NULL);
}

static int worse_first(const void *left, const void *right, void *unused)
{
	const struct shared_line *a = left, *b = right;
	(void)unused;
	return compare_u64(b->weights.modified, a->weights.modified)
		       ?: compare_u64(b->weights.accesses, a->weights.accesses)
		       ?: compare_u64(b->weights.stores, a->weights.stores)
		       ?: compare_u64(a->address, b->address);
}

void sharing_find(struct sharing *sharing, const struct query *query)
{
	*sharing = (struct sharing){.query = query};
	access_roles_init(&sharing->roles, query->profile);
	intern_init(&sharing->candidates, sizeof(struct candidate), sizeof(struct candidate_key));
	intern_init(&sharing->sharers, sizeof(struct sharer), sizeof(struct sharer_key));
	tree_open(&sharing->contexts, query,
		  (struct tree_options){.inlined = true, .fold_recursion = true});
	query_visit(query, watch_line, sharing);
	for (uint32_t id = 1; id < sharing->candidates.count; id++) {
		struct candidate *line = intern_row(&sharing->candidates, id);
		if (!line->shared ||
		    !(line->modified || (line->written && line->handovers == LEAST_HANDOVERS)))
			continue;
		vec_push(&sharing->lines, {.address = line->key.address, .pid = line->key.pid});
		line->line = sharing->lines.count;
	}
	if (!sharing->lines.count)
		return;
	query_visit(query, add_sharer, sharing);
	for (uint32_t id = 1; id < sharing->sharers.count; id++) {
		const struct sharer *sharer = intern_row(&sharing->sharers, id);
		vec_push(&sharing->lines.at[sharer->key.line - 1].sharers, sharer);
	}
	vec_each (line, &sharing->lines)
		classify(line);
	vec_sort(&sharing->lines, worse_first, NULL);
}

void sharing_deinit(struct sharing *sharing)
{
	vec_each (line, &sharing->lines)
		vec_free(&line->sharers);
	vec_free(&sharing->lines);
	intern_deinit(&sharing->candidates);
	intern_deinit(&sharing->sharers);
	access_roles_deinit(&sharing->roles);
	tree_deinit(&sharing->contexts);
}
