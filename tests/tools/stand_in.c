// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A stand-in for perf_event_open, for tests alone. Preloaded into operf, it refuses what kernels
 * with IBS or PEBS refuse, runs what they accept on the CPU clock, and passes the records through
 * a ring of its own, where it gives each sample synthetic hardware fields.
 *
 * STAND_IN lists the traits of the kernel, out of: per-task, swfilt, weight-struct, aux,
 * paranoid-1, paranoid-2 and hide-physical. With STAND_IN_SKID, every fourth sample is charged to
 * that address. Accepted attrs are appended to the file STAND_IN_LOG.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum { TYPE_FETCH = 4010, TYPE_OP, TYPE_ATOM, MOST = 4096, PAGE = 4096 };

static struct perf_event_attr attrs[MOST]; // by descriptor
static struct {
	uint64_t id;
	struct perf_event_attr attr;
} events[MOST];
static struct ring {
	struct perf_event_mmap_page *real, *shadow;
	size_t size;
} rings[MOST];
static int event_count, ring_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool has(const char *trait)
{
	const char *traits = getenv("STAND_IN");
	return traits && strstr(traits, trait);
}

static bool is_ibs(const struct perf_event_attr *attr)
{
	return attr->type == TYPE_FETCH || attr->type == TYPE_OP;
}

static bool is_hardware(const struct perf_event_attr *attr)
{
	return is_ibs(attr) || attr->type == TYPE_ATOM || attr->type == PERF_TYPE_RAW ||
	       attr->type == PERF_TYPE_HARDWARE;
}

static int ibs_refusal(const struct perf_event_attr *attr, pid_t pid)
{
	bool filters = attr->exclude_kernel || attr->exclude_user || attr->exclude_hv;
	if ((pid >= 0 && !has("per-task")) || (filters && !(has("swfilt") && attr->config2 == 1)))
		return EINVAL;
	if (attr->exclude_idle || attr->exclude_guest || attr->exclude_host)
		return EINVAL;
	return !attr->freq && (attr->sample_period % 16 || attr->sample_period < 144) ? EINVAL : 0;
}

static int refusal(const struct perf_event_attr *attr, pid_t pid, int group)
{
	bool kernel_chain =
		(attr->sample_type & PERF_SAMPLE_CALLCHAIN) && !attr->exclude_callchain_kernel;
	if ((attr->sample_type & PERF_SAMPLE_WEIGHT_STRUCT) && !has("weight-struct"))
		return EINVAL;
	if ((has("paranoid-2") && (!attr->exclude_kernel || kernel_chain)) ||
	    (has("paranoid") && pid < 0))
		return EACCES;
	if (is_ibs(attr))
		return ibs_refusal(attr, pid);
	if (attr->config != 0x1cd)
		return 0;
	if (attr->precise_ip == 3)
		return EINVAL;
	return has("aux") && (group < 0 || attrs[group].config != 0x8203) ? ENODATA : 0;
}

static long open_event(const struct perf_event_attr *attr, pid_t pid, int cpu, int group,
		       unsigned long flags)
{
	errno = refusal(attr, pid, group);
	if (errno)
		return -1;
	struct perf_event_attr clock = *attr;
	if (is_hardware(attr)) {
		clock.type = PERF_TYPE_SOFTWARE;
		clock.config =
			attr->config == 0x8203 ? PERF_COUNT_SW_DUMMY : PERF_COUNT_SW_CPU_CLOCK;
		clock.config1 = clock.config2 = clock.precise_ip = 0;
		if (clock.sample_stack_user > 60000) // leaves room for the registers
			clock.sample_stack_user = 60000;
		clock.sample_period = attr->freq ? 2000 : 500000;
		clock.exclude_kernel = clock.exclude_callchain_kernel =
			attr->exclude_kernel || geteuid();
	}
	long fd = REAL(syscall)(SYS_perf_event_open, &clock, pid, cpu, group, flags);
	if (fd >= 0)
		attrs[fd] = *attr;
	return fd;
}

