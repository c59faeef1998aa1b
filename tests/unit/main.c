// SPDX-License-Identifier: GPL-2.0-or-later
#include "tests/unit/suites.h"

void assert_error(struct error *error, const char *words)
{
	ck_assert_msg(error && strstr(error->message, words), "wanted '%s', got '%s'", words,
		      error ? error->message : "success");
	error_free(error);
}

uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return *state ^ *state >> 32;
}

Suite *suite_of(const char *name, const TTest *const *tests, size_t count)
{
	Suite *suite = suite_create(name);
	for (size_t i = 0; i < count; i++) {
		TCase *alone = tcase_create(tests[i]->name); // so that CK_RUN_CASE can pick it
		tcase_set_timeout(alone, 60);
		tcase_add_test(alone, tests[i]);
		suite_add_tcase(suite, alone);
	}
	return suite;
}

int main(void)
{
	SRunner *runner = srunner_create(base_suite());
	srunner_add_suite(runner, data_suite());
	srunner_add_suite(runner, foresight_suite());
	srunner_add_suite(runner, ibs_suite());
	srunner_add_suite(runner, lru_suite());
	srunner_add_suite(runner, names_suite());
	srunner_add_suite(runner, settings_suite());
	srunner_add_suite(runner, expression_suite());
	srunner_add_suite(runner, unwind_suite());
	srunner_add_suite(runner, record_suite());
	srunner_add_suite(runner, session_suite());
	srunner_run_all(runner, CK_ENV);
	int failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed != 0;
}
