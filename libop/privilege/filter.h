// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The seccomp filter of a confined process. It may compute, and use the descriptors that it has.
 * The calls of trap.c raise SIGSYS. Every other fails with ENOSYS: it cannot run a program, make a
 * socket that leads anywhere, trace a process, or type into the terminal.
 */
#pragma once

#include "libop/base/error.h"

struct error *filter_install(void);
