// SPDX-License-Identifier: GPL-2.0-or-later
/* Messages that carry descriptors between processes, on a SOCK_SEQPACKET socket. */
#pragma once

#include "libop/base/alloc.h"

enum { MESSAGE_FDS = 4 }; // the most in one message

// Negative descriptors are left out. The cause of a failure is in errno.
bool message_send(int socket, const void *data, size_t size, const int *fds, size_t count);
// Returns as recv does. The descriptors come in their order, and -1 fills the rest.
ssize_t message_receive(int socket, void *data, size_t size, int *fds, size_t count);
