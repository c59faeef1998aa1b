// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/unwind/rules.h"

#include <dwarf.h>
#include <malloc.h>

#include "libop/base/map.h"
#include "libop/image/elf_symbols.h"
#include "libop/image/fde_index.h"

enum {
	ENTRY_CODE_BYTES = 80,
	SYSCALL_WRAPPER_BYTES = 128,
	MOST_RULES = 1 << 20,	// then the cache starts afresh
	ANSWER_BYTES = 128,	// that one cached answer takes, with libdw's record of its FDE
	FRAME_LIMIT = 64 << 10, // of libdw's frame, which has room for each register number
};

// One look-up may take this long and grow so much, and more for each byte that it has to read.
#define LOOKUP_NS NS_PER_S
#define LOOKUP_NS_PER_BYTE 20
#define LOOKUP_BYTES (UINT64_C(256) << 20)
#define CHARGED_LOOKUP_NS (4 * NS_PER_S) // the most, where other users wait
#define IMAGE_BYTES (UINT64_C(4) << 30)

struct rules {
	const struct image *image;
	const struct debug_search *search;
	struct map index; // address * 2 + exact, to a position in `cache` counted from 1
	VEC(struct rule) cache;
	struct elf_file *file, *debug;
	Dwarf_CFI *eh_frame, *debug_frame;
	Dwarf *dwarf;
	symtab symbols;
	fde_index fdes;
	// By address. Each value is 1 more than the answer.
	struct map functions, effects, soon_returns, call_targets;
	struct rule uncached;
	struct guard guard;
	uint64_t reserved_bytes, cache_bytes;
	bool opened, opened_fallbacks, has_fdes, is_go, is_too_large, lacks_fallbacks;
};

struct rules *rules_create(const struct image *image, const struct debug_search *search)
{
	struct rules *rules = xcalloc(1, sizeof(*rules));
	rules->image = image;
	rules->search = search;
	rules->guard = (struct guard){LOOKUP_NS, LOOKUP_BYTES, image->account, PARSE_OK};
	return rules;
}

static void empty_cache(struct rules *rules)
{
	vec_each (rule, &rules->cache)
		if (rule->kind == RULE_GENERAL)
			free(rule->frame);
	vec_free(&rules->cache);
	map_free(&rules->index);
	account_hold(rules->image->account, -(int64_t)rules->cache_bytes, 0);
	rules->cache_bytes = 0;
}

static void close_files(struct rules *rules)
{
	struct guard guard = {.most_ns = CHARGED_LOOKUP_NS, .most_bytes = LOOKUP_BYTES};
	GUARD_OR_RETURN(&guard, );
	// After a failure libdw's objects may be half made, so they are left behind.
	if (!rules->guard.failure) {
		dwarf_cfi_end(rules->eh_frame);
		dwarf_end(rules->dwarf);
	}
	vec_free(&rules->symbols);
	vec_free(&rules->fdes);
	elf_file_close(rules->debug);
	elf_file_close(rules->file);
}

static void release(struct rules *rules)
{
	empty_cache(rules);
	map_free(&rules->functions);
	map_free(&rules->effects);
	map_free(&rules->soon_returns);
	map_free(&rules->call_targets);
	if (rules->file)
		close_files(rules);
	rules->file = NULL;
	account_hold(rules->image->account, -(int64_t)rules->reserved_bytes, 0);
	rules->reserved_bytes = 0;
}

void rules_destroy(struct rules *rules)
{
	if (rules)
		release(rules);
	free(rules);
}

enum rule_absence rules_refusal(struct rules *rules)
{
	const struct account *account = rules->image->account;
	if (rules->guard.failure || rules->image->is_malformed) {
		release(rules);
		return ABSENT_MALFORMED;
	}
	return rules->is_too_large || rules->image->is_left_out || !account_has_time(account) ||
			       !account_room(account)
		       ? ABSENT_OVER_LIMIT
		       : 0;
}

struct guard *rules_guard(struct rules *rules)
{
	return &rules->guard;
}

