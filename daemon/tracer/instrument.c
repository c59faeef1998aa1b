// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Adds to each superblock the stores that write its records. It is cut into blocks at its side
 * exits, so a block that begins either ends or faults.
 */
#include <libvex_guest_amd64.h>
#include <pub_tool_aspacemgr.h>
#include <pub_tool_libcassert.h>

#include "daemon/tracer/tracer.h"

#define GUEST(name) offsetof(VexGuestAMD64State, guest_##name)
#define SHADOW(name) (sizeof(VexGuestAMD64State) + offsetof(struct shadow_state, name))

// The parts of a run, in order. Keeping values together lets the reader join an operand's pieces.
enum area { AREA_ADDRESSES, AREA_LOADED, AREA_STORED, AREA_OLD, AREA_SP, AREAS };

enum { LONGEST_INSTRUCTION = 15, LONGEST_VALUE = 32 };

UInt longest_run;
static UInt blocks_defined;
static IRSB *out;

// The block that is being built. Offsets count from their area until it is closed.
static struct {
	Bool open, continues;
	IRExpr *base, *head;
	Addr address, end;
	UInt instruction_count, access_count, offset_count;
	UChar lengths[WIRE_MOST_INSTRUCTIONS];
	UInt area_sizes[AREAS];
	struct wire_access accesses[WIRE_MOST_ACCESSES];
	struct {
		IRConst *constant;
		enum area area;
	} offsets[4 * WIRE_MOST_ACCESSES];
} block;

static struct {
	Addr address;
	UInt length;
	Bool has_loaded;
} instruction;

static IRExpr *word(ULong value)
{
	return IRExpr_Const(IRConst_U64(value));
}

static IRExpr *compute(IRType type, IRExpr *expression)
{
	IRTemp temporary = newIRTemp(out->tyenv, type);
	addStmtToIRSB(out, IRStmt_WrTmp(temporary, expression));
	return IRExpr_RdTmp(temporary);
}

static IRExpr *get(UInt offset)
{
	return compute(Ity_I64, IRExpr_Get((Int)offset, Ity_I64));
}

static IRExpr *sum(IRExpr *a, IRExpr *b)
{
	return compute(Ity_I64, IRExpr_Binop(Iop_Add64, a, b));
}

static UInt size_of(IRExpr *value)
{
	return sizeofIRType(typeOfIRExpr(out->tyenv, value));
}

// Calls the tracer, which may change the shadow state, if `low` is below `high`.
static void call_if_below(IRExpr *low, IRExpr *high, const HChar *name, void *function,
			  IRExpr **arguments)
{
	IRDirty *call = unsafeIRDirty_0_N(0, name, function, arguments);
	if (low)
		call->guard = compute(Ity_I1, IRExpr_Binop(Iop_CmpLT64U, low, high));
	call->nFxState = 1;
	VG_(memset)(&call->fxState, 0, sizeof(call->fxState));
	call->fxState[0].fx = Ifx_Modify;
	call->fxState[0].offset = SHADOW(cursor);
	call->fxState[0].size = sizeof(struct shadow_state);
	addStmtToIRSB(out, IRStmt_Dirty(call));
}

// Writes a value into the run, and returns its offset within the area.
static UInt record(enum area area, IRExpr *value)
{
	UInt at = block.area_sizes[area];
	IRExpr *offset = word(at);
	tl_assert(block.offset_count < COUNT_OF(block.offsets));
	block.offsets[block.offset_count].constant = offset->Iex.Const.con;
	block.offsets[block.offset_count++].area = area;
	addStmtToIRSB(out, IRStmt_Store(Iend_LE, sum(block.base, offset), value));
	block.area_sizes[area] += size_of(value);
	return at;
}

// The same for what memory holds now.
static UInt record_memory(enum area area, IRExpr *address, UInt size)
{
	static const IRType types[] = {Ity_V256, Ity_V128, Ity_I64, Ity_I32, Ity_I16, Ity_I8};
	UInt at = block.area_sizes[area];
	for (UInt done = 0, i = 0; done < size; done += sizeofIRType(types[i])) {
		while (done + sizeofIRType(types[i]) > size)
			i++;
		record(area,
		       compute(types[i], IRExpr_Load(Iend_LE, types[i], sum(address, word(done)))));
	}
	return at;
}

