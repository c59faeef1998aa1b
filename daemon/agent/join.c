// SPDX-License-Identifier: GPL-2.0-or-later
/* Finding operf's shared memory, once for each program; and joining it, once for each process. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/agent/next.h"
#include "libop/base/clock.h"

struct process_state *process;
struct agent_header *header;
static uint64_t slot_count;
static _Atomic int attachment;
static bool is_traced;
static char memory_path[64]; // a copy, since programs write over their environment
static uint64_t libraries_at_start;
static bool is_forked; // from a process that had joined

static void *map(size_t size, long flags, long fd)
{
	long start =
		arch_syscall(SYS_mmap, NULL, size, (long)(PROT_READ | PROT_WRITE), flags, fd, 0L);
	return start < 0 ? NULL : (void *)start;
}

void *memory_map(size_t size)
{
	return map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

// The text after a prefix, or NULL. A sanitizer's string functions may not be ready yet.
static const char *after(const char *text, const char *prefix)
{
	while (*prefix && *text == *prefix)
		text++, prefix++;
	return *prefix ? NULL : text;
}

static unsigned take_number(const char **text)
{
	unsigned number = 0;
	for (; *text && **text >= '0' && **text <= '9'; ++*text)
		number = number * 10 + (**text - '0');
	return number;
}

/*
 * The number of seccomp filters, or UINT32_MAX if that is unknown. This takes only system calls
 * that the loader has just made, and so any filter allows.
 */
static unsigned read_status(void)
{
	long fd = arch_syscall(SYS_openat, (long)AT_FDCWD, "/proc/self/status",
			       (long)(O_RDONLY | O_CLOEXEC), 0L);
	if (fd < 0)
		return UINT32_MAX;
	char chunk[512], line[32];
	unsigned filters = 0;
	size_t length = 0;
	for (long size; (size = arch_syscall(SYS_read, fd, chunk, sizeof(chunk))) > 0;) {
		for (long i = 0; i < size; i++) {
			if (chunk[i] != '\n') {
				line[length] = chunk[i];
				length += length < sizeof(line) - 1;
				continue;
			}
			line[length] = 0;
			length = 0;
			const char *mode = after(line, "Seccomp:\t"),
				   *count = after(line, "Seccomp_filters:\t"), // since Linux 5.9
					   *tracer = after(line, "TracerPid:\t");
			filters = count ? take_number(&count) : filters + (take_number(&mode) > 0);
			is_traced |= take_number(&tracer) > 0;
		}
	}
	arch_syscall(SYS_close, fd);
	return filters;
}

bool was_traced(void)
{
	return is_traced;
}

