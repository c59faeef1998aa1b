// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/unwind/space.h"

struct module *module_create(struct image *image, char *label, const struct debug_search *search)
{
	struct module *module = xmalloc(sizeof(*module));
	*module = (struct module){
		.image = image, .rules = rules_create(image, search), .references = 1};
	module->label = label ? label : xstrdup(image->path);
	module->is_agent = starts_with(lbasename(image->path), AGENT_STEM);
	return module;
}

void module_unref(struct module *module)
{
	if (!module || --module->references)
		return;
	for (struct map_slot *slot = NULL; (slot = map_next(&module->decoded, slot));)
		free(slot->pointer);
	map_free(&module->decoded);
	rules_destroy(module->rules);
	image_unref(module->image);
	free(module->label);
	free(module);
}

static struct mapping hold(struct mapping mapping)
{
	if (!mapping.module)
		return mapping;
	mapping.module->references++;
	mapping.module->mappings++;
	return mapping;
}

void mapping_release(struct mapping *mapping)
{
	if (mapping->module)
		mapping->module->mappings--;
	module_unref(mapping->module);
}

void space_map(address_space *space, struct mapping mapping)
{
	if (mapping.end <= mapping.start)
		return;
	size_t first = vec_count_up_to(space, mapping.start),
	       end = vec_count_up_to(space, mapping.end - 1);
	if (first && space->at[first - 1].end > mapping.start)
		first--;

	// The mappings from `first` to `end` overlap the new one; what sticks out of it stays.
	struct mapping pieces[3];
	size_t count = 0;
	if (first < end && space->at[first].start < mapping.start) {
		pieces[count] = hold(space->at[first]);
		pieces[count++].end = mapping.start;
	}
	if (mapping.module || mapping.bias)
		pieces[count++] = hold(mapping);
	if (first < end && space->at[end - 1].end > mapping.end) {
		pieces[count] = hold(space->at[end - 1]);
		pieces[count++].start = mapping.end;
	}
	for (size_t i = first; i < end; i++)
		mapping_release(&space->at[i]);
	vec_reserve(space, space->count + count + 1);
	memmove(space->at + first + count, space->at + end, (space->count - end) * sizeof(mapping));
	memcpy(space->at + first, pieces, count * sizeof(mapping));
	space->count += count - (end - first);
}

// An image's data lies around its code.
const struct mapping *space_find_image(const address_space *space, uint64_t address)
{
	size_t next = vec_count_up_to(space, address);
	for (size_t i = next ? next - 1 : 0; i <= next && i < space->count; i++) {
		const struct mapping *code = &space->at[i];
		const struct image *image = code->module->image;
		if (address - code->bias >= image->load_start &&
		    address - code->bias < image->load_end)
			return code;
	}
	return NULL;
}

void space_clear(address_space *space)
{
	vec_each (mapping, space)
		mapping_release(mapping);
	vec_free(space);
}
