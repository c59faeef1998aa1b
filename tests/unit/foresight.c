// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/arch/x86_emulator.h"
#include "tests/unit/suites.h"

enum { RAX, RDX = 2, RSP = 4, RSI = 6, RDI };

#define SNIPPET(name, code)                                                                    \
	__asm__(".pushsection .text\n" #name ":\n" code "\nret\n.skip 32, 0x90\n.popsection"); \
	uint64_t name(uint64_t a, uint64_t b, uint64_t *memory)

// Gathers the conditions into rax.
#define FLAGS                                                                              \
	"; setb %al; seto %cl; lea (%rcx,%rax,2),%eax; sete %cl; lea (%rcx,%rax,2),%eax; " \
	"setl %cl; lea (%rcx,%rax,2),%eax; setp %cl; lea (%rcx,%rax,2),%eax; lea (%rax,%rdi,8),%rax"
#define CLEAR "xor %eax,%eax; xor %ecx,%ecx; "

SNIPPET(sums, CLEAR "add %rsi,%rdi" FLAGS);
SNIPPET(narrow, CLEAR "sub %si,%di" FLAGS);
SNIPPET(compares, CLEAR "cmp $-3,%dil" FLAGS);
SNIPPET(steps, CLEAR "neg %esi; inc %edi" FLAGS);
SNIPPET(bits, CLEAR "not %rdi; or %esi,%edi; shl $7,%rdi; sar $3,%edi; test %rsi,%rdi" FLAGS);
SNIPPET(moves,
	"mov %rsi,%rax; mov %ah,%al; movsbl %al,%eax; cltq; imul $-9,%rax,%rax; cmp %esi,%edi; "
	"cmovg %edi,%eax; bt $3,%esi; jc 1f; shr $5,%rax; 1:");
SNIPPET(frames, "push %rbp; mov %rsp,%rbp; push %rdi; push %rsi; call 1f; movzwl -6(%rbp),%ecx; "
		"add %rcx,%rax; leave; ret; 1: mov 8(%rsp),%rax; xor %rax,(%rdx); add (%rdx),%rax");

static size_t read_directly(void *unused, uint64_t address, const uint8_t **bytes)
{
	(void)unused;
	*bytes = (const uint8_t *)address;
	return 32;
}

START_TEST(emulation_agrees_with_the_processor)
{
	__typeof__(sums) *const snippets[] = {sums, narrow, compares, steps, bits, moves, frames};
	uint64_t seed = 7, stack[16] = {0};
	for (int turn = 0; turn < 5000; turn++) {
		__typeof__(sums) *snippet = snippets[turn % ARRAY_SIZE(snippets)];
		uint64_t a = next_random(&seed) << next_random(&seed) % 64,
			 b = turn % 5 ? next_random(&seed) << next_random(&seed) % 64 : a,
			 memory = seed;
		struct thread_view thread = {.registers = {[RDI] = a,
							   [RSI] = b,
							   [RDX] = (uintptr_t)&memory,
							   [RSP] = (uintptr_t)&stack[8]},
					     .pc = (uintptr_t)snippet,
					     .read = read_directly};
		struct emulator emulator;
		struct instruction decoded;
		emulator_init(&emulator, &thread);
		while (emulator.pc)
			if (!decode(&arch_native, (const uint8_t *)emulator.pc, 15, &decoded) ||
			    !emulator_step(&emulator, &decoded))
				ck_abort_msg("turn %d stops", turn);
		if (!(emulator.known_registers & 1) ||
		    emulator.registers[RAX] != snippet(a, b, &memory))
			ck_abort_msg("turn %d differs", turn);
	}
}

SNIPPET(chase, "1: mov (%rdi),%rdi; addsd 8(%rdi),%xmm0; test %rdi,%rdi; jnz 1b");
SNIPPET(by_reals, "mov (%rdi),%rax; ucomisd %xmm0,%xmm1; ja 1f; mov 8(%rdi),%rax; 1:");

START_TEST(foresight_follows_pointers_and_stops_at_unknowns)
{
	uint64_t first[8], second[8] = {(uintptr_t)first};
	first[0] = (uintptr_t)second;
	struct thread_view thread = {
		.registers[RDI] = (uintptr_t)first, .pc = (uintptr_t)chase, .read = read_directly};
	struct foresight ahead;
	arch_foresee(&thread, &ahead);
	ck_assert_uint_eq(ahead.count, FORESIGHT_INSTRUCTIONS / 2);
	ck_assert_uint_eq(ahead.accesses[1].address, (uintptr_t)&second[1]);
	ck_assert_uint_eq(ahead.accesses[1].float_size, 8);
	ck_assert_uint_eq(ahead.accesses[4].address, (uintptr_t)first);

	// The first load has overwritten its address, and the second has not.
	struct foreseen behind;
	thread.pc = ahead.accesses[0].next_pc;
	ck_assert(arch_hindsight(&thread, 1, &behind) && behind.pc == (uintptr_t)chase &&
		  !behind.address);
	thread.pc = ahead.accesses[1].next_pc;
	ck_assert(arch_hindsight(&thread, (uintptr_t)&first[1] + 7, &behind) && behind.loads);
	ck_assert(!arch_hindsight(&thread, (uintptr_t)&first[2], &behind));

	thread.pc = (uintptr_t)by_reals;
	arch_foresee(&thread, &ahead);
	ck_assert_uint_eq(ahead.count, 1);
}

Suite *foresight_suite(void)
{
	return SUITE("foresight", emulation_agrees_with_the_processor,
		     foresight_follows_pointers_and_stops_at_unknowns);
}
