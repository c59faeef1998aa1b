// SPDX-License-Identifier: GPL-2.0-or-later
// stacks CASE [NUMBER]: stacks that are hard to unwind.
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

static long number;

KEEP static void spin(void)
{
	SPIN(150);
}

KEEP static void vdso(void)
{
	struct timespec now;
	for (double end = cpu_ms() + 150; cpu_ms() < end;)
		for (int i = 0; i < 20000; i++)
			clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP static void inner_handler(int signal)
{
	(void)signal;
	spin();
}

KEEP static void outer_handler(int signal)
{
	(void)signal;
	raise(SIGUSR2);
}

KEEP static void signals(void)
{
	// With a number, the handlers run on a stack of their own.
	static char other[1 << 17];
	sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof(other)}, NULL);
	sigaction(SIGUSR1,
		  &(struct sigaction){.sa_handler = outer_handler,
				      .sa_flags = number ? SA_ONSTACK : 0},
		  NULL);
	sigaction(SIGUSR2, &(struct sigaction){.sa_handler = inner_handler}, NULL);
	raise(SIGUSR1);
}

KEEP __attribute__((noreturn)) static void spin_and_exit(void)
{
	spin();
	_exit(0);
}

// Whenever it is interrupted, the byte before belongs to a function with other rules.
void at_entry(void);
__asm__(".text\n"
	".type neighbour, @function\n"
	"neighbour: .cfi_startproc; .cfi_def_cfa_offset 400; nop; .cfi_endproc\n"
	".size neighbour, .-neighbour\n"
	".type at_entry, @function\n"
	"at_entry: .cfi_startproc; 1: jmp 1b; .cfi_endproc\n"
	".size at_entry, .-at_entry\n");

KEEP static void alarm_handler(int signal)
{
	(void)signal;
	spin();
	_exit(0);
}

KEEP static void interrupted(void)
{
	timer_t timer; // by CPU time, so that the loop has begun however busy the machine is
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = alarm_handler, .sa_flags = SA_SIGINFO},
		  NULL);
	timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer);
	timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 500000}, NULL);
	at_entry();
}

KEEP static void ends_in_call(void)
{
	spin_and_exit();
}

KEEP static void vforks(void)
{
	*(volatile char *)alloca(number + 1) = 0;
	for (double end = cpu_ms() + 150; cpu_ms() < end; wait(NULL))
		if (vfork() == 0)
			_exit(0);
}

KEEP static void realigned(void)
{
	volatile char aligned[64] __attribute__((aligned(64))), variable[number + 1];
	aligned[0] = variable[0] = 0;
	spin();
	aligned[1] = variable[0];
}

#ifdef __x86_64__
void bare_loop(long turns), escaped_loop(long turns), framed_loop(long turns),
	stuck_loop(long turns);
__asm__(".text\n"
	".type bare_loop, @function\n"
	"bare_loop: push %rbp; mov $0x1234, %ebp; 1: dec %rdi; jnz 1b; pop %rbp; ret\n"
	".size bare_loop, .-bare_loop\n"
	".type framed_loop, @function\n"
	"framed_loop: push %rbp; mov %rsp, %rbp; push %rax; 1: dec %rdi; jnz 1b; leave; ret\n"
	".size framed_loop, .-framed_loop\n"
	".type escaped_loop, @function\n"
	"escaped_loop: .cfi_startproc; lea 100(%rsp), %r9\n"
	".cfi_escape 0x0f, 5, 0x79, 0, 0x08, 92, 0x1c\n" // CFA = r9 - 92
	"1: dec %rdi; jnz 1b; ret; .cfi_endproc\n"
	".size escaped_loop, .-escaped_loop\n"
	".type stuck_loop, @function\n"
	"stuck_loop: .cfi_startproc; .cfi_same_value %rip; 1: dec %rdi; jnz 1b; ret; .cfi_endproc\n"
	".size stuck_loop, .-stuck_loop\n");

KEEP static void assembly(void)
{
	void (*const loops[])(long) = {bare_loop, framed_loop, escaped_loop, stuck_loop};
	for (double end = cpu_ms() + 150; cpu_ms() < end;)
		loops[number](1000000);
}
#endif

KEEP static void recurse(long depth)
{
	volatile char frame[112];
	frame[0] = 0;
	if (depth)
		recurse(depth - 1);
	else
		spin();
	frame[1] = frame[0];
}

KEEP static void deep(void)
{
	recurse(number);
}

KEEP static void huge(void)
{
	char frame[128 << 10];
	memset(frame, 1, sizeof(frame));
	__asm__ volatile("" : : "r"(frame) : "memory");
	spin();
}

static ucontext_t scheduler, fiber;

KEEP static void in_fiber(void)
{
	for (;;) {
		for (int i = 0; i < 20000; i++)
			__asm__ volatile("");
		swapcontext(&fiber, &scheduler);
	}
}

KEEP static void fibers(void)
{
	static void (*stack[1 << 14])(void);
	for (size_t i = 0; i < sizeof(stack) / sizeof(*stack); i++)
		stack[i] = huge;
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack) / 2};
	makecontext(&fiber, in_fiber, 0);
	for (double end = cpu_ms() + 200; cpu_ms() < end;)
		swapcontext(&scheduler, &fiber);
}

KEEP static void forks(void)
{
	if (fork() == 0)
		spin_and_exit();
	wait(NULL);
}

// Starts children that end at once, and prints its own CPU time.
KEEP static void spawns(void)
{
	for (int i = 0; i < 1500; i++) {
		SPIN(0.1 * PACE);
		if (vfork() == 0)
			_exit(0);
		wait(NULL);
	}
	printf("%f\n", cpu_ms() / PACE);
}

KEEP static void *in_bursts(void *ms)
{
	for (int i = 0; i < 300; i++) {
		usleep(100);
		SPIN(0.3 * PACE);
	}
	*(double *)ms = cpu_ms();
	return NULL;
}

// Prints the percentage of the CPU time that its waking thread had.
KEEP static void bursts(void)
{
	pthread_t other;
	double ms = 0;
	pthread_create(&other, NULL, in_bursts, &ms);
	SPIN(150 * PACE);
	pthread_join(other, NULL);
	printf("%f\n", 100 * ms / (ms + cpu_ms()));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{"vdso", vdso},		{"signals", signals},	  {"ends_in_call", ends_in_call},
		{"vforks", vforks},	{"realigned", realigned}, {"deep", deep},
		{"huge", huge},		{"fibers", fibers},	  {"forks", forks},
		{"alarm", interrupted}, {"spawns", spawns},	  {"bursts", bursts},
#ifdef __x86_64__
		{"assembly", assembly},
#endif
	};
	number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	for (size_t i = 0; argc > 1 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
