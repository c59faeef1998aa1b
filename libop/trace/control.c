// SPDX-License-Identifier: GPL-2.0-or-later
/* The records of a stream that are no runs. */
#include <inttypes.h>

#include "libop/arch/traits.h"
#include "libop/attribute/allocations.h"
#include "libop/trace/stream.h"

struct control {
	uint64_t arguments[WIRE_ARGUMENTS];
	struct cursor tail;
};

static char *tail_text(const struct control *control)
{
	return xstrndup((const char *)control->tail.at, cursor_left(&control->tail));
}

static void set_name(char name[TASK_NAME_SIZE], const struct control *control)
{
	autofree char *text = tail_text(control);
	if (*text)
		snprintf(name, TASK_NAME_SIZE, "%s", text);
}

static bool make_step(struct oplens_stream *stream, enum oplens_type type, uint64_t address,
		      uint64_t size)
{
	stream->step =
		(struct oplens_step){.record = {.type = type, .address = address, .size = size}};
	stream->ordinals.records += type < OPLENS_CONTINUED;
	stream->thread->ordinals.records += type < OPLENS_CONTINUED;
	return true;
}

static bool take_cut(struct oplens_stream *stream, struct control *control)
{
	uint32_t word = cursor_uint(&control->tail, WIRE_RUN_HEAD);
	const struct block *block = word < stream->blocks.by_wire_number.count
					    ? stream->blocks.by_wire_number.at[word]
					    : NULL;
	const uint8_t *data = block ? cursor_take(&control->tail, block->size, 1) : NULL;
	block = data ? blocks_prefix(&stream->blocks, &stream->code, block, control->arguments[0])
		     : NULL;
	if (block)
		stream_run_alone(stream, block, data);
	return block;
}

static void take_mapping(struct oplens_stream *stream, const struct control *control)
{
	struct oplens_trace *trace = stream->trace;
	const uint64_t *arguments = control->arguments;
	autofree char *path = tail_text(control);
	bool objects = trace->wants & OPLENS_OBJECTS;
	if (arguments[4])
		code_map_add(&stream->code,
			     &(struct code_mapping){arguments[0], arguments[1], arguments[2],
						    arguments[3], arguments[5], path},
			     objects && *path ? stream->source->ring : NULL);
	if (!objects)
		return;
	oplens_object object = 0;
	if (!path_is_anonymous(path)) {
		TRACE_LOCKED(trace);
		object = data_map_object(&stream->data, OPLENS_FILE,
					 strtab_add(&trace->strings, path));
	}
	data_map_set(&stream->data, &stream->data.others, arguments[0], arguments[1], object);
	if (arguments[4])
		data_map_notice_code(&stream->data, arguments[0]);
}

static void take_unmapping(struct oplens_stream *stream, uint64_t start, uint64_t size)
{
	struct data_map *data = &stream->data;
	code_map_remove(&stream->code, start, size);
	data_map_set(data, &data->others, start, size, 0);
	space_map(&data->stacks, (struct mapping){.start = start, .end = start + size});
}

// The object of the call that the thread is still in.
static oplens_object count_allocation(struct oplens_stream *stream, uint64_t size)
{
	struct oplens_trace *trace = stream->trace;
	if (!stream->allocated) {
		TRACE_LOCKED(trace);
		allocations_declare(&trace->sink, &stream->allocated, &stream->unfreed);
	}
	oplens_context context = stream->thread->stack.top->context;
	oplens_object object = data_map_object(&stream->data, OPLENS_HEAP, context);
	tally_add(&stream->tally, (struct tally_key){stream->allocated, context, 0, object}, 1,
		  size);
	return object;
}

static void report_unknown_code(struct oplens_stream *stream, const struct control *control)
{
	const char *extension = arch_extension(control->tail.at, cursor_left(&control->tail));
	if (!extension)
		return;
	autofree char *text = arch_disassemble(&arch_native, control->tail.at,
					       cursor_left(&control->tail), control->arguments[0]);
	struct code_place place = code_place(&stream->code, control->arguments[0], NULL, 0);
	trace_fact(
		stream->trace, FACT_NOTE,
		"%s got SIGILL, because Valgrind lacks the %s instruction '%s', at 0x%" PRIx64
		" in %s. Build that without -march=native, for example with -march=" ARCH_TRACEABLE
		", or sample it without --exact.",
		stream->process.process_name,
		starts_with(extension, "AVX512") ? "AVX-512" : extension, text,
		control->arguments[0] - place.bias, place.module->label);
}

