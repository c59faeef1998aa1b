// SPDX-License-Identifier: GPL-2.0-or-later
// Reads lines of "op|fetch CAPS FAMILY MODEL REGISTER..." in hexadecimal, and prints each decoded,
// as JSON.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "libibs/ibs.h"

static void print(const struct ibs_cpu *cpu, const struct ibs_sample *sample)
{
	printf("{\"events\": {");
	const char *separator = "";
	for (enum ibs_event event = 0; event < IBS_EVENTS; event++) {
		enum ibs_amount amount = ibs_events[event].amount;
		uint32_t value = amount ? sample->cycles[amount - 1] : 1;
		if (!ibs_set_has(&sample->events, event) || !value)
			continue;
		printf("%s\"%s%s\": %u", separator,
		       ibs_cpu_has(cpu, ibs_events[event].feature) ? "" : "unavailable ",
		       ibs_events[event].name, value);
		separator = ", ";
	}
	printf("}, \"linear\": %" PRIu64 ", \"physical\": %" PRIu64 ", \"target\": %" PRIu64 "}\n",
	       sample->access.address, sample->access.physical, sample->branch_target);
}

int main(void)
{
	for (char line[512]; fgets(line, sizeof(line), stdin);) {
		char *at = line + (*line == 'o' ? sizeof("op") : sizeof("fetch"));
		uint64_t n[11];
		for (size_t i = 0; i < sizeof(n) / sizeof(*n); i++)
			n[i] = strtoull(at, &at, 16);
		struct ibs_cpu cpu = ibs_cpu_describe(n[0], n[1], n[2]);
		struct ibs_sample sample;
		if (*line == 'o'
			    ? ibs_translate_op(&cpu,
					       (struct ibs_op){n[3], n[4], n[5], n[6], n[7], n[8],
							       n[9], n[10]},
					       &sample)
			    : ibs_translate_fetch(&cpu, (struct ibs_fetch){n[3], n[4], n[5], n[6]},
						  &sample))
			print(&cpu, &sample);
		else
			puts("null");
	}
	return 0;
}
