// SPDX-License-Identifier: GPL-2.0-or-later
// The unwinder on this very program: against libunwind, and on stacks that are written out by hand.
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <pthread.h>
#include <signal.h>
#include <sys/uio.h>

#include "libop/attribute/tasks.h"
#include "libop/unwind/walk.h"
#include "tests/unit/suites.h"

#define NOINLINE __attribute__((noinline))

static struct debug_search search;
static const struct search_paths paths;
static struct tasks tasks;

static const address_space *own_space(void)
{
	if (!tasks.modules.search) {
		tasks.modules = (struct modules){.search = &search, .paths = &paths, .live = true};
		tasks_read_process(&tasks, getpid());
	}
	return &((struct process *)map_get_pointer(&tasks.processes, getpid()))->space;
}

static void assert_frame(const struct walk *walk, size_t index, uint64_t address)
{
	const struct mapping *mapping = space_find(own_space(), address);
	ck_assert_uint_lt(index, walk->frames.count);
	ck_assert_ptr_eq(walk->frames.at[index].module, mapping->module);
	ck_assert_uint_eq(walk->frames.at[index].address, address - mapping->bias);
}

NOINLINE static void compare_with_libunwind(void)
{
	static const int numbers[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
				      REG_RBP, REG_RSP, REG_R8,	 REG_R9,  REG_R10, REG_R11,
				      REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
	static uint8_t copy[1 << 16];
	unw_context_t context = {0};
	unw_getcontext(&context);
	struct walk_input input = {.arch = &arch_native,
				   .registers.known = (1 << ARCH_REGISTERS) - 1};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		input.registers.value[i] = context.uc_mcontext.gregs[numbers[i]];
	uint64_t sp = input.registers.value[arch_native.sp];
	struct iovec local = {copy, sizeof(copy)}, remote = {(void *)sp, sizeof(copy)};
	ssize_t size = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
	ck_assert_int_gt(size, 0);
	input.stack = (struct stack_copy){copy, sp, size};

	struct walk walk = {0};
	ck_assert_int_eq(walk_stack(own_space(), &input, &walk), WALK_ROOT);
	unw_cursor_t cursor;
	unw_init_local(&cursor, &context);
	// mov $15, %rax; syscall
	static const uint8_t sigreturn[] = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
	size_t depth = 0;
	bool is_caller = false;
	do {
		unw_word_t ip;
		unw_get_reg(&cursor, UNW_REG_IP, &ip);
		// Callers are filed one byte back. The code that returns from a handler and the
		// instruction that the signal interrupted were not called, and are not.
		bool is_sigreturn = memcmp((const void *)ip, sigreturn, sizeof(sigreturn)) == 0;
		assert_frame(&walk, depth++, ip - (is_caller && !is_sigreturn));
		is_caller = !is_sigreturn;
	} while (unw_step(&cursor) > 0);
	ck_assert_uint_eq(depth, walk.frames.count);
	ck_assert_uint_ge(depth, 4);
	vec_free(&walk.frames);
}

static int compare_from_qsort(const void *a, const void *b)
{
	compare_with_libunwind();
	return *(const int *)a - *(const int *)b;
}

NOINLINE static void descend(int depth) // each frame is realigned and has a variable size
{
	volatile char aligned[64] __attribute__((aligned(64))), variable[depth * 24 + 1];
	aligned[0] = variable[0] = 1;
	if (depth)
		descend(depth - 1);
	else
		// NOLINTNEXTLINE(bugprone-signal-handler): the signals are raised, not sent
		qsort((int[]){3, 1, 2, 5, 4}, 5, sizeof(int), compare_from_qsort);
	aligned[1] = variable[0] = aligned[0];
}

static void handle(int number)
{
	if (number == SIGUSR1)
		raise(SIGUSR2);
	descend(2);
}

static void *in_thread(void *unused)
{
	descend(5);
	return unused;
}

START_TEST(agrees_with_libunwind_through_libc)
{
	descend(20);
}

START_TEST(agrees_with_libunwind_in_nested_handlers)
{
	signal(SIGUSR1, handle);
	signal(SIGUSR2, handle);
	raise(SIGUSR1);
}

START_TEST(agrees_with_libunwind_in_a_thread)
{
	pthread_t thread;
	ck_assert_int_eq(pthread_create(&thread, NULL, in_thread, NULL), 0);
	pthread_join(thread, NULL);
}

// Never run, only unwound.
__asm__(".text\n"
	"t_root: .cfi_startproc; .cfi_undefined rip; call t_middle\n"
	"t_root_return: hlt; .cfi_endproc\n"
	"t_middle: .cfi_startproc; push %rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16\n"
	"  mov %rsp, %rbp; .cfi_def_cfa_register rbp; call t_leaf; .cfi_endproc\n"
	"t_middle_return:\n" // the first byte of the next function
	"t_leaf: .cfi_startproc; push %rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16\n"
	"t_leaf_body: pop %rbp; .cfi_def_cfa_offset 8\n"
	"t_leaf_popped: ret; .cfi_endproc\n"
	"t_in_register: .cfi_startproc; .cfi_def_cfa_offset 0; .cfi_register rip, rdi; nop; .cfi_endproc\n"
	".type t_bare, @function; t_bare: nop\n"
	"t_bare_body: nop; nop; .size t_bare, .-t_bare\n");
extern const char t_root_return[], t_middle_return[], t_leaf_body[], t_leaf_popped[],
	t_in_register[], t_bare_body[];

enum { SP = 0x7000 };
#define AT(label) ((uint64_t)(label))

static enum walk_end walk_saved(const char *pc, uint64_t fp, const uint64_t *words, size_t count,
				struct walk *walk)
{
	struct walk_input input = {.arch = &arch_native,
				   .stack = {(const uint8_t *)words, SP, 8 * count},
				   .stack_goes_on = true};
	input.registers =
		(struct registers){{[5] = AT(t_middle_return), [6] = fp, [7] = SP, [16] = AT(pc)},
				   (1 << ARCH_REGISTERS) - 1,
				   0};
	walk->frames.count = 0;
	return walk_stack(own_space(), &input, walk);
}

START_TEST(saved_stacks_reach_their_root)
{
	const uint64_t words[] = {SP + 16, AT(t_middle_return), 0, AT(t_root_return)};
	struct walk walk = {0};
	ck_assert_int_eq(walk_saved(t_leaf_body, 0xbad, words, 4, &walk), WALK_ROOT);
	assert_frame(&walk, 0, AT(t_leaf_body));
	assert_frame(&walk, 1, AT(t_middle_return) - 1);
	assert_frame(&walk, 2, AT(t_root_return) - 1);
	// After the pop, the slot that CFI names is below the copy.
	ck_assert_int_eq(walk_saved(t_leaf_popped, SP + 8, words + 1, 3, &walk), WALK_ROOT);
	ck_assert_uint_eq(walk.frames.count, 3);
	ck_assert_int_eq(walk_saved(t_in_register, SP, words + 2, 2, &walk), WALK_ROOT);
	ck_assert_uint_eq(walk.frames.count, 3);
	vec_free(&walk.frames);
}

START_TEST(saved_stacks_say_why_they_end)
{
	uint64_t words[] = {SP + 16, AT(t_middle_return), 0, AT(t_root_return)};
	struct walk walk = {0};
	ck_assert_int_eq(walk_saved(t_leaf_body, 0, words, 3, &walk), WALK_SHORT_COPY);
	ck_assert_uint_eq(walk.frames.count, 2);
	// The frame pointer is its caller's: following it would skip that caller.
	ck_assert_int_eq(walk_saved(t_bare_body, SP + 8, words + 1, 3, &walk), WALK_NO_RULE);
	ck_assert_uint_eq(walk.frames.count, 1);
	words[0] = SP + (1 << 20);
	ck_assert_int_eq(walk_saved(t_leaf_body, 0, words, 4, &walk), WALK_LARGE_FRAME);
	words[1] = AT(t_in_register); // code, but no call leads there
	ck_assert_int_eq(walk_saved(t_leaf_body, 0, words, 4, &walk), WALK_BAD_FRAME);
	ck_assert_uint_eq(walk.frames.count, 1);
	vec_free(&walk.frames);
}

START_TEST(mappings_replace_what_they_overlap)
{
	autovec address_space space = {0};
	struct module *modules[4], *model[64] = {0};
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++)
		modules[i] = module_create(image_create(IMAGE_ANONYMOUS, "x"), NULL, &search);
	uint64_t seed = 3;
	for (int turn = 0; turn < 300; turn++) {
		uint64_t start = next_random(&seed) % 56, end = start + 1 + next_random(&seed) % 8;
		space_map(&space, (struct mapping){start, end, 0, modules[turn % 4]});
		for (uint64_t at = 0; at < ARRAY_SIZE(model); at++) {
			const struct mapping *found = space_find(&space, at);
			model[at] = at >= start && at < end ? modules[turn % 4] : model[at];
			ck_assert_ptr_eq(found ? found->module : NULL, model[at]);
		}
	}
	space_clear(&space);
	for (size_t i = 0; i < ARRAY_SIZE(modules); i++) {
		ck_assert_uint_eq(modules[i]->references, 1);
		module_unref(modules[i]);
	}
}

Suite *unwind_suite(void)
{
	return SUITE("unwind", agrees_with_libunwind_through_libc,
		     agrees_with_libunwind_in_nested_handlers, agrees_with_libunwind_in_a_thread,
		     saved_stacks_reach_their_root, saved_stacks_say_why_they_end,
		     mappings_replace_what_they_overlap);
}
