// SPDX-License-Identifier: GPL-2.0-or-later
// allocates CASE [N]: allocation in every form and at every awkward moment.
#include <alloca.h>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <new>
#include <string>

#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

#include "spin.h"

static void *volatile last;

static void *keep(void *block)
{
	return last = block;
}

struct alignas(256) wide {
	char bytes[256];
};

KEEP static void with_new()
{
	delete static_cast<long *>(keep(new long));
	keep(new (std::nothrow) char[92]);
	delete static_cast<wide *>(keep(new wide));
}

KEEP static void with_vector()
{
	std::vector<int> numbers(1000);
	keep(numbers.data());
}

KEEP static void with_growth()
{
	void *block = keep(realloc(keep(malloc(100)), 700));
	if (keep(realloc(block, static_cast<size_t>(-1) / 2)))
		abort();
}

static void forms()
{
	for (int i = 0; i < 1000; i++) {
		with_new();
		with_vector();
		errno = EDOM;
		free(keep(malloc(8)));
		if (errno != EDOM)
			abort();
	}
	with_growth();
	try {
		keep(new char[static_cast<size_t>(-1) / 4]);
	} catch (const std::bad_alloc &) {
		puts("refused");
	}
	with_vector();
}

KEEP static void churn(long count)
{
	void *blocks[64] = {};
	for (long i = 0; i < count; i++) {
		free(blocks[i % 64]);
		blocks[i % 64] = keep(malloc(16 + i % 5 * 8));
	}
	for (void *block : blocks)
		free(block);
}

KEEP static void descend(size_t turns, size_t rest);

KEEP static void left(size_t turns, size_t rest)
{
	descend(turns * 2, rest);
}

// Its frame changes in size, so that old return addresses stay about on the stack.
KEEP static void right(size_t turns, size_t rest)
{
	static size_t calls;
	keep(alloca(calls++ % 7 * 32 + 1));
	descend(turns * 2 + 1, rest);
}

KEEP static void descend(size_t turns, size_t rest)
{
	if (turns >= 64)
		free(keep(malloc(turns)));
	else
		(rest & 1 ? right : left)(turns, rest / 2);
}

// One thread holds the loader's lock until another has allocated from code that is new to it.
static void under_loader_lock()
{
	dl_iterate_phdr(
		[](dl_phdr_info *, size_t, void *) {
			std::thread(churn, 1000).join();
			return 1;
		},
		nullptr);
}

static void crowd()
{
	for (int round = 0; round < 50; round++) {
		std::vector<std::thread> threads;
		threads.reserve(8);
		for (int i = 0; i < 8; i++)
			threads.emplace_back(churn, 500);
		if (fork() == 0) {
			churn(500);
			_exit(0);
		}
		dlclose(dlopen("libresolv.so.2", RTLD_NOW));
		for (std::thread &thread : threads)
			thread.join();
		wait(nullptr);
	}
}

static void after_vfork()
{
	if (fork() == 0) {
		if (vfork() == 0) {
			keep(malloc(1));
			_exit(0);
		}
		churn(1000);
		_exit(0);
	}
	wait(nullptr);
}

static void on_coroutine()
{
	ucontext_t here, there;
	std::vector<char> stack(1 << 16);
	getcontext(&there);
	there.uc_stack = {stack.data(), 0, stack.size()};
	there.uc_link = &here;
	makecontext(
		&there, [] { churn(1000); }, 0);
	swapcontext(&here, &there);
}

int main(int argc, char **argv)
{
	std::string name = argc > 1 ? argv[1] : "";
	if (name == "forms")
		forms();
	for (size_t i = 0; name == "paths" && i < 64UL * 3000; i++)
		descend(1, i * (i / 64 * 2 + 1) % 64);
	if (name == "lock")
		under_loader_lock();
	if (name == "vfork")
		after_vfork();
	if (name == "clearenv" && clearenv() == 0)
		churn(99000);
	if (name == "crowd")
		crowd();
	if (name == "coroutine")
		on_coroutine();
	if (name == "orphan") {
		kill(getppid(), SIGKILL);
		churn(1000000);
	}
	if (name == "churn")
		churn(strtol(argv[2], nullptr, 10));
	puts("done");
	return 0;
}
