// SPDX-License-Identifier: GPL-2.0-or-later
/* The unit tests. Each file adds one suite. */
#pragma once

#include <check.h>

#include "libop/base/error.h"

#define assert_ok(expression)                                                      \
	do {                                                                       \
		struct error *failure_ = (expression);                             \
		ck_assert_msg(!failure_, "%s", failure_ ? failure_->message : ""); \
	} while (0)

// Asserts that there is an error with those words in it, and frees it.
void assert_error(struct error *error, const char *words);
// The next of a seeded sequence.
uint64_t next_random(uint64_t *state);
Suite *suite_of(const char *name, const TTest *const *tests, size_t count);
#define SUITE(name, ...)                               \
	suite_of(name, (const TTest *[]){__VA_ARGS__}, \
		 sizeof((const TTest *[]){__VA_ARGS__}) / sizeof(TTest *))

Suite *base_suite(void);
Suite *data_suite(void);
Suite *foresight_suite(void);
Suite *ibs_suite(void);
Suite *lru_suite(void);
Suite *names_suite(void);
Suite *settings_suite(void);
Suite *expression_suite(void);
Suite *unwind_suite(void);
Suite *record_suite(void);
Suite *session_suite(void);
