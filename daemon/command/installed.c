// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/command/installed.h"

#include <dlfcn.h>
#include <link.h>

#include "libop/base/vec.h"

// Beside us in the build tree, and otherwise where it is installed, even if that has moved.
char *installed_file(const char *name)
{
	Dl_info unused;
	struct link_map *us = NULL;
	dladdr1(installed_file, &unused, (void **)&us, RTLD_DL_LINKMAP);
	autofree char *self = realpath(us && *us->l_name ? us->l_name : "/proc/self/exe", NULL);
	int length = self ? (int)(lbasename(self) - self) : 0;
	autostrings string_vec places = {0};
	if (self) {
		strings_add(&places, "%.*s%s", length, self, name);
		strings_add(&places, "%.*s../lib/oplens/%s", length, self, name);
	}
	strings_add(&places, PKGLIBDIR "/%s", name);
	vec_each (place, &places)
		if (access(*place, R_OK) == 0)
			return xstrdup(*place);
	return NULL;
}
