// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * skids LEAST MOST: loads whose interrupts come that many instructions later. All that runs
 * below left() loads from RAM, and below right() from L3, so a sample's level says who its caller
 * truly was.
 */
#include <sys/syscall.h>

#include "tests/kernels/model/plant.h"
#include "tests/programs/spin.h"

typedef volatile long word;

static word left_word, right_word;

// Time in which a skid ends, without a load.
#define PASS_TIME(turns)                           \
	for (int turn = 0; turn < (turns); turn++) \
	__asm__ volatile("")

#define LOAD(at) ((void)*(at), (void)*(at), (void)*(at), (void)*(at))

// Has a long prologue, and a frame in which old return addresses lie about.
KEEP static void deep_frame(void)
{
	char room[200];
	__asm__ volatile("" : : "r"(room) : "rbx", "rbp", "r12", "r13", "r14", "r15");
	PASS_TIME(20);
}

KEEP static void before_call(word *at)
{
	PASS_TIME(20);
	LOAD(at);
	deep_frame();
	PASS_TIME(20);
}

KEEP static void before_return(word *at)
{
	deep_frame();
	LOAD(at);
	__asm__ volatile("" : : : "rbx", "r12");
}

KEEP static void brief(word *at)
{
	LOAD(at);
}

KEEP static void before_syscall(word *at)
{
	long number = SYS_getppid;
	PASS_TIME(20);
	LOAD(at);
	__asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11");
	PASS_TIME(20);
}

#define CASE(name, rounds)                           \
	KEEP static void left_##name(void)           \
	{                                            \
		name(&left_word);                    \
	}                                            \
	KEEP static void right_##name(void)          \
	{                                            \
		name(&right_word);                   \
	}                                            \
	KEEP static void run_##name(void)            \
	{                                            \
		for (int i = 0; i < (rounds); i++) { \
			left_##name();               \
			right_##name();              \
		}                                    \
	}
CASE(before_call, 100000)
CASE(before_return, 120000)
CASE(brief, 400000)
CASE(before_syscall, 40000)

int main(int argc, char **argv)
{
	if (argc != 3)
		return 1;
	plant(&left_word, sizeof(word), (struct plant){.level = PLANTED_RAM, .latency = 300});
	plant(&right_word, sizeof(word), (struct plant){.level = PLANTED_L3, .latency = 50});
	plants()->least_skid = strtol(argv[1], NULL, 10);
	plants()->most_skid = strtol(argv[2], NULL, 10);
	run_before_call();
	run_before_return();
	run_brief();
	run_before_syscall();
	return 0;
}