static void take_fork(struct oplens_stream *stream, uint32_t serial)
{
	struct oplens_stream *child = stream_fork(stream), *earlier;
	{
		TRACE_LOCKED(stream->trace);
		earlier = (struct oplens_stream *)map_put(&stream->trace->forked_streams,
							  map_key(stream->source->number, serial),
							  (uintptr_t)child);
		pthread_cond_broadcast(&stream->trace->changed);
	}
	if (earlier)
		stream_destroy(earlier);
}

// Those that need a thread.
static bool take_in_thread(struct oplens_stream *stream, enum wire_kind kind,
			   struct control *control)
{
	struct trace_thread *thread = stream->thread;
	uint64_t first = control->arguments[0], second = control->arguments[1];
	switch (kind) {
	case WIRE_CUT:
		return take_cut(stream, control);
	case WIRE_SPAWN:
		if (thread->last->public.id >= FIRST_CODE_BLOCK)
			map_put(&stream->creators, first,
				thread->last_base + thread->last->public.instruction_count - 1);
		break;
	case WIRE_THREAD_EXIT:
		set_name(thread->task.thread_name, control);
		stream->exit_pending = true;
		return make_step(stream, OPLENS_THREAD_EXIT, thread->task.tid, 0);
	case WIRE_FORK:
		take_fork(stream, first);
		break;
	case WIRE_MARKER:
		stream_take_marker(stream, first, second);
		return make_step(stream, OPLENS_MARKER, second, first);
	case WIRE_SIGNAL:
		stream_enter_signal(stream, control->arguments);
		break;
	case WIRE_SIGNAL_END:
		stream_leave_signal(stream);
		break;
	case WIRE_ALLOCATE:
		data_map_allocate(
			&stream->data,
			(struct heap_block){first, second, count_allocation(stream, second)});
		break;
	case WIRE_FREE:
		thread->freed = data_map_free(&stream->data, first);
		break;
	case WIRE_UNFREE:
		if (thread->freed.site)
			data_map_allocate(&stream->data, thread->freed);
		break;
	case WIRE_REGION:
		second = roundup(second, PAGE_BYTES);
		data_map_set(&stream->data, &stream->data.others, first, second,
			     count_allocation(stream, second));
		break;
	case WIRE_KERNEL_READ:
		return make_step(stream, OPLENS_KERNEL_READ, first, second);
	case WIRE_KERNEL_WRITE:
		return make_step(stream, OPLENS_KERNEL_WRITE, first, second);
	default:
		break;
	}
	return false;
}

bool stream_take_control(struct oplens_stream *stream)
{
	struct wire_control head = {0};
	struct control control = {0};
	struct cursor *input = &stream->input;
	const uint8_t *bytes = cursor_take(input, 1, sizeof(head));
	if (bytes)
		memcpy(&head, bytes, sizeof(head));
	for (size_t i = 0; i < head.arguments && i < WIRE_ARGUMENTS; i++)
		control.arguments[i] = cursor_u64(input);
	control.tail = cursor_split(input, head.tail_size);
	cursor_take(input, wire_padded(head.tail_size) - head.tail_size, 1);
	enum wire_kind kind = head.word - WIRE_CONTROL;
	if (input->failed || kind >= WIRE_KINDS || head.arguments > WIRE_ARGUMENTS ||
	    (kind == WIRE_DEFINE &&
	     !blocks_define(&stream->blocks, &stream->code, control.arguments, control.tail))) {
		stream->failure = error_new("the trace of %s is damaged: a malformed record",
					    oplens_name(stream));
	} else if (kind == WIRE_PROCESS) {
		stream->process.pid = control.arguments[0];
		set_name(stream->process.process_name, &control);
	} else if (kind == WIRE_THREAD) {
		stream_switch_thread(stream, control.arguments);
	} else if (kind == WIRE_MAP) {
		take_mapping(stream, &control);
	} else if (kind == WIRE_UNMAP) {
		take_unmapping(stream, control.arguments[0], control.arguments[1]);
		return stream->thread &&
		       make_step(stream, OPLENS_UNMAP, control.arguments[0], control.arguments[1]);
	} else if (kind == WIRE_UNKNOWN_CODE) {
		report_unknown_code(stream, &control);
	} else if (kind == WIRE_NOTE) {
		autofree char *note = tail_text(&control);
		trace_fact(stream->trace, FACT_NOTE, "%s", note);
	} else if (stream->thread) {
		return take_in_thread(stream, kind, &control);
	}
	return false;
}
