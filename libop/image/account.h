// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What one user costs a recording of the whole system: time on a thread that serves everybody,
 * memory and descriptors. Work for a user whose account is exhausted is left out, and the report
 * says so; other users lose nothing. Root has no account, and neither has anybody when only one's
 * own programs are recorded: every function takes NULL as an account without limits.
 *
 * Time is a token bucket, and belongs to one thread. Any thread may give back the rest.
 */
#pragma once

#include <stdatomic.h>

#include "libop/base/clock.h"
#include "libop/base/map.h"

struct account {
	uid_t user;
	struct accounts *all;
	uint64_t busy_until_ns; // when the time spent so far will have been earned
	_Atomic int64_t bytes, descriptors;
};

// The accounts by user. Zeroed, it is empty; an account lasts until this is freed.
struct accounts {
	struct map by_user;
	// The time of the record in hand, so that falling behind earns nobody more; 0 for the
	// clock's.
	uint64_t now_ns;
	_Atomic int64_t descriptors; // of them all
};

void accounts_free(struct accounts *accounts);
// NULL for root.
struct account *accounts_find(struct accounts *accounts, uid_t user);

void account_spend(struct account *account, uint64_t ns);
bool account_has_time(const struct account *account);
// How many more bytes it may hold.
uint64_t account_room(const struct account *account);
bool account_has_descriptors(const struct account *account);

// Negative amounts give back.
static inline void account_hold(struct account *account, int64_t bytes, int descriptors)
{
	if (account) {
		account->bytes += bytes;
		account->descriptors += descriptors;
		account->all->descriptors += descriptors;
	}
}

struct account_timer {
	struct account *account;
	uint64_t start_ns;
};

static inline void account_timer_stop(const struct account_timer *timer)
{
	if (timer->account)
		account_spend(timer->account, clock_ns(CLOCK_THREAD_CPUTIME_ID) - timer->start_ns);
}

// Charges this thread's CPU time in the rest of the scope. It costs two system calls.
#define ACCOUNT_TIME(account)                               \
	cleanup(account_timer_stop) __attribute__((unused)) \
	const struct account_timer account_timer_ = {       \
		account, (account) ? clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0}
