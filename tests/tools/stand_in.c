// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A stand-in for the IBS of Linux 6.15, which is newer than the kernels of tests/kernels, as an
 * ordinary user meets it: with the filter for modes (swfilt) and Zen 5's latency threshold.
 *
 * Preloaded into operf, it refuses what that kernel refuses, runs what it accepts on the CPU clock,
 * and passes the records through a ring of its own, where it gives each sample synthetic registers.
 * The attrs that operf goes on to use are appended to the file STAND_IN_LOG.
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

enum { TYPE_FETCH = 4010, TYPE_OP, MOST = 4096, PAGE = 4096, LOAD_CYCLES = 200 };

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

static bool is_ibs(const struct perf_event_attr *attr)
{
	return attr->type == TYPE_FETCH || attr->type == TYPE_OP;
}

// As perf_event_open and perf_ibs_init, with kernel.perf_event_paranoid=2.
static int refusal(const struct perf_event_attr *attr, pid_t pid)
{
	if (!attr->exclude_kernel || pid < 0)
		return EACCES;
	if (attr->config2 != 1 || attr->exclude_idle || attr->exclude_guest || attr->exclude_host ||
	    (attr->config1 && (attr->config1 < 128 || attr->config1 > 2048)))
		return EINVAL;
	return !attr->freq && attr->sample_period < 144 ? EINVAL : 0;
}

static long open_event(const struct perf_event_attr *attr, pid_t pid, int cpu, int group,
		       unsigned long flags)
{
	struct perf_event_attr clock = *attr;
	if (is_ibs(attr)) {
		errno = refusal(attr, pid);
		if (errno)
			return -1;
		clock.type = PERF_TYPE_SOFTWARE;
		clock.config = PERF_COUNT_SW_CPU_CLOCK;
		clock.config1 = clock.config2 = clock.precise_ip = 0;
		if (clock.sample_stack_user > 60000) // leaves room for the registers
			clock.sample_stack_user = 60000;
		clock.sample_period = attr->freq ? 2000 : 500000;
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

/*
 * Every other op is a load from DRAM, and the rest are taken branches, which a latency threshold
 * drops. For such a user the kernel clears physical addresses, and the bits that say they are
 * valid.
 */
static size_t ibs_registers(const struct perf_event_attr *attr, uint64_t ip, uint64_t *out)
{
	static uint64_t ops;
	uint64_t fetch[] = {UINT64_C(9) << 32 | UINT64_C(7) << 48, ip, 0, 0};
	uint64_t load[] = {3 << 17,
			   ip,
			   5 << 16 | 1,
			   3,
			   (uint64_t)LOAD_CYCLES << 32 | 1 << 20 | 1 << 17 | 1 << 7 | 1,
			   0x7f1200001040,
			   0,
			   0};
	uint64_t branch[] = {3 << 17,	    ip, UINT64_C(5) << 35 | 5 << 16 | 1, 0, 0, 0, 0,
			     0x7f3400005000};
	size_t size = attr->type == TYPE_FETCH ? sizeof(fetch) : sizeof(load);
	memcpy(out,
	       attr->type == TYPE_FETCH	    ? fetch
	       : attr->config1 || ops++ % 2 ? load
					    : branch,
	       size);
	return size / 8;
}

// In place; returns the new number of words, or 0 to drop it. The layout is the one of operf.
static size_t dress_sample(uint64_t *words, size_t count, const struct perf_event_attr *attr)
{
	if (attr->config1 >= LOAD_CYCLES)
		return 0;
	if (!(attr->sample_type & PERF_SAMPLE_RAW))
		return count;
	uint64_t *at = words + 6; // past the header, id, ip, tid, time and CPU
	at += !!(attr->sample_type & PERF_SAMPLE_ADDR) + !!(attr->sample_type & PERF_SAMPLE_PERIOD);
	at += 1 + *at; // and the call chain
	uint64_t registers[8];
	size_t added = ibs_registers(attr, words[2], registers);
	memmove(at + 1 + added, at + 1, (words + count - at - 1) * 8);
	*at = strtoull(getenv("STAND_IN_CAPS"), NULL, 16) << 32 | (4 + 8 * added);
	memcpy(at + 1, registers, 8 * added);
	return count + added;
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
			if (events[i].id == words[1] && is_ibs(&events[i].attr))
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
		"{\"type\": %u, \"config\": %llu, \"config1\": %llu, \"config2\": %llu, \"period\": %llu, \"inherit\": %d}\n",
		attr->type, attr->config, attr->config1, attr->config2, attr->sample_period,
		attr->inherit);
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
		if (is_ibs(&attrs[fd]))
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