bool rules_reserve(struct rules *rules, uint64_t bytes)
{
	struct account *account = rules->image->account;
	if (bytes > account_room(account) || rules->reserved_bytes + bytes > IMAGE_BYTES)
		return false;
	account_hold(account, (int64_t)bytes, 0);
	rules->reserved_bytes += bytes;
	rules->guard.most_bytes = LOOKUP_BYTES + 2 * rules->reserved_bytes;
	rules->guard.most_ns = MIN(LOOKUP_NS + LOOKUP_NS_PER_BYTE * rules->reserved_bytes,
				   account ? CHARGED_LOOKUP_NS : UINT64_MAX);
	return true;
}

const char *rules_shortfall(const struct rules *rules)
{
	if (rules->guard.failure)
		return parse_failure_cause(rules->guard.failure);
	return rules->is_too_large ? "its unwind tables are too large to read while samples wait"
	       : rules->lacks_fallbacks
		       ? "its symbols, .debug_frame or debug file are too large to read while samples wait"
		       : NULL;
}

static struct elf_file *open_file(struct rules *rules)
{
	if (rules->opened)
		return rules->file;
	rules->opened = true;
	rules->file = image_changed(rules->image) ? NULL : elf_file_open(rules->image->fd, false);
	if (!rules->file)
		return NULL;
	rules->is_too_large = !rules_reserve(rules, elf_file_eh_frame_bytes(rules->file));
	if (rules->is_too_large) {
		elf_file_close(take(rules->file));
		return NULL;
	}
	rules->eh_frame = elf_file_eh_frame(rules->file);
	rules->is_go = elf_file_section(rules->file, ".go.buildinfo", &(GElf_Shdr){0});
	return rules->file;
}

static void open_fallbacks(struct rules *rules)
{
	if (rules->opened_fallbacks)
		return;
	rules->opened_fallbacks = true;
	struct elf_file *file = rules->file;
	if (!elf_file_has_dwarf(file, "frame") && !elf_file_has_dwarf(file, "info")) {
		// Samples are waiting, so there is no time for a download.
		struct debug_search local = *rules->search;
		local.download = false;
		local.passed_over = &rules->lacks_fallbacks;
		local.log = NULL;
		rules->debug = debug_file_find(&local, rules->image, file, NULL);
	}
	struct elf_file *fullest = rules->debug ? rules->debug : file;
	if (rules_reserve(rules, elf_file_fallback_bytes(fullest))) {
		elf_symbols_add(fullest, &rules->symbols);
		symtab_sort(&rules->symbols);
		if (elf_file_has_dwarf(fullest, "frame"))
			rules->dwarf = elf_file_dwarf(fullest, DWARF_FOR_FRAMES);
		rules->debug_frame = dwarf_getcfi(rules->dwarf);
	} else {
		rules->lacks_fallbacks = true;
	}
	// All that is needed of the debug file has been read.
	if (rules->debug && elf_cntl(rules->debug->elf, ELF_C_FDDONE) == 0)
		close(take_fd(&rules->debug->fd));
}

static Dwarf_Frame *find_cfi(struct rules *rules, uint64_t address)
{
	Dwarf_Frame *frame;
	if (dwarf_cfi_addrframe(rules->eh_frame, address, &frame) == 0)
		return frame;
	open_fallbacks(rules);
	return dwarf_cfi_addrframe(rules->debug_frame, address, &frame) == 0 ? frame : NULL;
}

static bool is_signal_frame(Dwarf_Frame *frame)
{
	bool signal = false;
	if (frame)
		dwarf_frame_info(frame, NULL, NULL, &signal);
	return signal;
}

enum place { PLACE_UNDEFINED, PLACE_UNCHANGED, PLACE_AT_OFFSET, PLACE_OTHER };

static enum place register_place(Dwarf_Frame *frame, int number, int16_t *offset)
{
	Dwarf_Op storage[3], *ops;
	size_t count;
	*offset = 0;
	if (dwarf_frame_register(frame, number, storage, &ops, &count) != 0)
		return PLACE_OTHER;
	if (count == 0)
		return ops ? PLACE_UNDEFINED : PLACE_UNCHANGED;
	if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa || ops[1].atom != DW_OP_plus_uconst)
		return PLACE_OTHER;
	int64_t distance = (int64_t)ops[1].number;
	if (distance >= 0 || distance <= RULE_LOST_REGISTER)
		return PLACE_OTHER;
	*offset = (int16_t)distance;
	return PLACE_AT_OFFSET;
}