static void add_instruction(Bool continues)
{
	if (!block.open) {
		block.open = True;
		block.continues = continues;
		block.address = instruction.address;
		block.instruction_count = block.access_count = block.offset_count = 0;
		VG_(memset)(block.area_sizes, 0, sizeof(block.area_sizes));
		block.base = get(SHADOW(cursor));
		block.head = word(0);
		addStmtToIRSB(out, IRStmt_Store(Iend_LE, block.base, block.head));
	}
	tl_assert(block.instruction_count < WIRE_MOST_INSTRUCTIONS);
	block.lengths[block.instruction_count++] = instruction.length;
	block.end = instruction.address + instruction.length;
}

static void define_block(UInt size)
{
	static UChar tail[sizeof(block.accesses) + sizeof(block.lengths) * 32];
	UInt accesses = block.access_count * sizeof(*block.accesses),
	     code = block.end - block.address;
	VG_(memcpy)(tail, block.accesses, accesses);
	VG_(memcpy)(tail + accesses, block.lengths, block.instruction_count);
	VG_(memcpy)(tail + accesses + block.instruction_count, (void *)block.address, code);
	EMIT_WITH(WIRE_DEFINE, tail, accesses + block.instruction_count + code, block.address,
		  block.instruction_count, block.access_count, size,
		  (block.area_sizes[AREA_SP] ? WIRE_ENDS_WITH_SP : 0) |
			  (block.continues ? WIRE_CONTINUES : 0));
	blocks_defined++;
}

static void place(uint32_t *offset, UInt area_start)
{
	if (*offset != WIRE_ABSENT)
		*offset += area_start;
}

static void close_block(void)
{
	if (!block.open)
		return;
	block.open = False;
	UInt starts[AREAS], size = 0;
	for (enum area area = 0; area < AREAS; area++) {
		starts[area] = size;
		size += wire_padded(block.area_sizes[area]);
	}
	for (UInt i = 0; i < block.offset_count; i++)
		block.offsets[i].constant->Ico.U64 += WIRE_RUN_HEAD + starts[block.offsets[i].area];
	for (UInt i = 0; i < block.access_count; i++) {
		struct wire_access *access = &block.accesses[i];
		place(&access->value_at, starts[access->is_store ? AREA_STORED : AREA_LOADED]);
		place(&access->old_at, starts[AREA_OLD]);
	}
	block.head->Iex.Const.con->Ico.U64 = (ULong)size << 32 | blocks_defined;
	define_block(size);
	size += WIRE_RUN_HEAD;
	longest_run = size > longest_run ? size : longest_run;
	addStmtToIRSB(out, IRStmt_Put(SHADOW(cursor), sum(block.base, word(size))));
}

// An access as a statement makes it. Without a value, that is read from memory.
struct touch {
	IRExpr *address, *guard, *value;
	UInt size;
	Bool loads, stores;
};

static struct wire_access *add_access(const struct touch *touch, Bool is_store)
{
	if (!block.open)
		add_instruction(True);
	tl_assert(block.access_count < WIRE_MOST_ACCESSES);
	struct wire_access *access = &block.accesses[block.access_count++];
	*access = (struct wire_access){WIRE_ABSENT,
				       WIRE_ABSENT,
				       WIRE_ABSENT,
				       touch->size,
				       block.instruction_count - 1,
				       is_store,
				       touch->guard != NULL};
	if (wants & WIRE_ADDRESSES)
		access->address_at =
			record(AREA_ADDRESSES,
			       touch->guard ? compute(Ity_I64, IRExpr_ITE(touch->guard,
									  touch->address, word(0)))
					    : touch->address);
	return access;
}

static UInt record_value(enum area area, const struct touch *touch)
{
	return touch->value ? record(area, touch->value)
			    : record_memory(area, touch->address, touch->size);
}

static void add_touch(IRStmt *statement, const struct touch *touch)
{
	Bool readable = !touch->guard && touch->size <= LONGEST_VALUE;
	struct wire_access *load = touch->loads ? add_access(touch, False) : NULL,
			   *store = touch->stores ? add_access(touch, True) : NULL;
	Bool wants_loaded = load && (wants & WIRE_LOADED_VALUES),
	     wants_stored = store && readable && (wants & WIRE_STORED_VALUES);
	if (wants_loaded && readable && !touch->value)
		load->value_at = record_value(AREA_LOADED, touch);
	if (wants_stored)
		store->old_at = record_memory(AREA_OLD, touch->address, touch->size);
	addStmtToIRSB(out, statement);
	if (wants_loaded && touch->value)
		load->value_at = record_value(AREA_LOADED, touch);
	if (wants_stored)
		store->value_at = record_value(AREA_STORED, touch);
	instruction.has_loaded |= touch->loads;
}

static IRExpr *unless_always(IRExpr *guard)
{
	return guard->tag == Iex_Const && guard->Iex.Const.con->Ico.U1 ? NULL : guard;
}

