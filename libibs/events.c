// SPDX-License-Identifier: GPL-2.0-or-later
#include <strings.h>

#include "libibs/ibs.h"

const struct ibs_event_info ibs_events[IBS_EVENTS] = {
#define IBS_EVENT(name, number, amount, feature, description) \
	{"IBS_" #name, description, number, IBS_##amount, IBS_HAS_##feature},
#include "events/ibs.def"
};

enum ibs_event ibs_event_named(const char *name)
{
	enum ibs_event event = 0;
	while (event < IBS_EVENTS && strcasecmp(name, ibs_events[event].name) != 0)
		event++;
	return event;
}
