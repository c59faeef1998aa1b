// SPDX-License-Identifier: GPL-2.0-or-later
/* A tree as indented text, pruned to fit a screen. */
#pragma once

#include "libop/report/view.h"

// No automatic threshold is lower.
#define TREE_LEAST_PERCENT 0.5

void tree_write_text(const struct view *view, const struct tree *tree);
