// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Knowing of a seccomp filter before it is installed, since the first forbidden call is fatal and
 * the kernel tells nobody of a new filter. One that goes through libc is seen by a hook, and tried
 * on the agent's system calls. For one that does not, the program's code is searched.
 */
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "daemon/agent/next.h"

_Atomic bool has_raw_sigaltstack;

// Runs the filter. False also if its answer depends on more than the number, or is not understood.
static bool allows(const struct sock_fprog *program, uint32_t number)
{
	uint32_t value = 0;
	struct sock_filter step;
	for (size_t at = 0;
	     at < program->len &&
	     read_safely(&step, (uintptr_t)(program->filter + at), sizeof(step)) == sizeof(step);
	     at++) {
		switch (step.code) {
		case BPF_LD | BPF_W | BPF_ABS:
			if (step.k > offsetof(struct seccomp_data, arch))
				return false;
			value = step.k ? AUDIT_ARCH_X86_64 : number;
			break;
		case BPF_JMP | BPF_JA:
			at += step.k;
			break;
		case BPF_JMP | BPF_JEQ:
			at += value == step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JGT:
			at += value > step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JGE:
			at += value >= step.k ? step.jt : step.jf;
			break;
		case BPF_JMP | BPF_JSET:
			at += value & step.k ? step.jt : step.jf;
			break;
		default:
			return step.code == BPF_RET && step.k == SECCOMP_RET_ALLOW;
		}
	}
	return false;
}

bool sandbox_allows_agent(uintptr_t address)
{
	struct sock_fprog program;
	if (read_safely(&program, address, sizeof(program)) < sizeof(program))
		return false;
	for (size_t i = 0; i < sizeof(agent_calls) / sizeof(*agent_calls); i++)
		if (!allows(&program, agent_calls[i]))
			return false;
	return true;
}

// Its file is read where that can be had, so that the code's pages need not all be mapped in.
struct segment {
	long fd;
	uintptr_t start;
	size_t file_offset;
};

static size_t read_segment(const void *context, size_t offset, void *to, size_t size)
{
	const struct segment *segment = context;
	if (segment->fd < 0)
		return read_safely(to, segment->start + offset, size);
	long got = arch_syscall(SYS_pread64, segment->fd, to, size, segment->file_offset + offset);
	return got < 0 ? 0 : got;
}

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
	return hash;
}

// The name may be another file's by now; and the loader may have been run as the program.
static bool is_file_of(long fd, const struct dl_phdr_info *image, uint8_t *scratch)
{
	ElfW(Ehdr) file;
	size_t size = image->dlpi_phnum * sizeof(ElfW(Phdr));
	return size <= CODE_CHUNK &&
	       arch_syscall(SYS_pread64, fd, &file, sizeof(file), 0L) == sizeof(file) &&
	       arch_syscall(SYS_pread64, fd, scratch, size, file.e_phoff) == (long)size &&
	       hash_bytes(0, scratch, size) == hash_bytes(0, image->dlpi_phdr, size);
}

static unsigned search_image(const struct dl_phdr_info *image)
{
	static uint8_t scratch[CODE_CHUNK]; // dlopen's lock guards it
	long fd = arch_syscall(SYS_openat, AT_FDCWD,
			       *image->dlpi_name ? image->dlpi_name : "/proc/self/exe",
			       O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct segment segment = {.fd = fd >= 0 && is_file_of(fd, image, scratch) ? fd : -1};
	unsigned found = 0;
	for (const ElfW(Phdr) *at = image->dlpi_phdr; at < image->dlpi_phdr + image->dlpi_phnum;
	     at++) {
		segment.start = image->dlpi_addr + at->p_vaddr;
		segment.file_offset = at->p_offset;
		if (at->p_type == PT_LOAD && (at->p_flags & PF_X))
			found |= arch_find_raw_calls(
				&(struct code_reader){at->p_filesz, read_segment, &segment},
				scratch);
	}
	if (fd >= 0)
		arch_syscall(SYS_close, fd);
	return found;
}

// Each image is searched once in a recording, however many processes load it.
static unsigned raw_calls_of(const struct dl_phdr_info *image)
{
	enum { FINDINGS = RAW_SECCOMP | RAW_SIGALTSTACK };
	// libc's calls go through the hooks.
	if (image_protection_at(image, (uintptr_t)gnu_get_libc_version) ||
	    image_protection_at(image, (uintptr_t)raw_calls_of))
		return 0;
	uint64_t hash = hash_bytes(1, image->dlpi_phdr, image->dlpi_phnum * sizeof(ElfW(Phdr)));
	for (const ElfW(Phdr) *at = image->dlpi_phdr; at < image->dlpi_phdr + image->dlpi_phnum;
	     at++) {
		uintptr_t start = image->dlpi_addr + at->p_vaddr;
		// One of the notes has the build ID.
		if (at->p_type == PT_NOTE &&
		    (image_protection_at(image, start) &
		     image_protection_at(image, start + at->p_filesz - 1) & PROT_READ))
			hash = hash_bytes(hash, (void *)start, at->p_filesz);
	}
	_Atomic uint64_t *place = &header->known_images[(hash >> 32) % AGENT_KNOWN_IMAGES];
	uint64_t known = *place;
	if ((known ^ hash) & ~(uint64_t)FINDINGS)
		*place = known = (hash & ~(uint64_t)FINDINGS) | search_image(image);
	return known & FINDINGS;
}

struct image_choice {
	size_t wanted, passed;
	struct dl_phdr_info image; // the wanted one, or else the last
};

static int choose_image(struct dl_phdr_info *image, size_t size, void *context)
{
	struct image_choice *choice = context;
	(void)size;
	choice->image = *image;
	return choice->passed++ == choice->wanted;
}

/*
 * New images are at the end of the list. They are searched outside dl_iterate_phdr, whose lock
 * would stay taken in the child if another thread forked meanwhile.
 */
void sandbox_search_images(void)
{
	static _Atomic uint64_t searched_loads;
	if (!agent_join() || !calls_begin())
		return;
	struct image_choice all = {.wanted = SIZE_MAX};
	dl_iterate_phdr(choose_image, &all);
	uint64_t new = all.image.dlpi_adds - atomic_exchange(&searched_loads, all.image.dlpi_adds);
	unsigned found = 0;
	for (size_t i = all.passed - MIN(new, all.passed); i < all.passed; i++) {
		struct image_choice one = {.wanted = i};
		dl_iterate_phdr(choose_image, &one);
		found |= raw_calls_of(&one.image);
	}
	calls_end();
	if (found & RAW_SIGALTSTACK)
		has_raw_sigaltstack = true;
	if (found & RAW_SECCOMP)
		agent_step_aside(COVERAGE_RAW_SANDBOX);
}

/*
 * The start-up code that glibc links into every library calls this function, if there is one,
 * before that library's constructors. A hook for dlopen would come too late for those, and would
 * change where the loader looks.
 */
EXPORT void __gmon_start__(void);
void __gmon_start__(void)
{
	sandbox_search_images();
}
