// SPDX-License-Identifier: GPL-2.0-or-later
// Different functions with one name, and one function in several pieces. Link it with a second
// build of this file, made with -DSECOND.
#include "spin.h"

#define INLINED __attribute__((always_inline))

#ifdef SECOND
static KEEP void helper()
{
	SPIN(20);
}
void second()
{
	helper();
}
#else
static KEEP void helper()
{
	SPIN(20);
}
void second();

KEEP void overloaded(char *)
{
	SPIN(20);
}
KEEP void overloaded(char **)
{
	SPIN(20);
}

template <class T> KEEP void instance(T)
{
	SPIN(20);
}

namespace
{
struct Reader {
	INLINED void run()
	{
		SPIN(20);
	}
};
struct Writer {
	INLINED void run()
	{
		SPIN(20);
	}
};
} // namespace

// It is inlined in one place, and called in another.
static inline INLINED void both()
{
	SPIN(20);
}
static void (*volatile call_both)() = both;

static __attribute__((noinline)) void cloned(int ms)
{
	SPIN(ms);
}

int main()
{
	auto early = []() INLINED { SPIN(20); };
	auto late = []() INLINED { SPIN(20); };
	// clang-format off
	auto left = []() INLINED { SPIN(20); }; auto right = []() INLINED { SPIN(20); };
	// clang-format on
	early(), late(), left(), right();
	helper(), second();
	overloaded((char *)nullptr), overloaded((char **)nullptr);
	instance(1), instance(1.0);
	Reader().run(), Writer().run();
	both(), call_both();
	cloned(20);
}
#endif
