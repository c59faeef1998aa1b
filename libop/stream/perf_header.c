// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/stream/perf_header.h"

#include "libop/base/text.h"

enum feature {
	FEATURE_BUILD_ID = 2,
	FEATURE_HOSTNAME,
	FEATURE_OSRELEASE,
	FEATURE_ARCH = 6,
	FEATURE_CPUDESC = 8,
	FEATURE_CPUID,
	FEATURE_EVENT_DESC = 12,
	FEATURE_PMU_MAPPINGS = 16,
	FEATURE_DIR_FORMAT = 24,
	FEATURE_CLOCK_DATA = 29,
};

enum { UPDATE_NAME = 2, BUILD_ID_HAS_SIZE = 1 << 15, BUILD_ID_BYTES = 20 };

void perf_header_deinit(struct perf_header *header)
{
	vec_each (event, &header->events) {
		free((*event)->name);
		free(*event);
	}
	vec_each (pmu, &header->pmus)
		free(pmu->name);
	vec_free(&header->events);
	vec_free(&header->pmus);
	map_free(&header->by_id);
	strings_free(&header->build_ids);
	char *texts[] = {header->host, header->kernel, header->architecture, header->cpu_name,
			 header->cpuid};
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		free(texts[i]);
}

struct error *perf_header_add_event(struct perf_header *header, struct cursor attr,
				    struct cursor ids)
{
	if (cursor_left(&attr) < PERF_ATTR_SIZE_VER0 || ids.failed)
		return error_new("an event's description is cut short");
	if (header->events.count == PERF_EVENT_LIMIT)
		return error_new("it has more than %d events", PERF_EVENT_LIMIT);
	struct perf_event *event = xcalloc(1, sizeof(*event));
	memcpy(&event->stream.attr, attr.at, MIN(cursor_left(&attr), sizeof(event->stream.attr)));
	event->stream.index = header->events.count;
	vec_push(&header->events, event);
	while (cursor_left(&ids) >= sizeof(uint64_t))
		map_put_pointer(&header->by_id, cursor_u64(&ids), event);
	if (event->stream.attr.sample_type >= PERF_SAMPLE_WEIGHT_STRUCT << 1)
		return error_new(
			"its samples have fields that are newer than this oplens (sample_type %#llx)",
			event->stream.attr.sample_type);
	return NULL;
}

static char *read_string(struct cursor *cursor)
{
	struct cursor text = cursor_split(cursor, cursor_u32(cursor));
	return cursor_left(&text) ? xstrndup((const char *)text.at, cursor_left(&text))
				  : xstrdup("");
}

static void replace(char **text, char *with)
{
	free(*text);
	*text = with;
}

static void read_event_names(struct perf_header *header, struct cursor *body)
{
	uint32_t count = cursor_u32(body), attr_size = cursor_u32(body);
	for (uint32_t i = 0; i < count && !body->failed; i++) {
		cursor_take(body, attr_size, 1);
		uint32_t ids = cursor_u32(body);
		autofree char *name = read_string(body);
		const uint8_t *first_id = cursor_take(body, ids, sizeof(uint64_t));
		struct perf_event *event =
			first_id && ids ? map_get_pointer(&header->by_id, load_uint(first_id, 8))
					: NULL;
		if (!event && i < header->events.count)
			event = header->events.at[i];
		if (event && *name)
			replace(&event->name, take(name));
	}
}

static char **text_feature(struct perf_header *header, uint64_t feature)
{
	char **texts[] = {
		[FEATURE_HOSTNAME] = &header->host,	[FEATURE_OSRELEASE] = &header->kernel,
		[FEATURE_ARCH] = &header->architecture, [FEATURE_CPUDESC] = &header->cpu_name,
		[FEATURE_CPUID] = &header->cpuid,
	};
	return feature < ARRAY_SIZE(texts) ? texts[feature] : NULL;
}

bool perf_header_add_feature(struct perf_header *header, uint64_t feature, struct cursor body)
{
	if (!cursor_left(&body)) // perf could not find it out
		return !body.failed;
	if (text_feature(header, feature))
		replace(text_feature(header, feature), read_string(&body));
	switch (feature) {
	case FEATURE_BUILD_ID:
		return perf_header_add_build_ids(header, body);
	case FEATURE_EVENT_DESC:
		read_event_names(header, &body);
		break;
	case FEATURE_PMU_MAPPINGS:
		for (uint32_t count = cursor_u32(&body); count && !body.failed; count--) {
			uint32_t type = cursor_u32(&body);
			vec_push(&header->pmus, {type, read_string(&body)});
		}
		break;
	case FEATURE_DIR_FORMAT:
		header->is_directory = true;
		break;
	case FEATURE_CLOCK_DATA:
		cursor_u64(&body); // its version and clock
		header->realtime_offset_ns = cursor_u64(&body);
		header->realtime_offset_ns -= cursor_u64(&body);
		break;
	default:
		break;
	}
	return !body.failed;
}

bool perf_header_add_build_ids(struct perf_header *header, struct cursor records)
{
	while (cursor_left(&records) >= sizeof(struct perf_event_header)) {
		struct perf_event_header head = record_header(records.at);
		struct cursor record = cursor_split(&records, head.size);
		cursor_take(&record, sizeof(head) + sizeof(uint32_t), 1); // and the pid
		const uint8_t *id = cursor_take(&record, BUILD_ID_BYTES + 4, 1);
		const char *path = cursor_string(&record);
		if (record.failed)
			return false;
		if ((head.misc & PERF_RECORD_MISC_CPUMODE_MASK) >
		    PERF_RECORD_MISC_USER) // a guest's
			continue;
		strings_add(&header->build_ids, "%s", path);
		vec_push(&header->build_ids,
			 text_from_bytes(id, head.misc & BUILD_ID_HAS_SIZE
						     ? MIN(id[BUILD_ID_BYTES], BUILD_ID_BYTES)
						     : BUILD_ID_BYTES));
	}
	return true;
}

bool perf_header_update_event(struct perf_header *header, struct cursor body)
{
	uint64_t kind = cursor_u64(&body);
	struct perf_event *event = map_get_pointer(&header->by_id, cursor_u64(&body));
	if (event && kind == UPDATE_NAME)
		replace(&event->name, xstrdup(cursor_string(&body)));
	return !body.failed;
}

const struct stream_event *perf_header_event(const struct perf_header *header,
					     const uint8_t *record)
{
	if (!header->events.count)
		return NULL;
	const struct stream_event *first = &header->events.at[0]->stream;
	// All events place their ids alike. Records that perf made up have id 0.
	uint64_t id = header->events.count > 1 ? record_id(record, &first->attr) : 0;
	const struct stream_event *event = id ? map_get_pointer(&header->by_id, id) : first;
	return event || record_header(record).type == PERF_RECORD_SAMPLE ? event : first;
}

const char *perf_header_pmu(const struct perf_header *header, uint32_t type)
{
	vec_each (pmu, &header->pmus)
		if (pmu->type == type)
			return pmu->name;
	return "";
}
