// SPDX-License-Identifier: GPL-2.0-or-later
// Control flow that a shadow stack must follow. Each mark_ function shows where it was called from.
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT extern "C" __attribute__((noinline, noipa))
#define MARK(name)                \
	KEPT void mark_##name()   \
	{                         \
		asm volatile(""); \
	}

// clang-format off
MARK(try) MARK(catch) MARK(deep) MARK(inner_try) MARK(inner_catch) MARK(outer_try) MARK(outer_catch)
MARK(caught) MARK(destroyed) MARK(worker) MARK(frame) MARK(unreachable) MARK(before) MARK(landed)
MARK(handler) MARK(thread) MARK(tail) MARK(coroutine) MARK(resumed) MARK(child)
	// clang-format on

	static volatile int sink,
	zero;

KEPT int fibonacci(int n)
{
	return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KEPT int ackermann(int m, int n)
{
	return !m ? n + 1 : !n ? ackermann(m - 1, 1) : ackermann(m - 1, ackermann(m, n - 1));
}

KEPT int three_sites(int n)
{
	return n <= 0 ? 1 : three_sites(n - 1) + three_sites(n - 4) + three_sites(n - 6);
}

static int (*volatile pointer)(int);

KEPT int by_pointer(int n)
{
	return n ? pointer(n - 1) + 1 : 0;
}

KEPT int mixed(int n)
{
	return !n ? 0 : (n % 5 ? mixed(n - 1) : pointer(n - 1)) + 1;
}

KEPT int throw_at_bottom(int n)
{
	if (n == zero)
		throw 1;
	return n < 0 ? 0 : throw_at_bottom(n - 1) + 1;
}

KEPT void inner()
{
	throw_at_bottom(0);
}
KEPT void middle()
{
	inner();
}
KEPT void outer()
{
	middle();
}

KEPT void through_three()
{
	for (int i = 0; i < 1000; i++) {
		try {
			mark_try();
			outer();
		} catch (int) {
			mark_catch();
		}
	}
}

KEPT void from_depth()
{
	for (int i = 0; i < 200; i++) {
		try {
			throw_at_bottom(i ? 32 : 15);
		} catch (int) {
			mark_deep();
		}
	}
}

KEPT void rethrower()
{
	try {
		mark_inner_try();
		inner();
	} catch (int) {
		mark_inner_catch();
		throw;
	}
}

KEPT void rethrows()
{
	try {
		mark_outer_try();
		rethrower();
	} catch (int) {
		mark_outer_catch();
	}
}

struct Plain {
	int value;
};
struct Derived : std::runtime_error {
	using runtime_error::runtime_error;
};

KEPT void throw_kind(int kind)
{
	if (kind == 0)
		throw 1;
	if (kind == 1)
		throw Plain{1};
	if (kind == 2)
		throw std::string("text");
	throw Derived("derived");
}

KEPT void kinds()
{
	for (int kind = 0; kind < 4; kind++) {
		try {
			throw_kind(kind);
		} catch (const std::exception &) {
			mark_caught();
		} catch (...) {
			mark_caught();
		}
	}
}

struct Guard {
	__attribute__((noipa)) ~Guard()
	{
		mark_destroyed();
	}
};

struct Half {
	Guard member;
	__attribute__((noipa)) Half()
	{
		inner();
	}
};

KEPT void guarded()
{
	Guard guard;
	Half half;
}

KEPT void catch_locally()
{
	try {
		guarded();
	} catch (int) {
	}
}

KEPT void rethrow_in_each(int n)
{
	try {
		n ? rethrow_in_each(n - 1) : inner();
		mark_unreachable();
	} catch (int) {
		mark_frame();
		if (n < 7)
			throw;
	}
}

static jmp_buf place;
static sigjmp_buf signal_place;

KEPT int jump_from(int n)
{
	if (n == zero)
		longjmp(place, 1);
	return n < 0 ? 0 : jump_from(n - 1) + 1;
}

KEPT void jumps()
{
	for (volatile int i = 0; i < 500; i = i + 1) {
		if (setjmp(place)) {
			mark_landed();
		} else {
			mark_before();
			jump_from(8);
		}
	}
}

KEPT void leaving_handler(int)
{
	mark_handler();
	siglongjmp(signal_place, 1);
}

// Two instructions run, and the third faults.
KEPT __attribute__((naked)) void fault()
{
	asm("nop; xor %eax, %eax; movl $1, (%rax); ret");
}

KEPT void faults(int flags)
{
	struct sigaction action = {};
	action.sa_handler = leaving_handler;
	action.sa_flags = flags;
	sigaction(SIGSEGV, &action, nullptr);
	for (volatile int i = 0; i < 100; i = i + 1) {
		if (sigsetjmp(signal_place, 1)) {
			mark_landed();
		} else {
			mark_before();
			fault();
		}
	}
}

KEPT void returning_handler(int)
{
	mark_handler();
}

KEPT void signals()
{
	signal(SIGUSR1, returning_handler);
	raise(SIGUSR1);
	mark_resumed();
}

KEPT void *in_thread(void *)
{
	mark_thread();
	return nullptr;
}

KEPT void spawns()
{
	pthread_t thread;
	pthread_create(&thread, nullptr, in_thread, nullptr);
	pthread_join(thread, nullptr);
}

KEPT __attribute__((naked)) void tail_caller()
{
	asm("jmp mark_tail");
}

static ucontext_t home, away;

KEPT void yields()
{
	swapcontext(&away, &home);
	mark_coroutine();
}

KEPT void coroutine()
{
	for (int i = 0; i < 3; i++)
		yields();
}

KEPT void switches(char *stack, size_t size)
{
	getcontext(&away);
	away.uc_stack = {stack, 0, size};
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	for (int i = 0; i < 4; i++) {
		swapcontext(&home, &away);
		mark_resumed();
	}
}

KEPT void forks()
{
	if (!fork()) {
		mark_child();
		_exit(0);
	}
	wait(nullptr);
}

int main(int argc, char **)
{
	static char far_stack[1 << 16];
	char near_stack[1 << 16];
	if (argc > 1) {
		std::set_terminate([] { _exit(0); });
		inner();
	}
	sink = fibonacci(15) + ackermann(3, 4) + three_sites(15);
	pointer = by_pointer;
	by_pointer(12);
	pointer = mixed;
	mixed(30);
	through_three();
	from_depth();
	rethrows();
	kinds();
	catch_locally();
	mark_worker();
	rethrow_in_each(7);
	jumps();
	faults(0);
	stack_t alternate = {near_stack, 0, sizeof(near_stack)};
	sigaltstack(&alternate, nullptr);
	faults(SA_ONSTACK);
	alternate.ss_flags = SS_DISABLE;
	sigaltstack(&alternate, nullptr);
	signals();
	spawns();
	tail_caller();
	switches(far_stack, sizeof(far_stack));
	switches(near_stack, sizeof(near_stack));
	forks();
	mark_worker();
	return 0;
}
