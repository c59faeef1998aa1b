// SPDX-License-Identifier: GPL-2.0-or-later
#include "libibs/registers.h"

static void translate_branch(const struct ibs_op *op, struct ibs_sample *sample)
{
	bool wrong = op->data & OP_MISPREDICTED;
	struct ibs_set *events = &sample->events;
	ibs_set_add(events, IBS_OP_BRANCH_RETIRED, op->data & OP_BRANCH);
	ibs_set_add(events, IBS_OP_MISPREDICTED_BRANCH, wrong);
	ibs_set_add(events, IBS_OP_TAKEN_BRANCH, op->data & OP_TAKEN);
	ibs_set_add(events, IBS_OP_MISPREDICTED_BRANCH_TAKEN, wrong && (op->data & OP_TAKEN));
	ibs_set_add(events, IBS_OP_RETURNS, op->data & OP_RETURN);
	ibs_set_add(events, IBS_OP_MISPREDICTED_RETURNS, wrong && (op->data & OP_RETURN));
	ibs_set_add(events, IBS_OP_FUSED_BRANCH, op->data & OP_FUSED);
	sample->branch_target = op->target;
}

bool ibs_translate_op(const struct ibs_cpu *cpu, struct ibs_op op, struct ibs_sample *ret)
{
	*ret = (struct ibs_sample){0};
	uint64_t physical = op.physical;
	ibs_mask_op(cpu, &op);
	if (op.data & OP_RIP_INVALID)
		return false;
	struct ibs_set *events = &ret->events;
	ibs_set_add(events, IBS_OP_ALL, true);
	ibs_set_add(events, IBS_OP_TAG_TO_RETIRE, true);
	ibs_set_add(events, IBS_OP_COMP_TO_RET, true);
	ibs_set_add(events, IBS_OP_RESYNC, op.data & OP_RESYNC);
	ibs_set_add(events, IBS_OP_MICROCODE, op.data & OP_MICROCODE);
	ret->cycles[IBS_TAG_CYCLES - 1] = field(op.data, OP_TAG_TO_RETIRE);
	ret->cycles[IBS_COMPLETION_CYCLES - 1] = field(op.data, OP_COMPLETION_TO_RETIRE);
	translate_branch(&op, ret);
	if (op.data3) {
		ibs_translate_load_store(cpu, &op, ret);
		ibs_translate_northbridge(cpu, &op, ret);
		ret->access = ibs_op_access(cpu, &op);
		ret->physical = physical_state(
			op.data3 & LS_PHYSICAL_VALID,
			(op.data3 & LS_LINEAR_VALID) && !(op.data3 & LS_PREFETCH), physical);
	}
	return true;
}
