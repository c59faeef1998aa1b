// SPDX-License-Identifier: GPL-2.0-or-later
#include <string.h>

#include "libibs/ibs.h"

uint32_t ibs_payload_caps(const uint8_t *payload, size_t size)
{
	uint32_t caps = 0;
	if (size >= sizeof(caps))
		memcpy(&caps, payload, sizeof(caps));
	return caps;
}

// The last register of each kind is there only if the caps word says so.
static inline bool read_registers(const uint8_t *payload, size_t size, uint32_t last_needs,
				  void *registers, size_t most)
{
	size_t always = most - sizeof(uint64_t);
	bool has_last = ibs_payload_caps(payload, size) & last_needs;
	if (size < sizeof(uint32_t) + (has_last ? most : always))
		return false;
	uint64_t last = 0;
	if (has_last)
		memcpy(&last, payload + sizeof(uint32_t) + always, sizeof(last));
	memcpy(registers, payload + sizeof(uint32_t), always);
	memcpy((char *)registers + always, &last, sizeof(last));
	return true;
}

bool ibs_read_fetch(const uint8_t *payload, size_t size, struct ibs_fetch *ret)
{
	return read_registers(payload, size, IBS_CAPS_FETCH_EXTENDED, ret, sizeof(*ret));
}

bool ibs_read_op(const uint8_t *payload, size_t size, struct ibs_op *ret)
{
	return read_registers(payload, size, IBS_CAPS_BRANCH_TARGET, ret, sizeof(*ret));
}
