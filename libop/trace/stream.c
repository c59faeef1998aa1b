// SPDX-License-Identifier: GPL-2.0-or-later
/* The loop that every run goes through. */
#include "libop/trace/stream.h"

#include "libop/arch/vectors.h"

enum {
	ADMISSIONS = 2000, // while the count of instructions grows by a factor of e
	INSTRUCTIONS_TO_TELL = 1 << 24,
	LEAST_TALLY = 1 << 12,
};

static oplens_context without_callers(struct oplens_stream *stream, oplens_context handle,
				      bool wholly)
{
	if (!handle)
		return 0;
	struct slot slot = *cct_slot(&stream->cct, handle);
	const struct callstack *stack = &stream->threads.at[slot.owner >> 1]->stack;
	if (wholly || slot.block < FIRST_CODE_BLOCK || slot.caller == stack->short_root)
		return wholly ? stack->short_root : handle;
	return cct_add(&stream->cct, stack->short_root, stream->blocks.all.at[slot.block], false,
		       stack->owner | 1)
		       ->base +
	       (handle - slot.base);
}

static void shorten(void *stream, struct tally_key *key, bool wholly)
{
	oplens_context context = without_callers(stream, key->context, false);
	key->earlier = key->earlier == key->context ? context
						    : without_callers(stream, key->earlier, wholly);
	key->context = context;
}

static struct oplens_stream *allocate(struct oplens_trace *trace)
{
	struct oplens_stream *stream = xcalloc(1, sizeof(*stream));
	stream->trace = trace;
	intern_init(&stream->folds, sizeof(struct fold_row), sizeof(uint64_t));
	tally_init(&stream->tally, MAX(trace->context_limit / 2, LEAST_TALLY), shorten, stream);
	return stream;
}

struct oplens_stream *stream_create(struct oplens_trace *trace)
{
	struct oplens_stream *stream = allocate(trace);
	stream->code.trace = trace;
	blocks_init(&stream->blocks);
	cct_init(&stream->cct);
	data_map_init(&stream->data, &stream->code);
	return stream;
}

struct oplens_stream *stream_fork(struct oplens_stream *parent)
{
	struct oplens_stream *stream = allocate(parent->trace);
	stream->process = parent->process;
	code_map_copy(&stream->code, &parent->code);
	blocks_inherit(&stream->blocks, &parent->blocks);
	cct_inherit(&stream->cct, &parent->cct);
	data_map_copy(&stream->data, &parent->data, &stream->code);
	stream->first_own_object = stream->data.objects.count;
	// The other threads do not go on, but contexts refer to them.
	vec_each (old, &parent->threads) {
		struct trace_thread *thread = xmemdup(*old, sizeof(**old), sizeof(**old));
		thread->ordinals = (struct ordinals){0};
		thread->stack = (struct callstack){.owner = (*old)->stack.owner,
						   .short_root = (*old)->stack.short_root};
		if (*old == parent->thread) {
			callstack_copy(&thread->stack, &(*old)->stack);
			stream->thread = thread;
			stream->fold = thread->stack.top->fold;
		}
		vec_push(&stream->threads, thread);
	}
	return stream;
}

void stream_destroy(struct oplens_stream *stream)
{
	vec_each (thread, &stream->threads) {
		callstack_deinit(&(*thread)->stack);
		free(*thread);
	}
	vec_free(&stream->threads);
	map_free(&stream->threads_by_key);
	map_free(&stream->creators);
	for (struct map_slot *slot = NULL; (slot = map_next(&stream->scopes, slot));)
		free(slot->pointer);
	map_free(&stream->scopes);
	intern_deinit(&stream->folds);
	tally_deinit(&stream->tally);
	data_map_deinit(&stream->data);
	cct_deinit(&stream->cct);
	blocks_deinit(&stream->blocks);
	code_map_deinit(&stream->code);
	vec_free(&stream->touches);
	vec_free(&stream->figures);
	checkpoint_deinit(&stream->checkpoint);
	error_free(stream->failure);
	free(stream);
}

void stream_settle_fold(struct oplens_stream *stream)
{
	if (stream->fold) {
		struct fold_row *row =
			intern_row(&stream->folds, intern_add(&stream->folds, &stream->fold));
		for (enum cost cost = 0; cost < COSTS; cost++)
			row->costs[cost] += stream->costs[cost] - stream->fold_start[cost];
	}
	memcpy(stream->fold_start, stream->costs, sizeof(stream->costs));
	stream->fold = stream->thread ? stream->thread->stack.top->fold : 0;
}

