// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/privilege/credentials.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "libop/base/file.h"
#include "libop/base/map.h"

// Debian reserves it and systemd leaves it unused. Unlike nobody's, no other process has it.
#define CONFINED_ID 65533
#define NO_GROUP 65534

static void capabilities_free(cap_t *set)
{
	cap_free(*set);
}

// In a user namespace that holds one ordinary user alone, root is only that user.
static bool is_root_in_name_only(void)
{
	autofree char *map = file_read_text("/proc/self/uid_map");
	char *rest = map;
	if (!map)
		return false;
	strtoul(rest, &rest, 10);
	unsigned long outside = strtoul(rest, &rest, 10), count = strtoul(rest, &rest, 10);
	return outside != 0 && count == 1 && !*rest;
}

bool credentials_are_privileged(void)
{
	cleanup(capabilities_free) cap_t held = cap_get_proc(), none = cap_init();
	return (geteuid() == 0 || CAP_DIFFERS(cap_compare(held, none), CAP_PERMITTED)) &&
	       !is_root_in_name_only();
}

// EINVAL means that the user namespace lacks the id.
static bool is_done_or_denied(int result)
{
	return result == 0 || errno == EPERM || errno == EINVAL;
}

struct error *credentials_give_up(void)
{
	int at_parents_death = 0; // a change of user forgets this signal
	prctl(PR_GET_PDEATHSIG, &at_parents_death);
	// It keeps what it has no right to change, and then only the filter holds it back.
	if (!is_done_or_denied(setgroups(0, NULL)) ||
	    !is_done_or_denied(setresgid(CONFINED_ID, CONFINED_ID, CONFINED_ID)) ||
	    !is_done_or_denied(setresuid(CONFINED_ID, CONFINED_ID, CONFINED_ID)))
		return error_os(errno, "give up root's rights");
	cleanup(capabilities_free) cap_t none = cap_init();
	return cap_set_proc(none) < 0 || prctl(PR_SET_PDEATHSIG, at_parents_death) < 0 ||
			       prctl(PR_SET_DUMPABLE, 0) < 0
		       ? error_os(errno, "give up root's rights")
		       : NULL;
}

void credentials_narrow(bool all)
{
	// Kernels before 5.9, and Debian's strictest setting, know only CAP_SYS_ADMIN.
	cleanup(capabilities_free) cap_t needed = cap_from_text(
		"cap_perfmon,cap_sys_admin,cap_sys_ptrace,cap_checkpoint_restore,cap_syslog,"
		"cap_dac_read_search,cap_dac_override,cap_chown,cap_fowner,cap_setuid,cap_setgid,"
		"cap_kill,cap_sys_nice=p");
	cleanup(capabilities_free) cap_t held = cap_get_proc();
	for (cap_value_t value = 0; value < cap_max_bits(); value++) {
		cap_flag_value_t is_needed = CAP_CLEAR;
		cap_get_flag(needed, value, CAP_PERMITTED, &is_needed);
		if (all || !is_needed)
			cap_set_flag(held, CAP_PERMITTED, 1, &value, CAP_CLEAR);
	}
	cap_fill(held, CAP_EFFECTIVE, CAP_PERMITTED);
	cap_clear_flag(held, CAP_INHERITABLE);
	cap_set_proc(held);
}

static bool use_capabilities(bool use)
{
	cleanup(capabilities_free) cap_t held = cap_get_proc();
	if (use)
		cap_fill(held, CAP_EFFECTIVE, CAP_PERMITTED);
	else
		cap_clear_flag(held, CAP_EFFECTIVE);
	return cap_set_proc(held) == 0;
}

struct account {
	gid_t group;
	int count;
	gid_t groups[];
};

static struct account *read_account(uid_t user)
{
	struct account *account = xmalloc(sizeof(*account) + NGROUPS_MAX * sizeof(gid_t));
	const struct passwd *entry = user == geteuid() ? NULL : getpwuid(user);
	*account = (struct account){entry ? entry->pw_gid : NO_GROUP, NGROUPS_MAX};
	if (user == geteuid())
		*account = (struct account){getegid(), getgroups(NGROUPS_MAX, account->groups)};
	else if (!entry ||
		 getgrouplist(entry->pw_name, entry->pw_gid, account->groups, &account->count) < 0)
		account->count = 0;
	return xrealloc(account, sizeof(*account) + MAX(account->count, 0) * sizeof(gid_t));
}

// The user database may be on another host, so each user is looked up once.
static const struct account *find_account(uid_t user)
{
	static struct map accounts;
	struct account *account = map_get_pointer(&accounts, user);
	if (!account)
		map_put_pointer(&accounts, user, account = read_account(user));
	return account;
}

// setfsgid and setfsuid report no failure, so each is made again to see what it did.
static bool switch_to(uid_t user)
{
	const struct account *account = find_account(user);
	bool has_groups = setgroups(account->count, account->groups) == 0;
	setfsgid(account->group);
	setfsuid(user);
	return has_groups && (gid_t)setfsgid(-1) == account->group && (uid_t)setfsuid(-1) == user;
}

bool credentials_act_for(uid_t user)
{
	static uid_t acting_for = USER_SELF;
	int cause = errno;
	if (user == acting_for)
		return true;
	// Back to our own rights first, which also notes our groups before any are replaced.
	use_capabilities(true);
	switch_to(geteuid());
	use_capabilities(true);
	acting_for = user;
	// One who has only capabilities, and is not root, lends nothing once those are set aside.
	if (user != USER_SELF &&
	    !((switch_to(user) || geteuid() != 0) && use_capabilities(false))) {
		credentials_act_for(USER_SELF);
		errno = EACCES;
		return false;
	}
	errno = cause;
	return true;
}
