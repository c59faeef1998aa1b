// SPDX-License-Identifier: GPL-2.0-or-later
/* Parsing what people type, and printing text that came from outside so that it stays text. */
#pragma once

#include "libop/base/vec.h"

// Cuts white space from both ends, in place.
char *text_trim(char *text);
// The whole text as a decimal or 0x number.
bool text_to_u64(const char *text, uint64_t *ret);
// A list such as "0,2,4-7", of numbers below CPU_LIMIT.
enum { CPU_LIMIT = 1 << 14 };
bool text_to_cpus(const char *text, id_vec *cpus);
char *text_from_bytes(const uint8_t *bytes, size_t size); // as hexadecimal
char *text_from_size(uint64_t bytes);			  // "512 KiB"

enum escape {
	ESCAPE_TERMINAL, // control characters and invalid UTF-8 become \xNN
	ESCAPE_FOLDED,	 // the same, and ';' becomes ':'
	ESCAPE_XML,	 // as for a terminal, with entities: for content, or an attribute in double
			 // quotes
	ESCAPE_CSV,	 // a quoted field that no spreadsheet takes for a formula
	ESCAPE_JSON,	 // a quoted string
};

void text_write(FILE *out, const char *text, enum escape escape);
// What text_write would print.
char *text_escape(const char *text, enum escape escape);
