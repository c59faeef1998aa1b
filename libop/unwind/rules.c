// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/unwind/rules.h"

#include <dwarf.h>

#include "libop/base/map.h"
#include "libop/image/elf_symbols.h"
#include "libop/image/fde_index.h"
#include "libop/image/guard.h"

enum { ENTRY_CODE_BYTES = 80, SYSCALL_WRAPPER_BYTES = 128 };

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
	struct map functions, effects; // by address; each value is 1 more than the answer
	bool opened, opened_fallbacks, is_go;
};

struct rules *rules_create(const struct image *image, const struct debug_search *search)
{
	struct rules *rules = xcalloc(1, sizeof(*rules));
	rules->image = image;
	rules->search = search;
	return rules;
}

void rules_destroy(struct rules *rules)
{
	if (!rules)
		return;
	vec_each (rule, &rules->cache)
		if (rule->kind == RULE_GENERAL)
			free(rule->frame);
	vec_free(&rules->cache);
	vec_free(&rules->symbols);
	vec_free(&rules->fdes);
	map_free(&rules->functions);
	map_free(&rules->effects);
	map_free(&rules->index);
	dwarf_cfi_end(rules->eh_frame);
	dwarf_end(rules->dwarf);
	elf_file_close(rules->debug);
	elf_file_close(rules->file);
	free(rules);
}

static struct elf_file *open_file(struct rules *rules)
{
	if (!rules->opened && !image_changed(rules->image)) {
		GUARD(rules->image);
		rules->file = elf_file_open(rules->image->fd, false);
		if (rules->file) {
			rules->eh_frame = elf_file_eh_frame(rules->file);
			rules->is_go =
				elf_file_section(rules->file, ".go.buildinfo", &(GElf_Shdr){0});
		}
	}
	rules->opened = true;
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
		local.log = NULL;
		rules->debug = debug_file_find(&local, rules->image, file, NULL);
	}
	struct elf_file *fullest = rules->debug ? rules->debug : file;
	elf_symbols_add(fullest, &rules->symbols);
	symtab_sort(&rules->symbols);
	if (elf_file_has_dwarf(fullest, "frame"))
		rules->dwarf = elf_file_dwarf(fullest, DWARF_FOR_FRAMES);
	rules->debug_frame = dwarf_getcfi(rules->dwarf);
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
		*ret = routines[i].is_root ? (struct rule){.kind = RULE_ROOT}
					   : (struct rule){.kind = RULE_NONE, .switches = true};
		return true;
	}
	return false;
}

static struct rule make_rule(struct rules *rules, const struct arch *arch, uint64_t address,
			     bool exact)
{
	GUARD(rules->image);
	if (rules->image->kind == IMAGE_ANONYMOUS)
		return frame_pointer_rule(arch, 0);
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

const struct rule *rules_find(struct rules *rules, const struct arch *arch, uint64_t address,
			      bool exact)
{
	uint64_t key = address << 1 | exact, position = map_get(&rules->index, key);
	if (!position) {
		vec_push(&rules->cache, make_rule(rules, arch, address, exact));
		position = rules->cache.count;
		map_put(&rules->index, key, position);
	}
	return &rules->cache.at[position - 1];
}

const struct rule *rules_find_in_file(struct rules *rules, uint64_t address, bool exact,
				      const struct arch **arch)
{
	*arch = open_file(rules) ? rules->file->arch : NULL;
	return *arch ? rules_find(rules, *arch, address, exact) : NULL;
}

// By .eh_frame, or for code that has none, as Go's, by a symbol with a size.
static uint64_t find_function(struct rules *rules, uint64_t address, uint64_t *size)
{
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
	if (known || !open_file(rules))
		return known ? known - 1 : 0;
	GUARD(rules->image);
	if (!rules->functions.count)
		fde_index_load(rules->file, &rules->fdes);
	uint64_t size, start = find_function(rules, address, &size);
	map_put(&rules->functions, address, start + 1);
	return start;
}

bool rules_function_code(struct rules *rules, uint64_t address, size_t most, byte_vec *code)
{
	uint64_t size, start = rules_function(rules, address);
	GUARD(rules->image);
	if (!start || !find_function(rules, address, &size) || size > most)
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
	if (open_file(rules) && rules->file->arch &&
	    elf_file_read(rules->file, address, 0, code, sizeof(code)))
		found.effect = arch_effect(rules->file->arch, code, sizeof(code));
	map_put(&rules->effects, address, found.bits + 1);
	return found.effect;
}

static enum call_kind call_before(const struct elf_file *file, uint64_t return_address,
				  uint64_t *target)
{
	uint8_t code[ARCH_LONGEST_CALL];
	if (!elf_file_read(file, return_address - 1, sizeof(code) - 1, code, sizeof(code)))
		return CALL_NONE;
	return arch_call_before(file->arch, code, return_address, target);
}

bool rules_calls_directly(struct rules *rules, uint64_t return_address, uint64_t address)
{
	uint64_t target = 0, start = rules_function(rules, address);
	return start && rules->file->arch &&
	       call_before(rules->file, return_address, &target) == CALL_DIRECT && target == start;
}

bool rules_confirm_guess(struct rules *caller, uint64_t return_address, struct rules *callee,
			 uint64_t address, const struct rule *guess)
{
	GUARD(caller->image);
	const struct elf_file *file = open_file(caller);
	uint64_t target = 0;
	if (!file || !file->arch)
		return caller->image->kind == IMAGE_ANONYMOUS;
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
