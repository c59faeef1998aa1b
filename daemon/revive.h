// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * If parsing an image crashes the daemon, it starts afresh under the same process id and leaves
 * that file alone. What was written stays; at most the last second is lost.
 */
#pragma once

#include "libop/base/vec.h"

// What the daemon was doing, and the keys of the files to shun. False if this is a first start.
bool revive_recall(bool *sampling, string_vec *shunned);
// Installs the handlers. *sampling is read at the crash.
void revive_arm(char **argv, const bool *sampling, const string_vec *shunned);
