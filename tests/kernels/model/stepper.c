// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The passing of instructions. Emulation runs one a nanosecond. At each tick of a timer the model
 * single-steps the next one, and lets it stand for all of that tick's. When a counter then asks for
 * an interrupt, the program is stepped on for the length of the skid before it gets one. A tick
 * has at most one interrupt: with shorter periods, the machine counts as slowed down.
 *
 * The kernel is not stepped. Its instructions touch no memory, and have no skid unless they are
 * the last of a system call.
 */
#include <linux/cpuhotplug.h>
#include <linux/hardirq.h>
#include <linux/hrtimer.h>
#include <linux/kdebug.h>
#include <linux/perf_event.h>
#include <linux/prandom.h>
#include <linux/uaccess.h>

#include <asm/debugreg.h>
#include <asm/hw_breakpoint.h>
#include <asm/irq_regs.h>

#include "entry.h"
#include "model.h"

enum {
	TICK_NS = 50000,
	RESTING_TICK_NS = 2000000,	 // while nobody has counted for 100 ms
	MOST_OVERFLOWS = 16,		 // in one tick; only PEBS has them without interrupts
	TICKS_TO_A_LAST_INSTRUCTION = 4, // of those in the kernel
};

struct stepper {
	struct hrtimer timer;
	struct rnd_state random;
	struct task_struct *task; // that is being stepped, if any
	bool has_stepped;	  // since the last tick
	bool is_tagged;		  // the next instruction stands for a tick's
	unsigned int skid;
	bool interrupt_is_due;
	struct instruction next;
	struct instruction sampled;
	u64 rest_of_sampled; // of its tick, which waits until the driver has reloaded the counter
	struct task_struct
		*leaving_task; // has a tick's instructions to run as it leaves the kernel
	struct plants plants;
};

static DEFINE_PER_CPU(struct stepper, steppers);
static nmi_handler_t nmi_handlers[2];
static unsigned long last_counted_jiffies;

int model_add_nmi_handler(nmi_handler_t handler)
{
	BUG_ON(nmi_handlers[1]);
	nmi_handlers[nmi_handlers[0] != NULL] = handler;
	return 0;
}

static unsigned int random_in(struct stepper *stepper, unsigned int least, unsigned int most)
{
	return least + prandom_u32_state(&stepper->random) % (max(least, most) - least + 1);
}

// How often the instruction can run until a counter overflows, that time included.
static u64 times_to_overflow(const struct instruction *instruction)
{
	struct counter counters[MOST_COUNTERS];
	u64 times = U64_MAX;
	for (unsigned int i = cpu_model->list_counters(instruction, counters); i--;)
		if (counters[i].rate)
			times = min(times, DIV_ROUND_UP(counters[i].room, counters[i].rate));
	return times;
}

static void count(struct stepper *stepper, const struct instruction *instruction, u64 times)
{
	struct counter counters[MOST_COUNTERS];
	truth_add(instruction, times);
	for (unsigned int i = cpu_model->list_counters(instruction, counters); i--;)
		if (counters[i].rate && times)
			stepper->interrupt_is_due |= counters[i].add(
				counters[i].index, times * counters[i].rate, instruction);
}

// Runs an instruction that many times, or until an interrupt is due. Returns the times left.
static u64 repeat(struct stepper *stepper, const struct instruction *instruction, u64 times)
{
	for (int i = 0; i < MOST_OVERFLOWS && times && !stepper->interrupt_is_due; i++) {
		u64 now = min(times, times_to_overflow(instruction));
		count(stepper, instruction, now);
		times -= now;
	}
	return times;
}

static void interrupt(struct stepper *stepper, struct pt_regs *regs)
{
	stepper->interrupt_is_due = false;
	nmi_enter();
	for (size_t i = 0; i < ARRAY_SIZE(nmi_handlers) && nmi_handlers[i]; i++)
		nmi_handlers[i](NMI_LOCAL, regs);
	nmi_exit();
	// The program has moved on, so another overflow must wait for a later instruction.
	u64 rest = min(stepper->rest_of_sampled, times_to_overflow(&stepper->sampled) - 1);
	count(stepper, &stepper->sampled, rest);
	stepper->rest_of_sampled = 0;
}