// Does to the stack what the last block's end did. True if that leads into a function.
static inline bool follow(struct oplens_stream *stream, struct trace_thread *thread,
			  const struct block *block)
{
	struct callstack *stack = &thread->stack;
	const struct block *last = thread->last;
	uint64_t sp = thread->last_sp;
	if (last->flow == BLOCK_CALLS) {
		oplens_context call = thread->last_base + last->public.instruction_count - 1;
		if (!callstack_try_call(stack, last, call, sp, block))
			callstack_call(stack, &stream->cct, last, call, sp, block);
		return true;
	}
	if (last->flow == BLOCK_RETURNS && sp == stack->top->sp + 8)
		stack->top--;
	else if (last->flow == BLOCK_RETURNS || (last->flow == BLOCK_JUMPS_ANYWHERE &&
						 sp != stack->top->jump_sp && sp != stack->top->sp))
		callstack_jump(stack, &stream->cct, &stream->blocks, sp, block,
			       last->flow == BLOCK_RETURNS);
	return last->flow == BLOCK_ARRIVES ||
	       (block->is_entry && last->function != block->function);
}

static __attribute__((noinline)) struct cct_entry *add_entry(struct oplens_stream *stream,
							     struct trace_thread *thread,
							     const struct block *block,
							     bool arrival)
{
	struct callstack *stack = &thread->stack;
	if (arrival && thread->last->flow == BLOCK_CALLS) {
		callstack_consider_folding(stack, &stream->cct, block,
					   stream->cct.count >= stream->trace->context_limit);
		if (stack->top->fold != stream->fold)
			stream_settle_fold(stream);
	}
	return cct_add(&stream->cct, stack->top->context, block, arrival,
		       stack->owner | (stack->top->fold != 0));
}

static inline struct cct_entry *enter(struct oplens_stream *stream, struct trace_thread *thread,
				      const struct block *block, bool *arrival)
{
	*arrival = false;
	if (thread->last->flow != BLOCK_PLAIN) {
		*arrival = follow(stream, thread, block);
		if (__builtin_expect(thread->stack.top->fold != stream->fold, 0))
			stream_settle_fold(stream);
	}
	struct cct_entry *entry =
		cct_probe(&stream->cct, cct_key(thread->stack.top->context, block, *arrival));
	return __builtin_expect(entry->base != 0, 1) ? entry
						     : add_entry(stream, thread, block, *arrival);
}

oplens_context stream_interrupt(struct oplens_stream *stream, const struct block *block,
				enum block_flow *left)
{
	bool arrival;
	oplens_context context = enter(stream, stream->thread, block, &arrival)->base;
	*left = arrival ? BLOCK_ARRIVES : BLOCK_PLAIN;
	return context;
}

static inline __attribute__((always_inline)) struct oplens_run
run_block(struct oplens_stream *stream, struct trace_thread *thread, const struct block *block,
	  const uint8_t *data)
{
	bool arrival;
	struct cct_entry *entry = enter(stream, thread, block, &arrival);
	if (__builtin_expect(!++entry->count, 0))
		map_add(&stream->cct.carries, entry->key, 1);
	for (enum cost cost = 0; cost < COST_CALLS; cost++)
		stream->costs[cost] += block->costs[cost];
	stream->costs[COST_CALLS] += arrival;
	thread->last = block;
	thread->last_base = entry->base;
	thread->last_sp = load_uint(data + block->size - sizeof(uint64_t), sizeof(uint64_t));
	return (struct oplens_run){&block->public, data, entry->base};
}

static void end_step(struct oplens_stream *stream, size_t count, uint64_t records)
{
	struct ordinals *mine = &stream->thread->ordinals;

	uint64_t total = stream->costs[COST_INSTRUCTIONS];
	stream->cursor.ahead = (struct ordinals){records, total - stream->ordinals.instructions};
	mine->records += records;
	mine->instructions += stream->cursor.ahead.instructions;
	stream->ordinals.records += records;
	stream->ordinals.instructions = total;
	stream->step = (struct oplens_step){{.type = OPLENS_RUNS}, stream->runs, count};
	if (stream->last_runner && (stream->is_idle || stream->last_runner != stream->thread))
		stream->answers[stream->is_idle ? OPLENS_IDLE_TO_INPUT : OPLENS_INPUT_TO_INPUT]++;
	stream->is_idle = false;
	stream->last_runner = stream->thread;
	if (total - stream->instructions_told > INSTRUCTIONS_TO_TELL) {
		stream->trace->instructions += total - stream->instructions_told;
		stream->instructions_told = total;
	}
	if (stream->cct.handles > CCT_HANDLE_LIMIT && !stream->failure)
		stream->failure = error_new("%s has more than %u contexts; trace a shorter run",
					    oplens_name(stream), CCT_HANDLE_LIMIT);
	if (!stream->fold || total < stream->next_admission)
		return;
	// The last block has a handle under the short root, which no call may go on from.
	struct trace_thread *thread = stream->thread;
	if (thread->last->public.id < FIRST_CODE_BLOCK)
		return;
	callstack_admit(&thread->stack, &stream->cct);
	stream_settle_fold(stream);
	thread->last_base = cct_add(&stream->cct, thread->stack.top->context, thread->last, false,
				    thread->stack.owner | (stream->fold != 0))
				    ->base;
	stream->next_admission = total + total / ADMISSIONS;
}