long syscall(long number, ...)
{
	va_list list;
	long a[6];
	va_start(list, number);
	for (int i = 0; i < 6; i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open && a[0])
		return open_event((void *)a[0], (pid_t)a[1], (int)a[2], (int)a[3], a[4]);
	return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

// Every other op is a load from DRAM that takes 200 cycles; the rest are taken branches.
static size_t ibs_registers(const struct perf_event_attr *attr, uint64_t ip, uint64_t turn,
			    uint64_t *out)
{
	uint64_t physical = !has("hide-physical");
	uint64_t fetch[] = {UINT64_C(9) << 32 | UINT64_C(7) << 48 | physical << 52, ip,
			    physical << 20, 0};
	uint64_t load[] = {3 << 17,
			   ip,
			   5 << 16 | 1,
			   3,
			   UINT64_C(200) << 32 | 1 << 20 | physical << 18 | 1 << 17 | 1 << 7 | 1,
			   0x7f1200001040,
			   physical * 0x2a00000040,
			   0};
	uint64_t branch[] = {3 << 17,	    ip, UINT64_C(5) << 35 | 5 << 16 | 1, 0, 0, 0, 0,
			     0x7f3400005000};
	size_t size = attr->type == TYPE_FETCH ? sizeof(fetch) : sizeof(load);
	memcpy(out, attr->type == TYPE_FETCH ? fetch : turn % 2 ? load : branch, size);
	return size / 8;
}

// In place; returns the new number of words. The layout is the one that operf asks for.
static size_t dress_sample(uint64_t *words, size_t count, const struct perf_event_attr *attr)
{
	static uint64_t turns[2];
	uint64_t turn = turns[attr->type == TYPE_FETCH]++,
		 *at = words + 5; // past the header, id, ip, tid and time
	const char *skid = getenv("STAND_IN_SKID");
	bool skids = skid && turn % 4 == 0 && (words[0] >> 32 & 7) == PERF_RECORD_MISC_USER;
	if (skids)
		words[2] = strtoull(skid, NULL, 16);
	if (attr->sample_type & PERF_SAMPLE_ADDR)
		*at++ = 0x7f1200001040;
	at += 1 + !!(attr->sample_type & PERF_SAMPLE_PERIOD);
	at += 1 + *at;
	if (attr->sample_type & PERF_SAMPLE_RAW) {
		uint64_t registers[8];
		size_t added = ibs_registers(attr, words[2], turn, registers);
		memmove(at + 1 + added, at + 1, (words + count - at - 1) * 8);
		*at = strtoull(getenv("STAND_IN_CAPS"), NULL, 16) << 32 | (4 + 8 * added);
		memcpy(at + 1, registers, 8 * added);
		at += 1 + added;
		count += added;
	}
	if (skids && *at)
		at[1 + 8] = words[2]; // the kernel puts the sampled address among the interrupt's
				      // registers
	if (attr->sample_type & PERF_SAMPLE_DATA_SRC) {
		bool load = attr->config == 0x1cd || attr->config == 0x5d0;
		uint64_t *last = words + count - 1 - !!(attr->sample_type & PERF_SAMPLE_CGROUP);
		last[-1] = load ? 200 : 0;
		last[0] = load ? PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT) |
					  PERF_MEM_S(LVL, LOC_RAM)
			       : PERF_MEM_S(OP, STORE) | PERF_MEM_S(LVL, HIT) | PERF_MEM_S(LVL, L1);
	}
	return count;
}

static uint64_t *word_at(struct perf_event_mmap_page *page, size_t size, uint64_t position)
{
	return (uint64_t *)((char *)page + PAGE + position % size);
}

static void pump(struct ring *ring)
{
	static uint64_t words[8192 + 16];
	uint64_t head = __atomic_load_n(&ring->real->data_head, __ATOMIC_ACQUIRE),
		 tail = ring->real->data_tail;
	while (tail < head &&
	       ring->shadow->data_head - ring->shadow->data_tail + sizeof(words) < ring->size) {
		size_t count = (*word_at(ring->real, ring->size, tail) >> 48) / 8;
		for (size_t i = 0; i < count; i++, tail += 8)
			words[i] = *word_at(ring->real, ring->size, tail);
		for (int i = 0; (uint32_t)words[0] == PERF_RECORD_SAMPLE && i < event_count; i++)
			if (events[i].id == words[1] && is_hardware(&events[i].attr))
				count = dress_sample(words, count, &events[i].attr);

		words[0] = (words[0] & UINT64_MAX >> 16) | (uint64_t)count * 8 << 48;
		for (size_t i = 0; i < count; i++)
			*word_at(ring->shadow, ring->size, ring->shadow->data_head + 8 * i) =
				words[i];
		__atomic_store_n(&ring->shadow->data_head, ring->shadow->data_head + 8 * count,
				 __ATOMIC_RELEASE);
	}
	__atomic_store_n(&ring->real->data_tail, tail, __ATOMIC_RELEASE);
}

static void pump_all(void)
{
	pthread_mutex_lock(&lock);
	for (int i = 0; i < ring_count; i++)
		pump(&rings[i]);
	pthread_mutex_unlock(&lock);
}

int epoll_wait(int epoll, struct epoll_event *woken, int most, int timeout)
{
	int count = REAL(epoll_wait)(epoll, woken, most, timeout);
	pump_all();
	return count;
}

static void log_attr(const struct perf_event_attr *attr)
{
	FILE *log = fopen(getenv("STAND_IN_LOG"), "a");
	if (!log)
		abort();
	fprintf(log,
		"{\"type\": %u, \"config\": %llu, \"config1\": %llu, \"config2\": %llu, \"period\": %llu, \"precise_ip\": %d, \"sample_type\": %llu, \"inherit\": %d, \"stack\": %u}\n",
		attr->type, attr->config, attr->config1, attr->config2, attr->sample_period,
		attr->precise_ip, attr->sample_type, attr->inherit, attr->sample_stack_user);
	fclose(log);
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list list;
	va_start(list, request);
	uint64_t *argument = va_arg(list, uint64_t *);
	va_end(list);
	int result = REAL(ioctl)(fd, request, argument);
	if (request == PERF_EVENT_IOC_ID && result == 0) {
		events[event_count].id = *argument;
		events[event_count++].attr = attrs[fd];
		if (is_hardware(&attrs[fd]))
			log_attr(&attrs[fd]);
	}
	if (request == PERF_EVENT_IOC_DISABLE)
		pump_all();
	return result;
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *real = REAL(mmap)(address, size, protection, flags, fd, offset);
	if (real == MAP_FAILED || flags != MAP_SHARED || fd < 0 || fd >= MOST ||
	    !attrs[fd].watermark)
		return real;
	rings[ring_count] = (struct ring){
		real, REAL(mmap)(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		size - PAGE};
	return rings[ring_count++].shadow;
}