static bool stack_pointer_is_cfa(Dwarf_Frame *frame, const struct arch *arch)
{
	Dwarf_Op storage[3], *ops;
	size_t count;
	return dwarf_frame_register(frame, arch->sp, storage, &ops, &count) == 0 &&
	       (count == 0 || (count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
			       ops[1].atom == DW_OP_stack_value));
}

// Takes the frame.
static struct rule rule_from_cfi(Dwarf_Frame *taken, const struct arch *arch)
{
	autofree Dwarf_Frame *frame = taken;
	struct rule rule = {.kind = RULE_COMPACT};
	int16_t offset;
	enum place place =
		register_place(frame, dwarf_frame_info(frame, NULL, NULL, &rule.signal), &offset);
	if (place == PLACE_UNDEFINED)
		return (struct rule){.kind = RULE_ROOT};

	Dwarf_Op *cfa;
	size_t count;
	bool compact = place == PLACE_AT_OFFSET && offset == -arch->word &&
		       stack_pointer_is_cfa(frame, arch) &&
		       dwarf_frame_cfa(frame, &cfa, &count) == 0 && count == 1 &&
		       cfa->atom == DW_OP_bregx && cfa->number < ARCH_REGISTERS &&
		       (int64_t)cfa->number2 == (int32_t)cfa->number2;
	// A callee-saved register that the CFI does not mention is unchanged, by the ABI.
	for (int i = 0; compact && i < arch->saved_count; i++)
		compact = register_place(frame, arch->saved[i], &rule.saved[i]) != PLACE_OTHER;
	if (compact) {
		rule.cfa_register = cfa->number;
		rule.cfa_offset = (int32_t)cfa->number2;
	} else {
		rule.kind = RULE_GENERAL;
		rule.frame = take(frame);
	}
	return rule;
}

static struct rule stack_top_rule(const struct arch *arch, enum rule_kind kind, int pushes)
{
	return (struct rule){
		.kind = kind, .cfa_register = arch->sp, .cfa_offset = (pushes + 1) * arch->word};
}

static struct rule frame_pointer_rule(const struct arch *arch, uint64_t function)
{
	struct rule rule = {.kind = RULE_GUESS,
			    .function = function,
			    .unproven = !function,
			    .cfa_register = arch->fp,
			    .cfa_offset = 2 * arch->word};
	for (int i = 0; i < arch->saved_count; i++)
		rule.saved[i] = (int16_t)(arch->saved[i] == arch->fp ? -2 * arch->word
								     : RULE_LOST_REGISTER);
	return rule;
}

// The dynamic linker's first instructions have no CFI.
static bool is_entry_code(const struct rules *rules, uint64_t address)
{
	return starts_with(lbasename(rules->image->path), "ld-") &&
	       address - rules->file->header.e_entry < ENTRY_CODE_BYTES;
}

static size_t frame_setup_length(const struct elf_file *file, uint64_t function)
{
	uint8_t code[ARCH_PROLOGUE_BYTES];
	return elf_file_read(file, function, 0, code, sizeof(code))
		       ? arch_frame_setup_length(file->arch, code, sizeof(code))
		       : 0;
}

static struct rule rule_from_code(struct rules *rules, const struct arch *arch, uint64_t address,
				  bool exact)
{
	struct stub stub;
	if (is_entry_code(rules, address))
		return (struct rule){.kind = RULE_ROOT};
	if (elf_stub_at(rules->file, address, &stub)) {
		int pushes = stub.header ? -1
					 : arch_stub_pushes(arch, stub.code, stub.size,
							    address - stub.start);
		return pushes < 0 ? (struct rule){.kind = RULE_NONE}
				  : stack_top_rule(arch, RULE_COMPACT, pushes);
	}
	const struct symbol *symbol = symtab_find(&rules->symbols, address - !exact);
	uint8_t code[ARCH_LONGEST_CALL + 1];
	if (exact && elf_file_read(rules->file, address, ARCH_LONGEST_CALL, code, sizeof(code))) {
		if (arch_is_return(code + ARCH_LONGEST_CALL) ||
		    (symbol && symbol->sized && symbol->start == address))
			return stack_top_rule(arch, RULE_COMPACT, 0);
		// glibc ends the CFI of clone just before its system call.
		if (arch_follows_syscall(code))
			return stack_top_rule(arch, RULE_GUESS, 0);
	}
	if (!symbol)
		return frame_pointer_rule(arch, 0);
	size_t setup = frame_setup_length(rules->file, symbol->start);
	if (setup && address >= symbol->start + setup)
		return frame_pointer_rule(arch, symbol->start);
	// The interpreters of JIT compilers keep frame pointers in ways of their own.
	struct rule rule = frame_pointer_rule(arch, symbol->start);
	rule.unproven = true;
	return rule;
}

