// SPDX-License-Identifier: GPL-2.0-or-later
/* The kinds of wasted access, and what watching one can find. The agent includes this too. */
#pragma once

enum waste_kind { WASTE_LOADS = 1, WASTE_SILENT_STORES = 2, WASTE_DEAD_STORES = 4 };

enum { WASTE_KINDS = 3 };

// A watch begins with a first access. The next one to those bytes ends it, with one of the others.
enum finding { FINDING_FIRST, FINDING_NEEDED, FINDING_WASTED, FINDING_NEARLY_WASTED };
