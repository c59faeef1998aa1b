// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/context.h"

void context_builder_deinit(struct context_builder *builder)
{
	vec_free(&builder->walk.frames);
	vec_free(&builder->last);
}

// The addresses of a call chain that belong to one privilege level, innermost first.
struct chain {
	const uint8_t *addresses;
	size_t length;
};

static uint64_t chain_at(struct chain chain, size_t index)
{
	return load_uint(chain.addresses + 8 * index, 8);
}

static void split_chain(const struct sample *sample, struct chain *kernel, struct chain *user)
{
	struct chain whole = {sample->chain, sample->chain_length}, other, *current = &other;
	*kernel = *user = other = (struct chain){0};
	for (size_t i = 0; i < whole.length; i++) {
		uint64_t address = chain_at(whole, i);
		if (address < (uint64_t)PERF_CONTEXT_MAX) {
			current->length++;
			continue;
		}
		current = address == (uint64_t)PERF_CONTEXT_KERNEL ? kernel
			  : address == (uint64_t)PERF_CONTEXT_USER ? user
								   : &other;
		*current = (struct chain){whole.addresses + 8 * (i + 1), 0};
	}
}

static void add_chain(const address_space *space, struct chain chain, struct walk *walk)
{
	for (size_t i = 0; i < chain.length && chain_at(chain, i); i++)
		walk_add_address(space, chain_at(chain, i) - (i > 0), walk);
}

static enum walk_end add_user_frames(const address_space *space, const struct record *record,
				     struct chain chain, struct walk *walk)
{
	const struct sample *sample = &record->sample;
	struct walk_input input = {.stack_goes_on = sample->stack_size == sample->stack_room};
	input.arch = arch_read_registers(sample->register_abi, record->event->attr.sample_regs_user,
					 sample->registers, &input.registers);
	// A kernel thread has no user stack, and neither has a process once it has let go of its
	// memory.
	if (!input.arch)
		return WALK_ROOT;
	uint64_t pc = input.registers.value[input.arch->pc];
	// Within exec, the registers are those of a program that is gone.
	if (walk->frames.count && !sample->stack_size && !space_find(space, pc))
		return WALK_ROOT;
	input.stack = (struct stack_copy){sample->stack, input.registers.value[input.arch->sp],
					  sample->stack_size};
	if (chain.length) {
		input.chain = chain.addresses + 8;
		input.chain_length = chain.length - 1;
	}
	return walk_stack(space, &input, walk);
}

static uint32_t add_nodes(struct context_builder *builder, uint32_t root)
{
	struct sink *sink = builder->sink;
	if (builder->last_root != root || builder->last_epoch != sink->epoch)
		builder->last.count = 0;
	builder->last_root = root;
	builder->last_epoch = sink->epoch;
	uint32_t node = root;
	for (size_t depth = 0, count = builder->walk.frames.count; depth < count; depth++) {
		const struct walk_frame *frame = &builder->walk.frames.at[count - 1 - depth];
		uint32_t image = frame->module ? sink_image(sink, frame->module) : 0;
		if (depth >= builder->last.count ||
		    builder->last.at[depth].address != frame->address ||
		    builder->last.at[depth].image != image) {
			builder->last.count = depth;
			vec_push(&builder->last,
				 {frame->address, image,
				  sink_node(sink, node, frame->module, frame->address)});
		}
		node = builder->last.at[depth].node;
	}
	return node;
}

struct context context_of_sample(struct context_builder *builder, const address_space *user,
				 const struct record *record)
{
	struct walk *walk = &builder->walk;
	walk->frames.count = 0;
	walk->guessed = false;
	struct chain kernel_chain, user_chain;
	split_chain(&record->sample, &kernel_chain, &user_chain);
	unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
	if (mode != PERF_RECORD_MISC_KERNEL && mode != PERF_RECORD_MISC_USER)
		return (struct context){
			.node = sink_marker(builder->sink, 0, IMAGE_MARKER, "[guest]")};

	add_chain(builder->kernel, kernel_chain, walk);
	if (mode == PERF_RECORD_MISC_KERNEL && !walk->frames.count)
		walk_add_address(builder->kernel, record->sample.ip, walk);
	enum walk_end end = add_user_frames(user, record, user_chain, walk);
	if (!walk->frames.count) {
		walk_add_address(user, record->sample.ip, walk);
		end = WALK_NO_COPY;
	}
	uint32_t root = end == WALK_ROOT
				? 0
				: sink_marker(builder->sink, 0, IMAGE_CUT, walk_end_cause(end));
	return (struct context){add_nodes(builder, root), walk->guessed};
}
