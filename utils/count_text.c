// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/count_text.h"

#include <inttypes.h>

#include "libop/base/clock.h"
#include "libop/base/text.h"

enum { NAME_GAP = 9, PLACE_WIDTH = 10, COUNT_WIDTH = 25 };

#define LEAST_ACTUAL_PERCENT 99.0

struct line {
	const struct event *event;
	uint32_t place;
	struct estimate estimate;
};

// ":MASK", if it or the modes were typed.
static char *mask_text(const struct event *event)
{
	if (event->mask_name)
		return concat(":", event->mask_name, NULL);
	return event->mask_given || event->modes_given
		       ? format_text(":0x%" PRIx64, event->unit_mask)
		       : xstrdup("");
}

static char *event_label(const struct event *event)
{
	autofree char *mask = mask_text(event);
	autofree char *label = event->modes_given ? format_text("%s%s:%d:%d", event->name, mask,
								event->kernel, event->user)
						  : concat(event->name, mask, NULL);
	return text_escape(label, ESCAPE_TERMINAL);
}

static int label_width(const event_vec *events)
{
	size_t name = 0, extra = 0;
	vec_each (event, events) {
		autofree char *mask = mask_text(event);
		name = MAX(name, strlen(event->name));
		extra = MAX(extra, strlen(mask) + (event->modes_given ? 3 : 0));
	}
	return (int)(name + NAME_GAP + extra);
}

static char *with_commas(uint64_t number)
{
	if (number < 1000)
		return format_text("%" PRIu64, number);
	autofree char *thousands = with_commas(number / 1000);
	return format_text("%s,%03" PRIu64, thousands, number % 1000);
}

static void write_time(const struct count_text *text, uint64_t elapsed_ns, uint64_t real_time_ns)
{
	if (text->interval_ms) {
		fputs(text->brief ? "timestamp," : "Current time (seconds since epoch): ",
		      text->out);
		fprintf(text->out, "%" PRIu64, real_time_ns / NS_PER_S);
		if (text->interval_ms % 1000)
			fprintf(text->out, ".%" PRIu64, real_time_ns / (NS_PER_S / 10) % 10);
		fputc('\n', text->out);
	}
	if (text->interval_ms || text->brief)
		return;
	fputs("Events were actively counted for ", text->out);
	uint64_t tenths = (elapsed_ns + NS_PER_S / 20) / (NS_PER_S / 10);
	if (elapsed_ns < NS_PER_S)
		fprintf(text->out, "%" PRIu64 " nanoseconds.\n", elapsed_ns);
	else if (tenths < 600)
		fprintf(text->out, "%.1f seconds.\n", (double)tenths / 10);
	else
		fprintf(text->out, "%" PRIu64 " minutes and %.1f seconds.\n", tenths / 600,
			(double)(tenths % 600) / 10);
}

static void write_titles(const struct count_text *text, const struct meters *meters, bool scaled)
{
	fprintf(text->out, "Event counts (%s) for ", scaled ? "scaled" : "actual");
	text_write(text->out, text->subject, ESCAPE_TERMINAL);
	fprintf(text->out, ":\n\t%-*s", label_width(meters->events), "Event");
	if (text->by_place)
		fprintf(text->out, "%-*s", PLACE_WIDTH,
			meters_are_by_cpu(meters) ? "CPU" : "Task ID");
	fprintf(text->out, "%-*s%% time counted\n", COUNT_WIDTH, "Count");
}

static void write_brief(const struct count_text *text, const struct line *line, uint64_t count)
{
	autofree char *label = event_label(line->event);
	if (text->by_place)
		fprintf(text->out, "%u,", line->place);
	text_write(text->out, label,
		   strpbrk(label, ",\"") || strchr("=+-@", *label) ? ESCAPE_CSV : ESCAPE_TERMINAL);
	fputc(',', text->out);
	if (line->estimate.is_known)
		fprintf(text->out, "%" PRIu64, count);
	fprintf(text->out, ",%.2f\n", line->estimate.percent);
}

static void write_row(const struct count_text *text, const struct line *line, uint64_t count,
		      int width)
{
	autofree char *label = event_label(line->event), *number = with_commas(count);
	fprintf(text->out, "\t%-*s", width, label);
	if (text->by_place)
		fprintf(text->out, "%-*u", PLACE_WIDTH, line->place);
	if (line->estimate.is_known)
		fprintf(text->out, "%-*s %.2f\n", COUNT_WIDTH - 1, number, line->estimate.percent);
	else
		fprintf(text->out, "%-*sEvent not counted\n", COUNT_WIDTH, "-");
}

bool count_text_write(const struct count_text *text, const struct meters *meters,
		      uint64_t elapsed_ns, uint64_t real_time_ns)
{
	autovec VEC(struct line) lines = {0};
	size_t step = text->by_place ? 1 : meters->places.count;
	bool scaled = false;
	for (size_t event = 0; event < meters->events->count; event++) {
		for (size_t place = 0; place < meters->places.count; place += step) {
			struct estimate estimate = meters_estimate(meters, event, place, step);
			scaled |= estimate.is_known &&
				  estimate.percent_of_possible < LEAST_ACTUAL_PERCENT;
			vec_push(&lines,
				 {&meters->events->at[event], meters->places.at[place], estimate});
		}
	}
	fputc('\n', text->out);
	write_time(text, elapsed_ns, real_time_ns);
	if (!text->brief)
		write_titles(text, meters, scaled);
	int width = label_width(meters->events);
	vec_each (line, &lines) {
		uint64_t count = scaled ? line->estimate.scaled : line->estimate.counted;
		if (text->brief)
			write_brief(text, line, count);
		else
			write_row(text, line, count, width);
	}
	return scaled;
}
