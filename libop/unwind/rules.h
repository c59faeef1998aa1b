// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * How to step from an address in one image to its caller. libdw is asked once for each address;
 * the answer is kept as a compact rule where one can express it. All parsing is guarded, and
 * charged to the image's account. An image that defeats the parser has no rules from then on.
 */
#pragma once

#include "libop/base/bytes.h"
#include "libop/image/debug_file.h"
#include "libop/image/guard.h"

enum rule_kind {
	RULE_NONE,
	RULE_ROOT,	 // the outermost frame
	RULE_NOT_CALLED, // a return address that no call leads to, so not a frame at all
	RULE_COMPACT,	 // CFA = register + offset, with the return address just below
	RULE_GENERAL,	 // whatever else CFI can say
	RULE_GUESS,	 // a compact rule read off the code, to be confirmed by the caller
};

// Why there is no rule.
enum rule_absence {
	ABSENT_FROM_FILE,
	ABSENT_SWITCHES,   // the function moves to another stack
	ABSENT_MALFORMED,  // the file defeated the parser
	ABSENT_OVER_LIMIT, // its user's account is exhausted
};

#define RULE_LOST_REGISTER INT16_MIN

struct rule {
	union {
		Dwarf_Frame *frame; // RULE_GENERAL
		uint64_t function;  // RULE_GUESS: where it starts, or 0
	};
	int32_t cfa_offset;
	int16_t saved[ARCH_SAVED]; // offsets from the CFA; 0 for an unchanged register
	uint8_t kind, cfa_register;
	bool unproven;	 // RULE_GUESS: the code is not seen to set up a frame pointer
	bool signal;	 // the next frame was interrupted, and made no call
	uint8_t absence; // RULE_NONE: an enum rule_absence
};

struct rules;

// Borrows both. Reading waits until the first look-up.
struct rules *rules_create(const struct image *image, const struct debug_search *search);
void rules_destroy(struct rules *rules);

/*
 * Why the file may not be parsed now; 0 if it may. Whoever is let in, and goes on to use a rule's
 * `frame`, does so under the guard.
 */
enum rule_absence rules_refusal(struct rules *rules);
struct guard *rules_guard(struct rules *rules);
// Charges memory that lasts as the rules do. False, with nothing charged, if it is too much.
bool rules_reserve(struct rules *rules, uint64_t bytes);
// Why some of the image's unwind information was not read, as a phrase; or NULL.
const char *rules_shortfall(const struct rules *rules);

/*
 * The rule at an image's address, which is either an instruction about to run (`exact`) or a
 * return address. It lasts until the next call.
 */
const struct rule *rules_find(struct rules *rules, const struct arch *arch, uint64_t address,
			      bool exact);

// The same for a frame-pointer chain, where the ABI is the image's own. NULL without a file.
const struct rule *rules_find_in_file(struct rules *rules, uint64_t address, bool exact,
				      const struct arch **arch);
// Where the function at an address starts, by its CFI or its symbol; or 0.
uint64_t rules_function(struct rules *rules, uint64_t address);
// Reads the code of that function, unless it is longer than `most`.
bool rules_function_code(struct rules *rules, uint64_t address, size_t most, byte_vec *code);
// The effect of the instruction at an address.
struct effect rules_effect(struct rules *rules, uint64_t address);
// Whether the code from an address runs straight on to a return, with no loop or call.
bool rules_returns_soon(struct rules *rules, uint64_t address);

// Where the call before a return address goes, if directly and not to a PLT stub; otherwise 0.
uint64_t rules_call_target(struct rules *rules, uint64_t return_address);
// Whether the call before a return address is a direct one to the function at `address`.
bool rules_calls_directly(struct rules *rules, uint64_t return_address, uint64_t address);

/*
 * Whether the call before a return address in `caller` can have led to `address` in `callee`,
 * whose rule was the guess.
 */
bool rules_confirm_guess(struct rules *caller, uint64_t return_address, struct rules *callee,
			 uint64_t address, const struct rule *guess);