static struct touch touch_of(const IRStmt *statement)
{
	struct touch touch = {0};
	if (statement->tag == Ist_WrTmp && statement->Ist.WrTmp.data->tag == Iex_Load) {
		touch = (struct touch){.address = statement->Ist.WrTmp.data->Iex.Load.addr,
				       .value = IRExpr_RdTmp(statement->Ist.WrTmp.tmp),
				       .loads = True};
	} else if (statement->tag == Ist_Store) {
		touch = (struct touch){.address = statement->Ist.Store.addr,
				       .value = statement->Ist.Store.data,
				       .stores = True};
	} else if (statement->tag == Ist_LoadG) {
		const IRLoadG *load = statement->Ist.LoadG.details;
		touch = (struct touch){load->addr, unless_always(load->guard),
				       IRExpr_RdTmp(load->dst), .loads = True};
	} else if (statement->tag == Ist_StoreG) {
		const IRStoreG *store = statement->Ist.StoreG.details;
		touch = (struct touch){store->addr, unless_always(store->guard), store->data,
				       .stores = True};
	} else if (statement->tag == Ist_CAS) {
		// A locked operation is a load, and then a swap that reads the same again.
		const IRCAS *swap = statement->Ist.CAS.details;
		touch = (struct touch){.address = swap->addr,
				       .size = size_of(swap->dataLo) * (swap->dataHi ? 2 : 1),
				       .loads = !instruction.has_loaded,
				       .stores = True};
	} else if (statement->tag == Ist_Dirty && statement->Ist.Dirty.details->mFx != Ifx_None) {
		const IRDirty *call = statement->Ist.Dirty.details;
		touch = (struct touch){
			call->mAddr, unless_always(call->guard), NULL,
			call->mSize, call->mFx != Ifx_Write,	 call->mFx != Ifx_Read};
	}
	if (touch.value)
		touch.size = size_of(touch.value);
	return touch;
}

static void report_unknown_code(Addr address)
{
	UInt size = LONGEST_INSTRUCTION;
	while (size && !VG_(am_is_valid_for_client)(address, size, VKI_PROT_READ))
		size--;
	EMIT_WITH(WIRE_UNKNOWN_CODE, (void *)address, size, address);
}

static void begin_superblock(Addr address)
{
	enum wire_hook hook = memory_hook_at(address);
	if (hook)
		call_if_below(NULL, NULL, "memory_enter_hook", memory_enter_hook,
			      mkIRExprVec_5(word(hook), get(GUEST(RSP)), get(GUEST(RDI)),
					    get(GUEST(RSI)), get(GUEST(RDX))));
	call_if_below(get(SHADOW(limit)), get(SHADOW(cursor)), "channel_flush", channel_flush,
		      mkIRExprVec_0());
}

static void end_superblock(void)
{
	IRJumpKind kind = out->jumpkind;
	if (block.open && (kind == Ijk_Call || kind == Ijk_Ret || out->next->tag != Iex_Const))
		record(AREA_SP, get(GUEST(RSP)));
	close_block();
	if (kind == Ijk_Ret && (wants & WIRE_OBJECTS)) {
		IRExpr *sp = get(GUEST(RSP));
		call_if_below(get(SHADOW(hook_sp)), sp, "memory_leave_hook", memory_leave_hook,
			      mkIRExprVec_3(sp, out->next, get(GUEST(RAX))));
	}
	if (kind == Ijk_NoDecode)
		call_if_below(NULL, NULL, "report_unknown_code", report_unknown_code,
			      mkIRExprVec_1(word(instruction.address)));
}

IRSB *instrument(IRSB *in)
{
	out = deepCopyIRSBExceptStmts(in);
	Bool begun = False;
	for (Int i = 0; i < in->stmts_used; i++) {
		IRStmt *statement = in->stmts[i];
		struct touch touch = begun ? touch_of(statement) : (struct touch){0};
		if (touch.address) {
			add_touch(statement, &touch);
			continue;
		}
		// Checks of alignment are many, and their exits are faults.
		if (statement->tag == Ist_Exit && statement->Ist.Exit.jk != Ijk_SigSEGV)
			close_block();
		addStmtToIRSB(out, statement);
		if (statement->tag != Ist_IMark)
			continue;
		instruction.address = statement->Ist.IMark.addr;
		instruction.length = statement->Ist.IMark.len;
		instruction.has_loaded = False;
		if (!begun)
			begin_superblock(instruction.address);
		begun = True;
		if (instruction.length)
			add_instruction(False);
	}
	end_superblock();
	return out;
}
