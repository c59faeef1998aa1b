// SPDX-License-Identifier: GPL-2.0-or-later
#include <time.h>

#include "daemon/service/settings.h"
#include "libop/base/units.h"
#include "tests/unit/suites.h"

START_TEST(daemonrc_reads_as_it_is_typed)
{
	cleanup(settings_deinit) struct settings settings;
	settings_init(&settings);
	assert_ok(settings_parse(
		&settings,
		"\xef\xbb\xbf# mine\r\n\r\n  session_dir = \"/a b/é#\"  # why\r\nexport KEEP=7 Days\r\nOff_Cpu=Yes\r\n"
		"CHOSEN_EVENTS_0=cycles:100000\r\nNR_CHOSEN=1\r\nCHOSEN_EVENTS_1=faults # added\r\nIMAGE_FILTER=$(reboot)\r\nCALLGRAPH=",
		"rc"));
	ck_assert_str_eq(settings.texts[SET_SESSION_DIR], "/a b/é#");
	ck_assert_uint_eq(settings.numbers[SET_KEEP], UINT64_C(7) * 86400 * 1000000);
	ck_assert_uint_eq(settings.numbers[SET_OFF_CPU], 1);
	ck_assert_uint_eq(settings.numbers[SET_DISK_BUDGET], UINT64_C(10) << 30);
	ck_assert_uint_eq(settings.events.count, 2);
	ck_assert_str_eq(settings.events.at[1], "faults");
	ck_assert_str_eq(settings.texts[SET_IMAGE_FILTER], "$(reboot)");
}

START_TEST(mistakes_are_named_with_their_line)
{
	static const char *const cases[][2] = {
		{"\nKEPE=7d", "rc, line 2: there is no setting 'KEPE'"},
		{"KEEP=7", "no duration"},
		{"rm -rf /", "KEY=value"},
		{"SESSION_DIR=~/x", "no absolute path"},
		{"MEMORY=maybe", "neither 1 nor 0"},
		{"CHOSEN_EVENTS_0=a'b\"c", "both kinds of quotation mark"},
		{"FREQUENCY=1,000", "no number"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		cleanup(settings_deinit) struct settings settings;
		settings_init(&settings);
		assert_error(settings_parse(&settings, cases[i][0], "rc"), cases[i][1]);
	}
}

START_TEST(moments_are_local_and_past)
{
	static const struct {
		const char *text;
		int64_t seconds;
	} cases[] = {
		{"10m", -600},
		{"1.5 h", -5400},
		{"11:59", -60},
		{"12:01", 60 - 86400},
		{"2001-09-09 11:00:30", -3570},
		{"2001-09-09T10:00:00Z", 0},
		{"2001-09-09", -43200},
		{"@1000029601", 1},
	};
	const int64_t noon = 1000029600;
	setenv("TZ", "XXX-2", 1);
	tzset();
	uint64_t time_us;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_ok(parse_moment(cases[i].text, noon * 1000000, &time_us));
		ck_assert_int_eq((int64_t)time_us / 1000000 - noon, cases[i].seconds);
	}
	assert_error(parse_moment("01/02/2003", noon * 1000000, &time_us), "is no time");
	assert_error(parse_moment("2001-02-29 10:00", noon * 1000000, &time_us), "is no time");
	assert_ok(parse_moment("2000-02-29 10:00", noon * 1000000, &time_us));
}

Suite *settings_suite(void)
{
	return SUITE("settings", daemonrc_reads_as_it_is_typed, mistakes_are_named_with_their_line,
		     moments_are_local_and_past);
}