void interrupt_kernel_if_due(void)
{
	unsigned long flags;
	local_irq_save(flags);
	struct stepper *stepper = this_cpu_ptr(&steppers);
	if (stepper->interrupt_is_due) {
		struct pt_regs regs = {0};
		perf_fetch_caller_regs(&regs);
		interrupt(stepper, &regs);
	}
	local_irq_restore(flags);
}

static void read_plants(struct plants *plants)
{
	const struct plants __user *table = (void __user *)PLANTS_ADDRESS;
	if (!copy_from_user_nofault(plants, table, offsetof(struct plants, at)) &&
	    plants->count <= MOST_PLANTS &&
	    !copy_from_user_nofault(plants->at, table->at, plants->count * sizeof(*plants->at)))
		return;
	plants->count = plants->least_skid = 0;
	plants->most_skid = USUAL_MOST_SKID;
}

static struct plant plant_at(const struct plants *plants, u64 address)
{
	for (const struct plant *plant = plants->at; plant < plants->at + plants->count; plant++)
		if (address >= plant->start && address < plant->end)
			return *plant;
	return (struct plant){.latency = USUAL_LATENCY};
}

// Lets an instruction that has just run stand for a tick's. `regs` are as it left them.
static void retire(struct stepper *stepper, struct instruction *instruction, struct pt_regs *regs)
{
	read_plants(&stepper->plants);
	instruction->code = plant_at(&stepper->plants, instruction->ip);
	instruction->data = plant_at(&stepper->plants, instruction->address);
	instruction->after = *regs;
	u64 rest = repeat(stepper, instruction, TICK_NS / (1 + instruction->code.stall));
	if (!stepper->interrupt_is_due)
		return;
	stepper->sampled = *instruction;
	stepper->rest_of_sampled = rest;
	stepper->skid = random_in(stepper, stepper->plants.least_skid, stepper->plants.most_skid);
}

// QEMU raises two exceptions for a step that hits a watchpoint, and Linux does not survive that.
static bool may_hit_watchpoint(const struct instruction *instruction, const struct pt_regs *regs)
{
	enum { REACH = 64 };
	for (int i = 0; i < HBP_NUM; i++) {
		long watched = native_get_debugreg(i);
		bool is_on = this_cpu_read(cpu_dr7) >> DR_ENABLE_SIZE * i & 3;
		if (is_on && (instruction->is_string || abs(watched - (long)regs->sp) < REACH ||
			      abs(watched - (long)instruction->address) < REACH))
			return true;
	}
	return false;
}

static void step_if_needed(struct stepper *stepper, struct pt_regs *regs)
{
	stepper->task = NULL;
	if (!stepper->is_tagged && !stepper->interrupt_is_due)
		return;
	if (!decode_instruction(regs, &stepper->next) || may_hit_watchpoint(&stepper->next, regs)) {
		if (stepper->interrupt_is_due)
			interrupt(stepper, regs);
	} else if (!stepper->next.enters_kernel) { // where model_enter_syscall would interrupt
		stepper->task = current;
		stepper->has_stepped = true;
		regs->flags |= X86_EFLAGS_TF;
	}
}

static void finish_step(struct stepper *stepper, struct pt_regs *regs)
{
	struct instruction *instruction = &stepper->next;
	bool falls_through = regs->ip == instruction->ip + instruction->length;
	instruction->jumps = instruction->branches && !falls_through;
	// With neither, it is a string instruction that goes on, or a watchpoint took the trap.
	if (stepper->is_tagged && (falls_through || instruction->branches))
		retire(stepper, instruction, regs);
	else if (stepper->skid)
		stepper->skid--;
	stepper->is_tagged = false;
	// The timer counts in steps of 16 ns, and short loops would keep step with it.
	unsigned long delay_ns = random_in(stepper, 1, 16);
	asm volatile("1: loop 1b" : "+c"(delay_ns));
	if (stepper->interrupt_is_due && !stepper->skid)
		interrupt(stepper, regs);
	step_if_needed(stepper, regs);
}