/*
 * Go's CFI does not mark the outermost frames, nor the routines of its runtime that move to another
 * stack, where it would lead to whatever word lies on top.
 */
static bool find_go_rule(struct rules *rules, uint64_t address, struct rule *ret)
{
	static const struct {
		const char *name;
		bool is_root;
	} routines[] = {
		{"runtime.rt0_go", true},
		{"runtime.mstart", true},
		{"runtime.systemstack", false},
		{"runtime.mcall", false},
		{"runtime.morestack", false},
		{"runtime.asmcgocall", false},
		{"runtime.cgocallback", false},
		{"runtime.nanotime1", false},
		{"runtime.clone", false},
		{"runtime.sigtramp", false},
		{"time.now", false},
		{"gogo", false},
	};
	if (!rules->is_go)
		return false;
	open_fallbacks(rules);
	const struct symbol *symbol = symtab_find(&rules->symbols, address);
	for (size_t i = 0; symbol && i < ARRAY_SIZE(routines); i++) {
		if (!starts_with(symbol->name, routines[i].name))
			continue;
		const char *rest = symbol->name + strlen(routines[i].name);
		if (*rest && !equal(rest, ".abi0"))
			continue;
		*ret = routines[i].is_root
			       ? (struct rule){.kind = RULE_ROOT}
			       : (struct rule){.kind = RULE_NONE, .absence = ABSENT_SWITCHES};
		return true;
	}
	return false;
}

static struct rule parse_rule(struct rules *rules, const struct arch *arch, uint64_t address,
			      bool exact)
{
	if (!open_file(rules) || rules->file->arch != arch)
		return (struct rule){.kind = RULE_NONE};

	// A call may be the last instruction of its function, so look inside it.
	Dwarf_Frame *frame = find_cfi(rules, address - !exact);
	uint8_t code[ARCH_LONGEST_CALL + 3];
	uint64_t target;
	if (!exact && !is_signal_frame(frame) &&
	    (!elf_file_read(rules->file, address - 1, ARCH_LONGEST_CALL - 1, code, sizeof(code)) ||
	     arch_call_before(arch, code, address, &target) == CALL_NONE)) {
		free(frame);
		// The CFI of a trampoline need not begin a byte early; the 32-bit vDSO's may not.
		frame = find_cfi(rules, address);
		if (is_signal_frame(frame))
			return rule_from_cfi(frame, arch);
		free(frame);
		bool base = arch_is_coroutine_base(code + ARCH_LONGEST_CALL - 1);
		return (struct rule){.kind = base ? RULE_ROOT : RULE_NOT_CALLED, .signal = true};
	}
	struct rule rule;
	if (find_go_rule(rules, address - !exact, &rule)) {
		free(frame);
		return rule;
	}
	return frame ? rule_from_cfi(frame, arch) : rule_from_code(rules, arch, address, exact);
}

// Leaves the rule in `uncached`.
static void make_rule(struct rules *rules, const struct arch *arch, uint64_t address, bool exact)
{
	rules->uncached = (struct rule){.kind = RULE_NONE};
	GUARD_OR_RETURN(&rules->guard, );
	rules->uncached = parse_rule(rules, arch, address, exact);
}

