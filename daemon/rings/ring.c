// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/rings/ring.h"

#include <errno.h>
#include <sys/mman.h>

#include "libop/event/access.h"
#include "libop/event/sampling.h"

struct error *ring_open(uint32_t cpu, size_t size, struct ring *ret)
{
	struct perf_event_attr attr = perf_dummy_attr();
	sampling_set_common(&attr);
	// Waking is what costs; a small ring, though, needs all its room for the time that it
	// takes.
	attr.watermark = 1;
	attr.wakeup_watermark = size >= 2 << 20 ? size / 4 : size / 8;
	autoclose int fd = perf_open(&attr, 0, (int)cpu, -1);
	if (fd < 0)
		return error_append(error_os(errno, "open a perf event on CPU %u", cpu), "%s",
				    errno == EMFILE ? "; raise 'ulimit -n'" : "");
	size_t page = getpagesize();
	uint8_t *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return error_os(errno, "map a sample buffer for CPU %u", cpu);
	*ret = (struct ring){.fd = take_fd(&fd),
			     .cpu = cpu,
			     .header = (void *)memory,
			     .data = memory + page,
			     .size = size};
	return NULL;
}

void ring_close(struct ring *ring)
{
	munmap(ring->header, getpagesize() + ring->size);
	close(ring->fd);
}

void ring_read(struct ring *ring, uint8_t joined[UINT16_MAX], ring_fn visit, void *context)
{
	// Acquire: the records are visible before the head that covers them.
	uint64_t head = __atomic_load_n(&ring->header->data_head, __ATOMIC_ACQUIRE);
	for (uint64_t tail = ring->header->data_tail; tail < head;) {
		size_t offset = tail & (ring->size - 1), to_end = ring->size - offset;
		const uint8_t *record = ring->data + offset;
		size_t size = record_header(record).size;
		if (size > to_end) {
			memcpy(mempcpy(joined, record, to_end), ring->data, size - to_end);
			record = joined;
		}
		if (size)
			visit(context, record);
		tail = size ? tail + size : head;
		// Release: we are done with the record before the kernel may write over it.
		__atomic_store_n(&ring->header->data_tail, tail, __ATOMIC_RELEASE);
	}
}
