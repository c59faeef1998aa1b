// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Turns the mangled names of C++ and Rust into those of the source, with libiberty. Sessions store
 * mangled names, so each report may choose its style. Any other name stays as it is.
 */
#pragma once

// How names show the scopes that have none of their own.
#define ANONYMOUS_SCOPE "(anonymous namespace)"
#define LAMBDA_SCOPE "{lambda}" // if it is known from DWARF alone; demanglers give it a number

enum demangle {
	DEMANGLE_NONE,
	DEMANGLE_NORMAL, // with parameters
	DEMANGLE_SMART,	 // the same, with the standard library's default arguments left out
	DEMANGLE_PLAIN,	 // as smart, but without parameters
};

// A copy of the name, demangled if it can be.
char *demangle(const char *name, enum demangle style);
