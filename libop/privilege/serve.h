// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The broker: the part of a command that keeps root's rights. It makes single system calls for its
 * confined client and hands over descriptors, and parses no file. An attacker may have taken the
 * client over, so the broker limits where it writes and whom it signals.
 */
#pragma once

#include "libop/privilege/confine.h"

// Answers the requests on the socket, until the client hangs up.
void serve(const struct confinement *confinement, int socket, pid_t client);
