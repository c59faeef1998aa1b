// SPDX-License-Identifier: GPL-2.0-or-later
/* What clients may ask about contexts and data objects. */
#include "libop/arch/traits.h"
#include "libop/image/demangle.h"
#include "libop/profile/labels.h"
#include "libop/trace/stream.h"

static bool is_valid(const struct oplens_stream *stream, oplens_context context)
{
	return context && context < stream->cct.handles;
}

// Takes the text, which may be NULL. The caller holds the lock.
static const char *keep(struct oplens_trace *trace, char *text)
{
	uint32_t id = strtab_add(&trace->strings, text);
	free(text);
	return id ? strtab_get(&trace->strings, id) : NULL;
}

oplens_context oplens_caller(struct oplens_stream *stream, oplens_context context)
{
	oplens_context caller =
		is_valid(stream, context) ? cct_slot(&stream->cct, context)->caller : 0;
	return caller && cct_slot(&stream->cct, caller)->block != BLOCK_ROOT ? caller : 0;
}

typedef VEC(struct oplens_frame) frame_vec;

// Those of one instruction: the functions that were inlined there, and the one that holds it.
static void add_frames(struct oplens_stream *stream, oplens_context context, frame_vec *frames)
{
	struct oplens_trace *trace = stream->trace;
	const struct block *block;
	const struct oplens_instruction *instruction = stream_instruction(stream, context, &block);
	struct oplens_frame frame = {.context = context};
	if (!block->module) {
		frame.function = block->public.id > BLOCK_THREAD ? INCOMPLETE_LABEL : THREAD_LABEL;
		vec_push(frames, frame);
		return;
	}
	TRACE_LOCKED(trace);
	frame.address = instruction->address;
	frame.image_address = instruction->address - block->bias;
	frame.image = block->module->label;
	if (instruction->bytes)
		frame.disassembly =
			keep(trace, arch_disassemble(&arch_native, instruction->bytes,
						     instruction->length, frame.address));
	const struct resolved *resolved =
		resolver_lookup(code_resolver(trace, block->module), frame.image_address);
	for (size_t i = 0; i < MAX(resolved->frames.count, 1); i++) {
		const struct source_frame *source =
			resolved->frames.count ? &resolved->frames.at[i] : NULL;
		frame.inlined = i + 1 < resolved->frames.count;
		const char *name = frame.inlined ? source->function : resolved->name;
		frame.function = name ? keep(trace, demangle(name, DEMANGLE_PLAIN)) : NULL;
		frame.file = source ? keep(trace, source_path(&source->at)) : NULL;
		frame.line = source ? source->at.line : 0;
		vec_push(frames, frame);
	}
}

size_t oplens_expand(struct oplens_stream *stream, oplens_context context,
		     struct oplens_frame *frames, size_t room)
{
	autovec frame_vec all = {0};
	for (; is_valid(stream, context); context = oplens_caller(stream, context))
		add_frames(stream, context, &all);
	for (size_t i = 0; i < MIN(room, all.count); i++)
		frames[i] = all.at[i];
	return all.count;
}

bool oplens_same_context(struct oplens_stream *stream, oplens_context a, oplens_context b)
{
	for (; a != b && is_valid(stream, a) && is_valid(stream, b);
	     a = oplens_caller(stream, a), b = oplens_caller(stream, b)) {
		const struct block *first, *second;
		if (stream_instruction(stream, a, &first)->address !=
			    stream_instruction(stream, b, &second)->address ||
		    first->module != second->module || first->label != second->label)
			return false;
	}
	return a == b;
}

bool oplens_same_callers(struct oplens_stream *stream, oplens_context a, oplens_context b)
{
	return oplens_same_context(stream, oplens_caller(stream, a), oplens_caller(stream, b));
}

bool oplens_same_line(struct oplens_stream *stream, oplens_context a, oplens_context b)
{
	if (!is_valid(stream, a) || !is_valid(stream, b))
		return false;
	autovec frame_vec first = {0}, second = {0};
	add_frames(stream, a, &first);
	add_frames(stream, b, &second);
	return first.at->file && first.at->file == second.at->file &&
	       first.at->line == second.at->line;
}

struct oplens_object_info oplens_describe(struct oplens_stream *stream, oplens_object object)
{
	struct oplens_trace *trace = stream->trace;
	struct oplens_object_info info = {.kind = oplens_object_kind(stream, object)};
	if (!info.kind)
		return info;
	const struct data_object *row = data_object(&stream->data, object);
	const char *name =
		row->address ? code_variable(trace, row->module, row->address).name : NULL;
	TRACE_LOCKED(trace);
	if (info.kind == OPLENS_HEAP)
		info.allocation = row->id;
	else if (info.kind == OPLENS_FILE)
		info.name = strtab_get(&trace->strings, row->id);
	else if (name)
		info.name = keep(trace, demangle(name, DEMANGLE_PLAIN));
	return info;
}
