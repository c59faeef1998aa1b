// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/allocations.h"

struct step {
	struct step_key {
		struct module
			*module; // a reference; NULL in a root, whose address is how the walk ended
		uint64_t address;
		uint32_t parent, unused;
	} key;
	uint32_t node, epoch : 31, within_agent : 1;
	uint32_t first_child, site; // the first site that it had
};

static uint32_t add_shape(struct sink *sink, uint32_t rest, const char *name,
			  const char *description, uint32_t flags)
{
	return sink_shape(
		sink, rest,
		sink_metric(sink, name, description,
			    (struct metric){.flags = METRIC_UNSAMPLED | METRIC_AUXILIARY | flags}),
		0);
}

void allocations_init(struct allocations *allocations, struct context_builder *contexts)
{
	*allocations = (struct allocations){.contexts = contexts};
	intern_init(&allocations->steps, sizeof(struct step), sizeof(struct step_key));
	vec_push(&allocations->sites, {0});
}

void allocations_deinit(struct allocations *allocations)
{
	for (uint32_t id = 1; id < allocations->steps.count; id++)
		module_unref(((struct step *)intern_row(&allocations->steps, id))->key.module);
	intern_deinit(&allocations->steps);
	vec_free(&allocations->last_path);
	vec_free(&allocations->sites);
}

void process_sites_init(struct process_sites *own, struct allocations *allocations)
{
	*own = (struct process_sites){.serial = ++allocations->processes};
}

void process_sites_deinit(struct process_sites *own)
{
	map_free(&own->by_stack_id);
	map_free(&own->by_step);
	vec_free(&own->all);
	vec_free(&own->unwritten);
}

static struct step *step_at(const struct allocations *allocations, uint32_t id)
{
	return intern_row(&allocations->steps, id);
}

static bool is_step(const struct allocations *allocations, uint32_t id, const struct step_key *key)
{
	return memcmp(step_at(allocations, id), key, sizeof(*key)) == 0;
}

static uint32_t add_step(struct allocations *allocations, size_t depth, struct step_key key)
{
	id_vec *path = &allocations->last_path;
	if (depth < path->count && is_step(allocations, path->at[depth], &key))
		return path->at[depth];
	// Most steps have one child, which is then found without the table's index.
	uint32_t known = allocations->steps.count,
		 id = step_at(allocations, key.parent)->first_child;
	if (!id) {
		id = intern_append(&allocations->steps, &(struct step){.key = key});
		step_at(allocations, key.parent)->first_child = id;
	} else if (!is_step(allocations, id, &key)) {
		id = intern_add(&allocations->steps, &key);
	}
	if (id == known && key.module) {
		key.module->references++;
		step_at(allocations, id)->within_agent =
			key.module->is_agent || step_at(allocations, key.parent)->within_agent;
	}
	path->count = depth;
	vec_push(path, id);
	return id;
}

uint32_t allocations_site(struct allocations *allocations, struct process_sites *own,
			  const struct walk *walk, enum walk_end end)
{
	uint32_t step = add_step(allocations, 0, (struct step_key){.address = end + 1});
	for (size_t depth = 1; depth <= walk->frames.count; depth++) {
		const struct walk_frame *frame = &walk->frames.at[walk->frames.count - depth];
		step = add_step(allocations, depth,
				(struct step_key){frame->module, frame->address, step, 0});
	}
	// A context that comes again has mostly been in this process alone.
	uint32_t site = step_at(allocations, step)->site;
	if (site && allocations->sites.at[site].process != own->serial)
		site = map_get(&own->by_step, step);
	if (!site) {
		site = allocations->sites.count;
		vec_push(&allocations->sites,
			 {.step = step,
			  .process = own->serial,
			  .within_agent = step_at(allocations, step)->within_agent});
		vec_push(&own->all, site);
		if (step_at(allocations, step)->site)
			map_put(&own->by_step, step, site);
		else
			step_at(allocations, step)->site = site;
	}
	return site;
}

// The recursion is as deep as a context, which the agent and the stack copy bound.
static uint32_t node_of(struct allocations *allocations, uint32_t id)
{
	struct context_builder *contexts = allocations->contexts;
	struct step *step = intern_row(&allocations->steps, id);
	if (step->epoch == contexts->sink->epoch)
		return step->node;
	step->epoch = contexts->sink->epoch;
	if (!step->key.parent)
		return step->node = context_root(contexts, step->key.address - 1);
	struct walk_frame frame = {.module = step->key.module, .address = step->key.address};
	return step->node = context_child(contexts, node_of(allocations, step->key.parent), &frame);
}

static struct object object_of(struct allocations *allocations, uint32_t site)
{
	return (struct object){.kind = OBJECT_HEAP,
			       .node = node_of(allocations, allocations->sites.at[site].step)};
}

uint32_t allocations_object(struct allocations *allocations, uint32_t site)
{
	struct object object = object_of(allocations, site);
	return profile_add(&allocations->contexts->sink->profile, TABLE_OBJECT, &object);
}

static void add_entry(struct allocations *allocations, struct entry entry, uint32_t site,
		      uint32_t shape, uint64_t count, uint64_t weight)
{
	entry.node = object_of(allocations, site).node;
	entry.object = allocations_object(allocations, site);
	entry.shape = shape;
	entry.count = count;
	entry.weight = weight;
	vec_push(&allocations->contexts->sink->entries, entry);
}

void allocations_declare(struct sink *sink, uint32_t *bytes_shape, uint32_t *live_shape)
{
	uint32_t any = add_shape(sink, 0, METRIC_HEAP, "", METRIC_HIDDEN);
	*bytes_shape = add_shape(sink, any, METRIC_ALLOCATED,
				 "Bytes allocated; its samples are the allocations", METRIC_BYTES);
	*live_shape = add_shape(sink, any, METRIC_LIVE,
				"Bytes not freed by the end of their process", METRIC_BYTES);
}

void allocations_write(struct allocations *allocations, struct process_sites *own,
		       struct entry blank, bool end)
{
	if (own->all.count && !allocations->bytes_shape)
		allocations_declare(allocations->contexts->sink, &allocations->bytes_shape,
				    &allocations->live_shape);
	vec_each (id, &own->unwritten) {
		struct site *site = &allocations->sites.at[*id];
		add_entry(allocations, blank, *id, allocations->bytes_shape, site->count,
			  site->bytes);
		site->count = site->bytes = 0;
	}
	own->unwritten.count = 0;
	vec_each (id, &own->all)
		if (end && allocations->sites.at[*id].live)
			add_entry(allocations, blank, *id, allocations->live_shape, 0,
				  allocations->sites.at[*id].live);
}
