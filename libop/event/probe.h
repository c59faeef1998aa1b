// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A hypervisor may show a PMU whose events open, and then never interrupt. Where there is another
 * source to choose, the only way to know is to sample ourselves for a moment.
 */
#pragma once

#include "libop/event/event.h"

/*
 * True if a prepared event is seen to give no samples. Only a ceaseless one in a virtual machine is
 * put to the test, which takes well under a millisecond if it passes.
 */
bool probe_finds_silent(const struct machine *machine, const struct event *event);
