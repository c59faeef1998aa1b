// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <unistr.h>

char *text_trim(char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
		*--end = 0;
	return text;
}

bool text_to_u64(const char *text, uint64_t *ret)
{
	char *end;
	errno = 0;
	*ret = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	return isdigit((unsigned char)*text) && !*end && !errno;
}

bool text_to_cpus(const char *text, id_vec *cpus)
{
	autostrings string_vec ranges = {0};
	strings_split(&ranges, text, ",");
	vec_each (range, &ranges) {
		char *high = *range, *low = strsep(&high, "-");
		uint64_t first, last;
		if (!text_to_u64(low, &first) || !text_to_u64(high ? high : low, &last) ||
		    first > last || last >= CPU_LIMIT)
			return false;
		while (first <= last)
			vec_push(cpus, first++);
	}
	return true;
}

char *text_from_bytes(const uint8_t *bytes, size_t size)
{
	char *text = xcalloc(2 * size + 1, 1);
	for (size_t i = 0; i < size; i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
	return text;
}

char *text_from_size(uint64_t bytes)
{
	static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
	double size = (double)bytes;
	size_t unit = 0;
	for (; size >= 1000 && unit + 1 < ARRAY_SIZE(units); unit++)
		size /= 1024;
	return format_text("%.3g %s", size, units[unit]);
}

// The length of the printable character at text, or 0.
static int printable_length(const uint8_t *text)
{
	if (*text < 0x80)
		return *text >= ' ' && *text != 0x7f;
	ucs4_t character;
	int length = u8_strmbtouc(&character, text);
	// XML has no U+FFFE or U+FFFF.
	return length > 0 && character >= 0xa0 && (character | 1) != 0xffff ? length : 0;
}

static const char *substitute(uint8_t character, enum escape escape)
{
	static const char *const entities[] = {
		['"'] = "&quot;", ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;"};
	if (escape == ESCAPE_XML)
		return character < ARRAY_SIZE(entities) ? entities[character] : NULL;
	if (character == ';' && escape == ESCAPE_FOLDED)
		return ":";
	if (character == '"' && escape >= ESCAPE_CSV)
		return escape == ESCAPE_CSV ? "\"\"" : "\\\"";
	return character == '\\' && escape == ESCAPE_JSON ? "\\\\" : NULL;
}

void text_write(FILE *out, const char *text, enum escape escape)
{
	if (escape >= ESCAPE_CSV)
		fputc_unlocked('"', out);
	if (escape == ESCAPE_CSV && *text && strchr("=+-@", *text))
		fputc_unlocked('\'', out);
	const uint8_t *start = (const uint8_t *)text, *at = start;
	while (*at) {
		const char *other = substitute(*at, escape);
		int length = other ? 0 : printable_length(at);
		if (length) {
			at += length;
			continue;
		}
		fwrite_unlocked(start, 1, at - start, out);
		if (other)
			fputs_unlocked(other, out);
		else if (escape == ESCAPE_JSON)
			fprintf(out, *at < 0x80 ? "\\u%04x" : "\\\\x%02x", *at);
		else
			fprintf(out, "\\x%02x", *at);
		start = ++at;
	}
	fwrite_unlocked(start, 1, at - start, out);
	if (escape >= ESCAPE_CSV)
		fputc_unlocked('"', out);
}

char *text_escape(const char *text, enum escape escape)
{
	char *escaped = NULL;
	size_t size;
	FILE *out = open_memstream(&escaped, &size);
	if (!out)
		xmalloc_failed(BUFSIZ);
	text_write(out, text, escape);
	fclose(out);
	return escaped;
}
