// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/privilege.h"

#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

static void restrict_to(uint64_t kept, bool for_good)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3] = {0};
	if (syscall(SYS_capget, &header, words) < 0)
		return;
	for (int i = 0; i < _LINUX_CAPABILITY_U32S_3; i++) {
		words[i].effective = words[i].permitted & (uint32_t)(kept >> 32 * i);
		if (for_good)
			words[i].permitted = words[i].effective;
	}
	syscall(SYS_capset, &header, words);
}

void privilege_keep(uint64_t kept)
{
	restrict_to(kept, true);
}

void privilege_try(uint64_t kept)
{
	restrict_to(kept, false);
}
