// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/image/account.h"

#include <sys/resource.h>

// A user may have this much of a thread's time at once, and one part in TIME_SHARE in the long run.
#define BURST_NS (2 * NS_PER_S)
#define MOST_BYTES (INT64_C(1) << 30)
enum { TIME_SHARE = 8, MOST_DESCRIPTORS = 16384 };

void accounts_free(struct accounts *accounts)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&accounts->by_user, slot));)
		free(slot->pointer);
	map_free(&accounts->by_user);
}

struct account *accounts_find(struct accounts *accounts, uid_t user)
{
	struct account *account = map_get_pointer(&accounts->by_user, user);
	if (!account && user) {
		account = xcalloc(1, sizeof(*account));
		account->user = user;
		account->all = accounts;
		map_put_pointer(&accounts->by_user, user, account);
	}
	return account;
}

static uint64_t now_ns(const struct account *account)
{
	return account->all->now_ns ? account->all->now_ns : monotonic_ns();
}

void account_spend(struct account *account, uint64_t ns)
{
	if (account)
		account->busy_until_ns =
			MAX(account->busy_until_ns, now_ns(account)) + ns * TIME_SHARE;
}

bool account_has_time(const struct account *account)
{
	return !account || account->busy_until_ns < now_ns(account) + BURST_NS * TIME_SHARE;
}

uint64_t account_room(const struct account *account)
{
	int64_t room = account ? MOST_BYTES - account->bytes : INT64_MAX;
	return MAX(room, 0);
}

// A quarter of ours each; but once users hold half between them, only a sixty-fourth.
bool account_has_descriptors(const struct account *account)
{
	struct rlimit limit;
	if (!account || getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return true;
	int64_t ours = (int64_t)MIN(limit.rlim_cur, INT32_MAX), held = account->all->descriptors;
	return held < ours / 4 * 3 &&
	       account->descriptors < MIN(ours / (held < ours / 2 ? 4 : 64), MOST_DESCRIPTORS);
}
