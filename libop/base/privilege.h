// SPDX-License-Identifier: GPL-2.0-or-later
/* Capabilities, which on Linux each thread has for itself. */
#pragma once

#include <linux/capability.h>
#include <stdint.h>

#define PRIVILEGE(capability) (UINT64_C(1) << (capability))

// Gives up, for good, all of the calling thread's capabilities but these.
void privilege_keep(uint64_t kept);
// Sets the others aside instead, until the next call of either.
void privilege_try(uint64_t kept);
