// SPDX-License-Identifier: GPL-2.0-or-later
/* Scheduling for a thread that does little, but must do it at once. */
#pragma once

// Asks that the calling thread run soon after being woken, even when every core is busy.
void ask_for_priority(void);
