// SPDX-License-Identifier: GPL-2.0-or-later
// Preloaded into the daemon, it stands in for a bug in libdw: a file with a section .poison crashes
// it.
#include <dlfcn.h>
#include <elfutils/libdw.h>
#include <signal.h>
#include <string.h>

Dwarf *dwarf_begin_elf(Elf *elf, Dwarf_Cmd command, Elf_Scn *group)
{
	size_t names = 0;
	GElf_Shdr header;
	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) &&
		    strcmp(elf_strptr(elf, names, header.sh_name), ".poison") == 0)
			raise(SIGSEGV);
	return ((__typeof__(dwarf_begin_elf) *)dlsym(RTLD_NEXT, "dwarf_begin_elf"))(elf, command,
										    group);
}
