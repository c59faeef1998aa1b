// SPDX-License-Identifier: GPL-2.0-or-later
// Spends its time throwing and catching exceptions through a destructor.
#include <stdexcept>
#include <string>

#include "spin.h"

KEEP static void fail()
{
	std::string text(40, 'a');
	throw std::runtime_error(text);
}

int main()
{
	for (double end = cpu_ms() + 400; cpu_ms() < end;) {
		for (int i = 0; i < 1000; i++) {
			try {
				fail();
			} catch (const std::exception &) {
			}
		}
	}
}
