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
static bool read_registers(const uint8_t *payload, size_t size, uint32_t last_needs,
			   void *registers, size_t most)
{
	size_t present =
		most - (ibs_payload_caps(payload, size) & last_needs ? 0 : sizeof(uint64_t));
	if (size < sizeof(uint32_t) + present)
		return false;
	memset(registers, 0, most);
	memcpy(registers, payload + sizeof(uint32_t), present);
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
