// SPDX-License-Identifier: GPL-2.0-or-later
/* The user, groups and capabilities of this process, which must have only one thread. */
#pragma once

#include <sys/types.h>

#include "libop/base/error.h"

// Whether it may do more than an ordinary user.
bool credentials_are_privileged(void);
// Becomes a user that owns nothing, with no capabilities, for good.
struct error *credentials_give_up(void);

// These are for the broker.

// Gives up the capabilities that it has no use for, or with `all`, every one.
void credentials_narrow(bool all);
/*
 * From now on files are reached with the rights of that user's account; with USER_SELF, with our
 * own again. After a failure, which leaves its cause in errno, they are our own.
 */
bool credentials_act_for(uid_t user);
