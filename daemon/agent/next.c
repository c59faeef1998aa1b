// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/agent/next.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define AS_TEXT(name) #name,
static const char *const names[] = {FUNCTIONS(AS_TEXT)};

next_fn next[NEXT_COUNT];
_Atomic bool resolved;
bool allocator_is_libcs;
const char *agent_path, *libc_path, *decoder_path;
static THREAD_LOCAL volatile bool resolving;

// A function, and the entry for it in the symbol table of its image.
struct definition {
	char *address, *image;
	ElfW(Sym) * symbol;
};

static struct definition definition_at(void *address)
{
	Dl_info found;
	ElfW(Sym) *symbol = NULL;
	if (!dladdr1(address, &found, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
	    symbol->st_shndx == SHN_UNDEF)
		return (struct definition){0};
	return (struct definition){address, found.dli_fbase, symbol};
}

static const char *path_at(const void *address)
{
	Dl_info found;
	return dladdr(address, &found) ? found.dli_fname : "";
}

static bool is_ours(struct definition definition)
{
	extern const char __ehdr_start[] __attribute__((visibility("hidden")));
	return definition.image == __ehdr_start;
}

bool next_is_bypassed(const char *name)
{
	struct definition first = definition_at(dlsym(RTLD_DEFAULT, name));
	return first.symbol && !is_ours(first);
}

int image_protection_at(const struct dl_phdr_info *image, uintptr_t address)
{
	for (const ElfW(Phdr) *at = image->dlpi_phdr; at < image->dlpi_phdr + image->dlpi_phnum;
	     at++)
		if (at->p_type == PT_LOAD && address - image->dlpi_addr - at->p_vaddr < at->p_memsz)
			return (at->p_flags & PF_R ? PROT_READ : 0) |
			       (at->p_flags & PF_W ? PROT_WRITE : 0) |
			       (at->p_flags & PF_X ? PROT_EXEC : 0);
	return PROT_NONE;
}

static int find_protection(struct dl_phdr_info *image, size_t size, void *address)
{
	(void)size;
	return image_protection_at(image, (uintptr_t)address);
}

// The loader changes protections in these ways too, so an inherited filter allows it.
static void set_value(ElfW(Sym) * symbol, ElfW(Addr) value)
{
	uintptr_t page = (uintptr_t)&symbol->st_value & -(uintptr_t)PAGE;
	// The version selects libc's own. A sanitizer's may not be ready yet.
	__typeof__(dl_iterate_phdr) *iterate = dlvsym(RTLD_NEXT, "dl_iterate_phdr", "GLIBC_2.2.5");
	int protection = iterate ? iterate(find_protection, symbol) : PROT_NONE;
	if (!protection ||
	    arch_syscall(SYS_mprotect, page, 1L, (long)(protection | PROT_WRITE)) < 0)
		return;
	symbol->st_value = value;
	arch_syscall(SYS_mprotect, page, 1L, (long)protection);
}

/*
 * With no operator to pass on to, ours must not take the place of those that a plugin brings later.
 * The loader passes over a symbol without a value.
 */
static void withdraw(enum next id)
{
	struct definition first = definition_at(dlsym(RTLD_DEFAULT, names[id]));
	if (is_ours(first))
		set_value(first.symbol, 0);
}

// Foreign-function interfaces, such as Python's ctypes, look a name up in libc itself.
static void redirect(enum next id, const char *libc)
{
	struct definition first = definition_at(dlsym(RTLD_DEFAULT, names[id])),
			  second = definition_at(next[id]);
	if (is_ours(first) && second.symbol && second.image == libc)
		set_value(second.symbol, first.address - libc);
}

// Once, at the program's first hook or our constructor: before it can have a second thread.
bool next_resolve(void)
{
	if (resolving)
		return false;
	int saved = errno;
	resolving = true;
	for (enum next id = 0; id < NEXT_COUNT; id++)
		next[id] = (next_fn)dlsym(RTLD_NEXT, names[id]);
	for (enum next id = NEXT__Znwm; id < NEXT_COUNT; id++)
		if (!next[id])
			withdraw(id);
	const char *libc = definition_at(gnu_get_libc_version).image;
	allocator_is_libcs = definition_at(next[NEXT_malloc]).image == libc;
	for (enum next id = NEXT_prctl; id <= NEXT_prlimit; id++)
		redirect(id, libc);
	agent_path = path_at(names);
	libc_path = path_at(gnu_get_libc_version);
	decoder_path = watch_start ? path_at(dlsym(RTLD_NEXT, "ZydisGetVersion")) : NULL;
	// A C program has no operators. The second call frees the message that says so.
	dlerror();
	dlerror();
	resolving = false;
	resolved = true;
	errno = saved;
	return true;
}
