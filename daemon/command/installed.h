// SPDX-License-Identifier: GPL-2.0-or-later
/* The files that oplens loads into other programs, or runs them under. */
#pragma once

// The path of one, or NULL if it is missing.
char *installed_file(const char *name);
