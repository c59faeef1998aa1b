// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The events, and their true counts, whether or not a counter was there to see them. Writing a
 * command's name to /proc/pmu_model starts counting for the tasks of that name. Reading it gives
 * lines of an event, a CPU, and the counts in user mode and in the kernel.
 */
#include <linux/proc_fs.h>
#include <linux/sched.h>
#include <linux/seq_file.h>

#include "model.h"

static const char *const event_names[EVENTS] = {
	[EVENT_CYCLES] = "cycles",
	[EVENT_INSTRUCTIONS] = "instructions",
	[EVENT_BRANCHES] = "branches",
	[EVENT_TAKEN_BRANCHES] = "taken-branches",
	[EVENT_MISPREDICTED_BRANCHES] = "mispredicted-branches",
	[EVENT_LOADS] = "loads",
	[EVENT_STORES] = "stores",
	[EVENT_ACCESSES] = "accesses",
	[EVENT_L1_MISSES] = "l1-misses",
	[EVENT_L2_MISSES] = "l2-misses",
	[EVENT_L3_MISSES] = "l3-misses",
	[EVENT_TLB_WALKS] = "tlb-walks",
	[EVENT_LOAD_CYCLES] = "load-cycles",
};

static char watched_name[TASK_COMM_LEN];
static u64 counts[NR_CPUS][EVENTS][2];

u64 event_rate(enum event event, const struct instruction *instruction)
{
	const struct plant *data = &instruction->data;
	switch (event) {
	case EVENT_CYCLES:
		return CYCLES_AN_INSTRUCTION * (1 + instruction->code.stall);
	case EVENT_INSTRUCTIONS:
		return 1;
	case EVENT_BRANCHES:
		return instruction->branches;
	case EVENT_TAKEN_BRANCHES:
		return instruction->jumps;
	case EVENT_MISPREDICTED_BRANCHES:
		return instruction->branches && (instruction->code.flags & PLANTED_MISPREDICTED);
	case EVENT_LOADS:
		return instruction->loads;
	case EVENT_STORES:
		return instruction->stores;
	case EVENT_ACCESSES:
		return instruction->loads || instruction->stores;
	case EVENT_L1_MISSES:
		return instruction->loads && data->level > PLANTED_L1;
	case EVENT_L2_MISSES:
		return instruction->loads && data->level > PLANTED_L2;
	case EVENT_L3_MISSES:
		return instruction->loads && data->level >= PLANTED_RAM;
	case EVENT_TLB_WALKS:
		return instruction->loads && data->tlb == PLANTED_TLB_WALK;
	case EVENT_LOAD_CYCLES:
		return instruction->loads ? data->latency : 0;
	default:
		return 0;
	}
}

// The list ends with EVENT_NONE.
enum event event_by_code(const struct event_code *codes, u16 code)
{
	while (codes->event && codes->code != code)
		codes++;
	return codes->event;
}

bool truth_watches(void)
{
	return !strcmp(current->comm, watched_name);
}

void truth_add(const struct instruction *instruction, u64 times)
{
	if (!truth_watches())
		return;
	for (enum event event = 0; event < EVENTS; event++)
		counts[raw_smp_processor_id()][event][instruction->in_kernel] +=
			times * event_rate(event, instruction);
}

static int show_counts(struct seq_file *file, void *unused)
{
	unsigned int cpu;
	for_each_possible_cpu(cpu) for (enum event event = EVENT_CYCLES; event < EVENTS; event++)
		seq_printf(file, "%s %u %llu %llu\n", event_names[event], cpu,
			   counts[cpu][event][0], counts[cpu][event][1]);
	return 0;
}

static int open_counts(struct inode *inode, struct file *file)
{
	return single_open(file, show_counts, NULL);
}

static ssize_t watch_name(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	char name[TASK_COMM_LEN] = "";
	if (copy_from_user(name, text, min(size, sizeof(name) - 1)))
		return -EFAULT;
	strscpy(watched_name, strim(name), sizeof(watched_name));
	memset(counts, 0, sizeof(counts));
	return size;
}

static int __init add_file(void)
{
	static const struct proc_ops operations = {.proc_open = open_counts,
						   .proc_read = seq_read,
						   .proc_lseek = seq_lseek,
						   .proc_write = watch_name,
						   .proc_release = single_release};
	return proc_create("pmu_model", 0666, NULL, &operations) ? 0 : -ENOMEM;
}
late_initcall(add_file);
