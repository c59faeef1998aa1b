// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/guard.h"

#include "libop/base/intern.h"

static _Thread_local volatile uint64_t current;

uint64_t guard_key(const struct image *image)
{
	uint64_t identity[] = {image->inode, image->size, image->mtime_ns};
	return hash_bytes(identity, sizeof(identity)) | 1;
}

uint64_t guard_enter(const struct image *image)
{
	uint64_t before = current;
	current = image->fd < 0 ? 0 : guard_key(image);
	return before;
}

void guard_leave(const uint64_t *before)
{
	current = *before;
}

uint64_t guard_current(void)
{
	return current;
}