// Every single step is the model's, unless a debugger asked for it.
static int on_debug_trap(struct notifier_block *block, unsigned long kind, void *data)
{
	struct die_args *trap = data;
	struct stepper *stepper = raw_cpu_ptr(&steppers);
	if (kind != DIE_DEBUG || !user_mode(trap->regs) || test_thread_flag(TIF_SINGLESTEP) ||
	    !(*(unsigned long *)trap->err & DR_STEP))
		return NOTIFY_DONE;
	trap->regs->flags &= ~X86_EFLAGS_TF;
	// Otherwise the model has moved on, while the task was switched out or in a signal handler.
	if (stepper->task == current)
		finish_step(stepper, trap->regs);
	return NOTIFY_STOP;
}

long model_enter_syscall(long number)
{
	interrupt_kernel_if_due();
	return number;
}

void model_leave_syscall(struct pt_regs *regs)
{
	unsigned long flags;
	local_irq_save(flags);
	struct stepper *stepper = this_cpu_ptr(&steppers);
	if (!test_thread_flag(TIF_SINGLESTEP)) // as from before a signal handler
		regs->flags &= ~X86_EFLAGS_TF;
	if (stepper->leaving_task == current && !stepper->interrupt_is_due) {
		struct instruction last = {.ip = _RET_IP_, .in_kernel = true};
		struct pt_regs after = {0};
		perf_fetch_caller_regs(&after);
		stepper->leaving_task = NULL;
		stepper->is_tagged = false;
		retire(stepper, &last, &after);
		step_if_needed(stepper, regs);
	}
	local_irq_restore(flags);
}

static void tick_in_kernel(struct stepper *stepper, struct pt_regs *regs)
{
	bool in_syscall = current->mm && (long)task_pt_regs(current)->orig_ax >= 0;
	if (in_syscall && stepper->leaving_task != current &&
	    !random_in(stepper, 0, TICKS_TO_A_LAST_INSTRUCTION - 1)) {
		stepper->leaving_task = current;
		return;
	}
	retire(stepper, &(struct instruction){.ip = regs->ip, .in_kernel = true}, regs);
	if (stepper->interrupt_is_due)
		interrupt(stepper, regs);
}

static bool anyone_counts(void)
{
	struct counter counters[MOST_COUNTERS];
	return cpu_model->list_counters(&(struct instruction){0}, counters) || truth_watches();
}

static void tick(struct stepper *stepper, struct pt_regs *regs)
{
	bool is_stepping = stepper->task == current && stepper->has_stepped;
	stepper->has_stepped = false;
	if (is_stepping)
		return;
	stepper->task = NULL;
	if (stepper->interrupt_is_due)
		return interrupt(stepper, regs);
	if (is_idle_task(current) || test_thread_flag(TIF_SINGLESTEP) || !anyone_counts())
		return;
	last_counted_jiffies = jiffies;
	if (!user_mode(regs))
		return tick_in_kernel(stepper, regs);
	stepper->is_tagged = true;
	step_if_needed(stepper, regs);
}

static enum hrtimer_restart on_timer(struct hrtimer *timer)
{
	struct stepper *stepper = this_cpu_ptr(&steppers);
	tick(stepper, get_irq_regs());
	// Under emulation this gives the other CPU a turn, without which Linux 6.1 cannot start it.
	if (system_state < SYSTEM_RUNNING)
		cpu_relax();
	bool rests = time_after(jiffies, last_counted_jiffies + HZ / 10);
	// Uneven, so that it cannot keep step with the scheduler's tick.
	hrtimer_set_expires(timer, ktime_get() + random_in(stepper, TICK_NS / 2, TICK_NS * 3 / 2) +
					   (rests ? RESTING_TICK_NS : 0));
	return HRTIMER_RESTART;
}

static int start_cpu(unsigned int cpu)
{
	struct stepper *stepper = per_cpu_ptr(&steppers, cpu);
	prandom_seed_state(&stepper->random, cpu + 1);
	hrtimer_init(&stepper->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	stepper->timer.function = on_timer;
	hrtimer_start(&stepper->timer, TICK_NS, HRTIMER_MODE_REL_PINNED_HARD);
	return 0;
}

static int stop_cpu(unsigned int cpu)
{
	hrtimer_cancel(&per_cpu(steppers, cpu).timer);
	return 0;
}

static int __init start_model(void)
{
	static struct notifier_block notifier = {.notifier_call = on_debug_trap};
	last_counted_jiffies = jiffies;
	register_die_notifier(&notifier);
	return min(cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "pmu_model", start_cpu, stop_cpu), 0);
}
early_initcall(start_model);
