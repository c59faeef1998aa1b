// SPDX-License-Identifier: GPL-2.0-or-later
// Its CFI names register 2^24, for which libdw makes room, and then has that state copied 500
// times.
#include "spin.h"

int main(void)
{
	__asm__ volatile(".cfi_escape 0x07, 0x80, 0x80, 0x80, 0x08\n"
			 ".rept 500\n"
			 ".cfi_escape 0x0a\n"
			 ".endr");
	SPIN(150);
	return 0;
}