void stream_run_alone(struct oplens_stream *stream, const struct block *block, const uint8_t *data)
{
	stream->runs[0] = run_block(stream, stream->thread, block, data);
	end_step(stream, 1, block->costs[BLOCK_RECORDS]);
}

// The number and size come from the record, so that finding the next one waits for no look-up.
static inline const struct block *block_at(const struct blocks *blocks, const uint8_t *at,
					   const uint8_t *end, uint32_t *size)
{
	if (end - at < WIRE_RUN_HEAD)
		return NULL;
	uint32_t word = load_uint(at, sizeof(word));
	*size = load_uint(at + sizeof(word), sizeof(*size));
	if (word >= blocks->by_wire_number.count || *size > end - at - WIRE_RUN_HEAD)
		return NULL;
	const struct block *block = blocks->by_wire_number.at[word];
	return block->size == *size ? block : NULL;
}

/*
 * The runs that only need counting, which most are: they stay within one frame, and their slots
 * exist. It stops at any other, which take_runs then handles. For speed it relies on these:
 * - BLOCK_PLAIN is 0 and BLOCK_JUMPS is 1, so the sum with is_entry passes only those two, and no
 *   jump to a function's entry, which may be a tail call.
 * - A free cct_entry has a count of 0, so `count + 1 <= 1` catches it and a count about to wrap.
 * - A block's four 16-bit costs are added as one word. Without is_large, a step cannot carry.
 */
static inline __attribute__((always_inline)) size_t take_plain_runs(struct oplens_stream *stream,
								    size_t count, uint64_t *costs)
{
	struct trace_thread *thread = stream->thread;
	const struct blocks blocks = stream->blocks;
	struct cct_entry *entries = stream->cct.entries;
	unsigned shift = stream->cct.shift;
	const uint8_t *at = stream->input.at, *end = stream->input.end;
	const struct block *last = thread->last, *block;
	oplens_context caller = thread->stack.top->context;
	size_t first = count;
	uint64_t sum = 0;
	for (uint32_t size; count < RUNS_IN_STEP && (block = block_at(&blocks, at, end, &size));) {
		struct cct_entry *entry =
			cct_probe_in(entries, shift, cct_key(caller, block, false));
		if (last->flow + block->is_entry > BLOCK_JUMPS || block->is_large ||
		    entry->count + 1 <= 1)
			break;
		entry->count++;
		sum += load_uint(block->costs, sizeof(block->costs));
		stream->runs[count++] =
			(struct oplens_run){&block->public, at + WIRE_RUN_HEAD, entry->base};
		last = block;
		__asm__("" : "+r"(size)); // or the compiler takes the block's, which is equal
		at += WIRE_RUN_HEAD + size;
		__builtin_prefetch(at + 2048, 0, 0);
	}

	if (count > first) {
		thread->last = last;
		thread->last_base = stream->runs[count - 1].context;
		thread->last_sp = load_uint(at - sizeof(uint64_t), sizeof(uint64_t));
		stream->input.at = at;
	}
	*costs = sum;
	return count;
}