static void cache_rule(struct rules *rules, uint64_t key)
{
	const struct rule *rule = &rules->uncached;
	size_t frame_bytes = rule->kind == RULE_GENERAL ? malloc_usable_size(rule->frame) : 0;
	if (frame_bytes > FRAME_LIMIT) {
		// libdw keeps one as large for the CIE.
		account_hold(rules->image->account, (int64_t)frame_bytes, 0);
		rules->guard.failure = PARSE_TOO_LARGE;
	}
	if (rules->cache.count == MOST_RULES)
		empty_cache(rules);
	vec_push(&rules->cache, *rule);
	map_put(&rules->index, key, rules->cache.count);
	rules->cache_bytes += ANSWER_BYTES + frame_bytes;
	account_hold(rules->image->account, (int64_t)(ANSWER_BYTES + frame_bytes), 0);
}

static __attribute__((noinline)) const struct rule *
add_rule(struct rules *rules, const struct arch *arch, uint64_t address, bool exact)
{
	if (rules->image->kind == IMAGE_ANONYMOUS) {
		rules->uncached = frame_pointer_rule(arch, 0);
		return &rules->uncached;
	}
	enum rule_absence refusal = rules_refusal(rules);
	if (!refusal) {
		make_rule(rules, arch, address, exact);
		if (!rules->is_too_large)
			cache_rule(rules, address << 1 | exact);
		if (rules->is_too_large || rules->guard.failure)
			refusal = rules_refusal(rules);
	}
	if (refusal)
		rules->uncached = (struct rule){.kind = RULE_NONE, .absence = refusal};
	return &rules->uncached;
}

const struct rule *rules_find(struct rules *rules, const struct arch *arch, uint64_t address,
			      bool exact)
{
	uint64_t position = map_get(&rules->index, address << 1 | exact);
	return position ? &rules->cache.at[position - 1] : add_rule(rules, arch, address, exact);
}

static struct elf_file *open_guarded(struct rules *rules)
{
	GUARD_OR_RETURN(&rules->guard, NULL);
	return open_file(rules);
}

// NULL if there is none, or it may not be parsed now.
static struct elf_file *usable_file(struct rules *rules)
{
	return rules_refusal(rules) ? NULL : rules->opened ? rules->file : open_guarded(rules);
}

const struct rule *rules_find_in_file(struct rules *rules, uint64_t address, bool exact,
				      const struct arch **arch)
{
	const struct elf_file *file = rules->file ? rules->file : usable_file(rules);
	*arch = file ? file->arch : NULL;
	return *arch ? rules_find(rules, *arch, address, exact) : NULL;
}

// By .eh_frame, or for code that has none, as Go's, by a symbol with a size.
static uint64_t find_function(struct rules *rules, uint64_t address, uint64_t *size)
{
	*size = 0;
	GUARD_OR_RETURN(&rules->guard, 0);
	if (!rules->has_fdes)
		fde_index_load(rules->file, &rules->fdes);
	rules->has_fdes = true;
	uint64_t start = fde_index_find(rules->file, &rules->fdes, address, size);
	if (*size)
		return start;
	open_fallbacks(rules);
	const struct symbol *symbol = symtab_find(&rules->symbols, address);
	*size = symbol && symbol->sized ? symbol->size : 0;
	return *size ? symbol->start : 0;
}

uint64_t rules_function(struct rules *rules, uint64_t address)
{
	uint64_t known = map_get(&rules->functions, address);
	if (known || !usable_file(rules) || !rules_reserve(rules, ANSWER_BYTES))
		return known ? known - 1 : 0;
	uint64_t size, start = find_function(rules, address, &size);
	map_put(&rules->functions, address, start + 1);
	return start;
}

bool rules_function_code(struct rules *rules, uint64_t address, size_t most, byte_vec *code)
{
	uint64_t size, start = rules_function(rules, address);
	if (!start || !usable_file(rules) || !find_function(rules, address, &size) || size > most)
		return false;
	vec_extend(code, size);
	return elf_file_read(rules->file, start, 0, code->at, size);
}

