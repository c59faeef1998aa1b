// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/demangle.h"

#include "libop/base/bytes.h"

#include <libiberty/demangle.h>
#include <setjmp.h>

// The demanglers need stack in proportion to a name, and a short one can expand without bound.
enum { MANGLED_LIMIT = 16 << 10, DEMANGLED_LIMIT = 256 << 10 };

struct output {
	byte_vec text;
	jmp_buf too_long;
};

static void collect(const char *text, size_t size, void *context)
{
	struct output *output = context;
	if (output->text.count + size > DEMANGLED_LIMIT)
		longjmp(output->too_long, 1);
	bytes_put(&output->text, text, size);
}

static bool run_demanglers(const char *name, int options, struct output *output)
{
	if (setjmp(output->too_long))
		return false;
	// An old Rust name is a valid C++ name too; only its trailing hash tells them apart.
	if ((name[1] == 'R' || strstr(name, "17h")) &&
	    rust_demangle_callback(name, options, collect, output))
		return true;
	output->text.count = 0;
	return cplus_demangle_v3_callback(name, options | DMGL_NO_RECURSE_LIMIT, collect, output);
}

static void cut(char *from, const char *to)
{
	memmove(from, to, strlen(to) + 1);
}

// Removes a template argument that begins with `start`, up to its closing bracket.
static void drop_arguments(char *name, const char *start)
{
	for (char *at = name; (at = strstr(at, start));) {
		char *end = at + strlen(start);
		for (int depth = 1; depth && *end; end++)
			depth += (*end == '<') - (*end == '>');
		cut(at, end + starts_with(end, " >"));
	}
}

static void shorten(char *name, const char *long_form, const char *short_form)
{
	for (char *at = name; (at = strstr(at, long_form));) {
		char *end = mempcpy(at, short_form, strlen(short_form));
		cut(end, at + strlen(long_form));
	}
}

static void simplify(char *name)
{
	static const char *const defaults[] = {
		", std::allocator<", ", std::char_traits<", ", std::default_delete<",
		", std::less<",	     ", std::hash<",	    ", std::equal_to<",
	};
	if (!strstr(name, "std::"))
		return;
	shorten(name, "std::__cxx11::", "std::");
	shorten(name, "std::__1::", "std::");
	for (size_t i = 0; i < ARRAY_SIZE(defaults); i++)
		drop_arguments(name, defaults[i]);
	shorten(name, "std::basic_string<char>", "std::string");
}

char *demangle(const char *name, enum demangle style)
{
	if (style == DEMANGLE_NONE || !(starts_with(name, "_Z") || starts_with(name, "_R")) ||
	    strlen(name) > MANGLED_LIMIT)
		return xstrdup(name);
	const char *suffix = strchrnul(name, '@'), *llvm = strstr(name, ".llvm.");
	autofree char *mangled = xstrndup(name, (llvm && llvm < suffix ? llvm : suffix) - name);
	struct output output = {0};
	if (!run_demanglers(mangled, style == DEMANGLE_PLAIN ? DMGL_ANSI : DMGL_ANSI | DMGL_PARAMS,
			    &output)) {
		vec_free(&output.text);
		return xstrdup(name);
	}
	bytes_put(&output.text, suffix, strlen(suffix) + 1);
	if (style != DEMANGLE_NORMAL)
		simplify((char *)output.text.at);
	return (char *)output.text.at;
}
