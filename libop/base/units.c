// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/units.h"

#include <ctype.h>
#include <time.h>

#include "libop/base/text.h"

#define US_PER_S UINT64_C(1000000)

struct unit {
	const char *names;
	double factor;
};

static bool parse_scaled(const char *text, const struct unit *units, size_t count, uint64_t *ret)
{
	char *end;
	double number = strtod(text, &end);
	autofree char *suffix = xstrdup(end), *key = concat(" ", text_trim(suffix), " ", NULL);
	for (size_t i = 0; end > text && number >= 0 && i < count; i++) {
		if (strcasestr(units[i].names, key) && number * units[i].factor < 1e18) {
			*ret = (uint64_t)(number * units[i].factor);
			return true;
		}
	}
	return false;
}

struct error *parse_duration(const char *text, uint64_t *ret_us)
{
	static const struct unit units[] = {
		{" ms ", 1e3},
		{" s sec second seconds ", 1e6},
		{" m min minute minutes ", 60e6},
		{" h hour hours ", 3600e6},
		{" d day days ", 86400e6},
		{" w week weeks ", 604800e6},
	};
	return parse_scaled(text, units, ARRAY_SIZE(units), ret_us)
		       ? NULL
		       : error_new("'%s' is no duration; write it like 90s, 10m, 12h or 7d", text);
}

struct error *parse_size(const char *text, uint64_t *ret)
{
	static const struct unit units[] = {{"  B ", 1},
					    {" K KB KiB ", 0x1p10},
					    {" M MB MiB ", 0x1p20},
					    {" G GB GiB ", 0x1p30},
					    {" T TB TiB ", 0x1p40}};
	return parse_scaled(text, units, ARRAY_SIZE(units), ret)
		       ? NULL
		       : error_new("'%s' is no size; write it like 500M or 2G", text);
}

static bool parse_local(const char *text, const char *format, time_t now, time_t *ret)
{
	struct tm parts;
	localtime_r(&now, &parts);
	parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
	const char *end = strptime(text, format, &parts);
	if (!end || *end)
		return false;
	struct tm date = {
		.tm_year = parts.tm_year, .tm_mon = parts.tm_mon, .tm_mday = parts.tm_mday};
	timegm(&date);
	if (date.tm_mday != parts.tm_mday) // the month has no such day
		return false;
	for (int days_back = 0; days_back < 2; days_back++) {
		struct tm tried = parts;
		tried.tm_mday -= days_back;
		tried.tm_isdst = -1;
		*ret = ends_with(format, "Z") ? timegm(&tried) : mktime(&tried);
		if (*ret <= now || strstr(format, "%Y"))
			break;
	}
	return *ret >= 0;
}

struct error *parse_moment(const char *text, uint64_t now_us, uint64_t *ret_us)
{
	static const char *const formats[] = {"%Y-%m-%d %T", "%Y-%m-%dT%T", "%Y-%m-%dT%TZ",
					      "%Y-%m-%d %R", "%Y-%m-%dT%R", "%Y-%m-%d",
					      "%T",	     "%R"};
	time_t seconds;
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (parse_local(text, formats[i], (time_t)(now_us / US_PER_S), &seconds)) {
			*ret_us = seconds * US_PER_S;
			return NULL;
		}
	}
	if (*text == '@' && parse_scaled(text + 1, &(struct unit){"  ", 1e6}, 1, ret_us))
		return NULL;
	struct error *no_duration = parse_duration(text, ret_us);
	error_free(no_duration);
	if (no_duration)
		return error_new(
			"'%s' is no time; write it like 03:12, '2031-05-04 03:12:30', @1935630750, or 10m for that long ago",
			text);
	*ret_us = now_us - MIN(now_us, *ret_us);
	return NULL;
}

char *format_moment(uint64_t time_us)
{
	char text[64] = "";
	struct tm local;
	if (localtime_r(&(time_t){(time_t)(time_us / US_PER_S)}, &local))
		strftime(text, sizeof(text), "%F %T %Z", &local);
	return xstrdup(text);
}