struct effect rules_effect(struct rules *rules, uint64_t address)
{
	union {
		struct effect effect;
		uint16_t bits;
	} found = {.bits = map_get(&rules->effects, address) - 1};
	uint8_t code[ARCH_LONGEST_INSTRUCTION];
	if (found.bits != UINT16_MAX)
		return found.effect;
	found.bits = 0;
	if (!usable_file(rules) || !rules_reserve(rules, ANSWER_BYTES))
		return found.effect;
	if (rules->file->arch && elf_file_read(rules->file, address, 0, code, sizeof(code)))
		found.effect = arch_effect(rules->file->arch, code, sizeof(code));
	map_put(&rules->effects, address, found.bits + 1);
	return found.effect;
}

bool rules_returns_soon(struct rules *rules, uint64_t address)
{
	uint64_t known = map_get(&rules->soon_returns, address);
	if (known || !usable_file(rules) || !rules_reserve(rules, ANSWER_BYTES))
		return known > 1;
	uint8_t code[256]; // about 64 instructions
	bool soon = rules->file->arch &&
		    elf_file_read(rules->file, address, 0, code, sizeof(code)) &&
		    arch_runs_to_return(rules->file->arch, code, sizeof(code));
	map_put(&rules->soon_returns, address, soon + 1);
	return soon;
}

static enum call_kind call_before(const struct elf_file *file, uint64_t return_address,
				  uint64_t *target)
{
	uint8_t code[ARCH_LONGEST_CALL];
	if (!elf_file_read(file, return_address - 1, sizeof(code) - 1, code, sizeof(code)))
		return CALL_NONE;
	return arch_call_before(file->arch, code, return_address, target);
}

static uint64_t find_call_target(struct rules *rules, uint64_t return_address)
{
	GUARD_OR_RETURN(&rules->guard, 0);
	uint64_t target;
	struct stub stub;
	return rules->file->arch &&
			       call_before(rules->file, return_address, &target) == CALL_DIRECT &&
			       !elf_stub_at(rules->file, target, &stub)
		       ? target
		       : 0;
}

uint64_t rules_call_target(struct rules *rules, uint64_t return_address)
{
	uint64_t known = map_get(&rules->call_targets, return_address);
	if (known || !usable_file(rules) || !rules_reserve(rules, ANSWER_BYTES))
		return known ? known - 1 : 0;
	uint64_t target = find_call_target(rules, return_address);
	map_put(&rules->call_targets, return_address, target + 1);
	return target;
}

bool rules_calls_directly(struct rules *rules, uint64_t return_address, uint64_t address)
{
	uint64_t start = rules_function(rules, address);
	return start && rules_call_target(rules, return_address) == start;
}

static bool confirm_call(struct rules *caller, uint64_t return_address, struct rules *callee,
			 uint64_t address, const struct rule *guess)
{
	const struct elf_file *file = caller->file;
	uint64_t target = 0;
	enum call_kind call = call_before(file, return_address, &target);
	if (guess->cfa_register == file->arch->sp)
		return call == CALL_DIRECT && caller == callee &&
		       address - target < SYSCALL_WRAPPER_BYTES;
	if (call != CALL_DIRECT)
		return call == CALL_INDIRECT;
	/*
	 * Code that leaves the frame pointer alone would pass its caller's frame off as its own.
	 * The call that made that frame then leads to some other function.
	 */
	struct stub stub;
	if (callee->image->kind == IMAGE_ANONYMOUS) {
		// Runtimes reach generated code through routines that make no frame and then jump.
		autofree Dwarf_Frame *described = find_cfi(caller, target);
		return !described && elf_file_segment_at(file, target) &&
		       !frame_setup_length(file, target);
	}
	if (caller != callee)
		return callee->image->kind == IMAGE_FILE && elf_stub_at(file, target, &stub);
	if (!guess->unproven || target == guess->function)
		return target == guess->function || elf_stub_at(file, target, &stub);
	autofree Dwarf_Frame *described = find_cfi(caller, target);
	return (guess->function || target <= address) && !described;
}

bool rules_confirm_guess(struct rules *caller, uint64_t return_address, struct rules *callee,
			 uint64_t address, const struct rule *guess)
{
	if (caller->image->kind == IMAGE_ANONYMOUS)
		return true;
	if (!usable_file(caller) || !caller->file->arch)
		return false;
	GUARD_OR_RETURN(&caller->guard, false);
	return confirm_call(caller, return_address, callee, address, guess);
}
