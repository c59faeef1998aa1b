// SPDX-License-Identifier: GPL-2.0-or-later
// stacks CASE [NUMBER]: stacks that are hard to unwind.
#include <alloca.h>
#include <signal.h>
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

void bare_loop(long turns), escaped_loop(long turns), framed_loop(long turns);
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
	".size escaped_loop, .-escaped_loop\n");

KEEP static void assembly(void)
{
	void (*const loops[])(long) = {bare_loop, framed_loop, escaped_loop};
	for (double end = cpu_ms() + 150; cpu_ms() < end;)
		loops[number](1000000);
}

KEEP static void stubs(void)
{
	for (double end = cpu_ms() + 400; cpu_ms() < end;)
		for (int i = 0; i < 200000; i++)
			number = labs(number);
}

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

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{"vdso", vdso},	    {"signals", signals},     {"ends_in_call", ends_in_call},
		{"vforks", vforks}, {"realigned", realigned}, {"assembly", assembly},
		{"stubs", stubs},   {"deep", deep},	      {"huge", huge},
		{"fibers", fibers}, {"forks", forks},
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