// True if there were any.
HOT_LOOP static bool take_runs(struct oplens_stream *stream)
{
	struct trace_thread *thread = stream->thread;
	const uint8_t *start = stream->input.at;
	size_t count = 0;
	uint64_t records = 0;
	while (thread) {
		uint64_t costs;
		uint32_t size;
		count = take_plain_runs(stream, count, &costs);
		for (enum cost cost = 0; cost < COST_CALLS; cost++, costs >>= 16)
			stream->costs[cost] += (uint16_t)costs;
		records += costs;
		const struct block *block =
			block_at(&stream->blocks, stream->input.at, stream->input.end, &size);
		if (!block || count == RUNS_IN_STEP)
			break;
		const uint8_t *data = stream->input.at + WIRE_RUN_HEAD;
		stream->input.at = data + size;
		// A REP instruction is tested again before each round, and fetched only once.
		if (__builtin_expect(thread->last->flow >= BLOCK_REPEATS, 0)) {
			if (thread->last->flow == BLOCK_REPEATS &&
			    block->address == thread->last->address) {
				thread->last = stream->blocks.all.at[BLOCK_REPEAT_TEST];
				continue;
			}
			block = block->later_round ? block->later_round : block;
			thread->last = stream->blocks.all.at[BLOCK_ROOT];
		}
		records += block->costs[BLOCK_RECORDS];
		stream->runs[count++] = run_block(stream, thread, block, data);
	}
	if (stream->input.at == start)
		stream->failure = error_new("the trace of %s is damaged: a run of an unknown block",
					    oplens_name(stream));
	if (count)
		end_step(stream, count, records);
	return count;
}

// False at the end.
static bool has_input(struct oplens_stream *stream)
{
	if (!stream->ended && !stream->failure && !cursor_left(&stream->input)) {
		stream->failure = stream->source->fill(stream->source, stream, &stream->input);
		stream->ended = !cursor_left(&stream->input);
	}
	return !stream->ended && !stream->failure;
}

static uint32_t next_word(const struct oplens_stream *stream)
{
	return load_uint(stream->input.at, sizeof(uint32_t));
}

void stream_begin(struct oplens_stream *stream, struct stream_source *source)
{
	stream->source = source;
	stream->code.live_pid = source->live_pid;
	if (source->live_pid) {
		stream->answers[OPLENS_VERSION] = 7;
		stream->answers[OPLENS_FILE_TYPE] =
			ARCH_TRACE_TYPE | 0x600; // with encodings and system calls
		stream->answers[OPLENS_LINE_SIZE] = 64;
		stream->answers[OPLENS_PAGE_SIZE] = PAGE_BYTES;
	}
	while (!stream->has_begun && has_input(stream) && next_word(stream) >= WIRE_CONTROL)
		stream_take_control(stream);
	if (!stream->has_begun)
		stream->thread = NULL;
}

const struct oplens_step *oplens_next_step(struct oplens_stream *stream)
{
	if (stream->exit_pending)
		stream_end_thread(stream);
	stream->has_touches = false;
	stream->cursor.run = stream->cursor.instruction = stream->cursor.access = 0;
	stream->cursor.ahead = (struct ordinals){0};
	stream->step.count = 0;
	while (has_input(stream))
		if (next_word(stream) >= WIRE_CONTROL ? stream_take_control(stream)
						      : take_runs(stream))
			return &stream->step;
	return NULL;
}

const struct oplens_touch *oplens_touches(struct oplens_stream *stream, size_t *count)
{
	if (!stream->has_touches) {
		stream->has_touches = true;
		size_t most = stream->trace->wants & OPLENS_ADDRESSES ? stream->step.count : 0;
		vec_reserve(&stream->touches, stream->cursor.ahead.records + WIRE_MOST_ACCESSES);
		struct oplens_touch *touch = stream->touches.at;
		for (uint32_t i = 0; i < most; i++) {
			struct oplens_run run = stream->runs[i];
			const struct oplens_access *access = run.block->accesses;
			for (size_t left = run.block->access_count; left--; access++) {
				*touch = (struct oplens_touch){
					oplens_address(&run, access), access, run.data,
					run.context + access->instruction, i};
				if (__builtin_expect(access->is_masked, 0) && !touch->address)
					continue;
				touch++;
			}
		}
		stream->touches.count = touch - stream->touches.at;
	}
	*count = stream->touches.count;
	return stream->touches.at;
}

oplens_object oplens_object_at(struct oplens_stream *stream, uint64_t address)
{
	oplens_object object =
		stream->trace->wants & OPLENS_OBJECTS ? data_map_find(&stream->data, address) : 0;
	return object == NO_OBJECT ? 0 : object;
}

enum oplens_kind oplens_object_kind(const struct oplens_stream *stream, oplens_object object)
{
	return object < stream->data.objects.count ? data_object(&stream->data, object)->kind
						   : OPLENS_UNKNOWN;
}

void oplens_add(struct oplens_stream *stream, oplens_metric metric, oplens_context context,
		oplens_context earlier, oplens_object object, uint64_t amount)
{
	if (context && MAX(context, earlier) < stream->cct.handles &&
	    object < stream->data.objects.count)
		tally_count(&stream->tally, (struct tally_key){metric, context, earlier, object},
			    amount);
}