static struct agent_header *map_header(const char *path)
{
	long fd = arch_syscall(SYS_openat, AT_FDCWD, path,
			       O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return NULL;
	// If operf is gone, the path may by now be another process's file.
	bool sealed = arch_syscall(SYS_fcntl, fd, F_GET_SEALS) ==
		      (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
	long size = sealed ? arch_syscall(SYS_lseek, fd, 0L, SEEK_END) : 0;
	slot_count = size / AGENT_SLOT_SIZE - 1;
	void *mapped = size > AGENT_SLOT_SIZE && slot_count <= AGENT_SLOTS
			       ? map(AGENT_SLOT_SIZE, MAP_SHARED, fd)
			       : NULL;
	arch_syscall(SYS_close, fd);
	return mapped;
}

// 0 if it cannot be seen.
static uint64_t inode_at(const char *path)
{
	struct stat status;
	return arch_syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) < 0 ? 0 : status.st_ino;
}

// Changes if one of the paths by which the agent was loaded comes to lead elsewhere.
static uint64_t identify_libraries(void)
{
	return is_ready() ? inode_at(agent_path) + 3 * inode_at(libc_path) +
				    (decoder_path ? 5 * inode_at(decoder_path) : 0)
			  : 0;
}

static bool attach(void)
{
	const char *value = NULL;
	for (char **variable = environ; *variable && !value; variable++)
		value = after(*variable, AGENT_VARIABLE "=");
	unsigned operfs_filters = take_number(&value), filters = read_status();
	// What an inherited filter forbids cannot be found out without trying it.
	if (filters > operfs_filters) {
		calls_forbid();
		return false;
	}
	for (size_t i = 0; value && *value && value[i + 1] && i < sizeof(memory_path) - 1; i++)
		memory_path[i] = value[i + 1];
	libraries_at_start = identify_libraries();
	struct agent_header *found = map_header(memory_path);
	struct process_state *state = found && found->magic == AGENT_MAGIC && !found->closed
					      ? memory_map(sizeof(*state))
					      : NULL;
	if (state && arch_syscall(SYS_madvise, state, sizeof(*state), MADV_WIPEONFORK) == 0) {
		header = found;
		process = state;
		return true;
	}
	if (found)
		arch_syscall(SYS_munmap, found, (long)AGENT_SLOT_SIZE);
	if (state)
		arch_syscall(SYS_munmap, state, sizeof(*state));
	return false;
}

// Needs no descriptor: it maps the header again, and then moves that window along the file.
static void *map_slot(uint32_t index)
{
	const long size = AGENT_SLOT_SIZE;
	long start = arch_syscall(SYS_mremap, header, 0L, size, (long)MREMAP_MAYMOVE);
	if (start < 0)
		return NULL;
	if (arch_syscall(SYS_remap_file_pages, start, size, 0L, (index + 1L) * size / PAGE, 0L) <
	    0) {
		arch_syscall(SYS_munmap, start, size);
		return NULL;
	}
	arch_syscall(SYS_madvise, start, size, MADV_DONTFORK);
	process->mapped += size;
	return (void *)start;
}

void *slot_claim(enum slot_state use, struct agent_slot **ret)
{
	uint32_t index = 0;
	for (uint32_t free = SLOT_FREE; index < slot_count; index++, free = SLOT_FREE)
		if (header->slots[index].state == SLOT_FREE &&
		    atomic_compare_exchange_strong(&header->slots[index].state, &free,
						   SLOT_CLAIMED))
			break;
	if (index == slot_count)
		return NULL;
	struct agent_slot *slot = &header->slots[index];
	void *bytes = map_slot(index);
	if (!bytes) {
		slot->state = SLOT_FREE;
		return NULL;
	}
	slot->pid = process->pid;
	slot->claimed_ns = monotonic_ns();
	for (uint32_t used = header->slots_in_use;
	     used <= index &&
	     !atomic_compare_exchange_weak(&header->slots_in_use, &used, index + 1);)
		continue;
	slot->state = use;
	*ret = slot;
	return bytes;
}

static bool join(void)
{
	if (inode_at("/proc/self/ns/pid") != header->pid_namespace ||
	    inode_at("/proc/self/ns/time") != header->time_namespace) {
		// One that has called exec is counted by operf, as never seen.
		header->strangers += is_forked;
		return false;
	}
	is_forked = true;
	process->pid = arch_syscall(SYS_getpid);
	process->started_ns = monotonic_ns();
	process->mapped = AGENT_SLOT_SIZE + sizeof(*process);
	process->rules = slot_claim(SLOT_RULES, &process->rules_slot);
	return process->rules;
}

// Runs `start` once. Whoever comes while it runs does without, and does not wait.
static bool once(_Atomic int *phase, bool (*start)(void))
{
	int new = PHASE_NEW, joining = PHASE_JOINING;
	if (*phase == PHASE_NEW && atomic_compare_exchange_strong(phase, &new, PHASE_JOINING) &&
	    atomic_compare_exchange_strong(phase, &joining,
					   start() ? PHASE_RECORDING : PHASE_OFF) &&
	    *phase == PHASE_OFF)
		agent_stay_out();
	return *phase == PHASE_RECORDING;
}

bool agent_join(void)
{
	// The environment is not there yet for the very first calls.
	if (agent_has_stepped_aside() || (attachment == PHASE_NEW && !environ) || !calls_begin())
		return false;
	bool has_joined = once(&attachment, attach) &&
			  (process->phase != PHASE_NEW || !is_on_borrowed_thread()) &&
			  once(&process->phase, join);
	calls_end();
	return has_joined;
}

// As the program will after exec, access(2) goes without the capabilities of any user but root.
bool agent_is_within_reach(void)
{
	return arch_syscall(SYS_access, agent_path, R_OK) == 0 &&
	       arch_syscall(SYS_access, memory_path, R_OK) == 0 &&
	       identify_libraries() == libraries_at_start;
}

// The id of a thread's clock is made from the id of the thread.
int own_tid(void)
{
	clockid_t clock;
	return pthread_getcpuclockid(pthread_self(), &clock) == 0 ? ~(clock >> 3) : 0;
}

bool is_on_borrowed_thread(void)
{
	return own_tid() != arch_syscall(SYS_gettid);
}
