// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/perf_data/import.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include "libop/base/clock.h"
#include "libop/event/names.h"

enum { ENTRIES_BETWEEN_WRITES = 4 * ENTRIES_IN_CHUNK, AUX_EVENT_CONFIG = 0x8203 };

// Bits of the IBS control registers, as attr.config has them.
#define IBS_OP_L3_MISS_ONLY (UINT64_C(1) << 16)
#define IBS_COUNTS_OPS (UINT64_C(1) << 19)
#define IBS_FETCH_L3_MISS_ONLY (UINT64_C(1) << 59)

// "AuthenticAMD,25,17,1"; family 0 for any other.
static struct ibs_cpu recorded_cpu(const struct perf_header *header)
{
	char *at = header->cpuid ? strchr(header->cpuid, ',') : NULL;
	unsigned family = at ? strtoul(at + 1, &at, 10) : 0,
		 model = at && *at ? strtoul(at + 1, NULL, 10) : 0;
	return ibs_cpu_describe(ibs_usual_caps(family, model), family, model);
}

static char *event_name(const struct perf_header *header, const struct perf_event *event)
{
	const struct perf_event_attr *attr = &event->stream.attr;
	const char *known =
		event->name ? event->name : event_generic_name(attr->type, attr->config);
	autofree char *name = known ? xstrdup(known)
				    : format_text("%s/config=%#llx/",
						  *perf_header_pmu(header, attr->type)
							  ? perf_header_pmu(header, attr->type)
							  : "raw",
						  attr->config);
	// Reports would add up two events of one name.
	for (uint32_t i = 0; i < event->stream.index; i++) {
		const struct perf_event *other = header->events.at[i];
		if (event->name ? other->name && equal(other->name, name)
				: other->stream.attr.type == attr->type &&
					  other->stream.attr.config == attr->config)
			return format_text("%s#%u", name, event->stream.index + 1);
	}
	return take(name);
}

static enum sample_unit unit_of(struct import *import, const struct perf_event *event)
{
	const struct perf_header *header = &import->data.header;
	const struct perf_event_attr *attr = &event->stream.attr;
	const char *pmu = perf_header_pmu(header, attr->type);
	if (!equal(pmu, "ibs_op") && !equal(pmu, "ibs_fetch"))
		return UNIT_PLAIN;
	autofree char *no_registers = format_text(
		"%s was recorded without its registers, so it has no derived events; perf record -R keeps them.",
		pmu);
	if (!(attr->sample_type & PERF_SAMPLE_RAW))
		recorder_note(import->recorder, no_registers);
	else if (!recorded_cpu(header).family)
		recorder_note(
			import->recorder,
			"The recording does not name its CPU, so its IBS registers cannot be decoded.");
	else
		return equal(pmu, "ibs_op") ? UNIT_IBS_OP : UNIT_IBS_FETCH;
	return UNIT_PLAIN;
}

static void declare_event(struct import *import, struct perf_event *event)
{
	const struct perf_header *header = &import->data.header;
	struct stream_event *stream = &event->stream;
	const struct perf_event_attr *attr = &stream->attr;
	bool software = attr->type == PERF_TYPE_SOFTWARE,
	     dummy = software && attr->config == PERF_COUNT_SW_DUMMY;
	stream->silent = dummy || (attr->config == AUX_EVENT_CONFIG && event->name &&
				   strstr(event->name, "mem-loads-aux"));
	stream->foreign = header->architecture && !arch_is_ours(header->architecture);
	bool amd = header->cpuid && starts_with(header->cpuid, "AuthenticAMD");
	stream->moment = starts_with(perf_header_pmu(header, attr->type), "ibs_") ? MOMENT_INTERRUPT
			 : stream->foreign					  ? MOMENT_SAME
					   : moment_of_event(attr, amd);

	autofree char *name = event_name(header, event);
	struct event_declaration declaration = {.name = name,
						.description = "Imported from perf",
						.unit = unit_of(import, event),
						.cpu = recorded_cpu(header),
						.shown_if_sampled = true};
	declaration.has_addresses = !stream->foreign && (declaration.unit == UNIT_IBS_OP ||
							 (attr->sample_type & PERF_SAMPLE_ADDR));
	struct metric *metric = &declaration.metric;
	metric->count = attr->freq ? 0 : attr->sample_period;
	metric->unit_mask = declaration.unit == UNIT_IBS_OP && (attr->config & IBS_COUNTS_OPS);
	uint64_t filter =
		declaration.unit == UNIT_IBS_OP ? IBS_OP_L3_MISS_ONLY : IBS_FETCH_L3_MISS_ONLY;
	bool filtered =
		declaration.unit != UNIT_PLAIN && ((attr->config & filter) || attr->config1);
	metric->frequency_hz = attr->freq ? attr->sample_freq : 0;
	metric->flags = (attr->exclude_kernel ? METRIC_USER_ONLY : 0) |
			(attr->exclude_user ? METRIC_KERNEL_ONLY : 0) |
			(stream->silent ? METRIC_COUNTER : 0) | (filtered ? METRIC_FILTERED : 0);
	if (software && attr->config <= PERF_COUNT_SW_TASK_CLOCK &&
	    (!attr->freq || (attr->sample_type & PERF_SAMPLE_PERIOD)))
		metric->flags |= METRIC_NANOSECONDS;
	ibs_set_add(&declaration.asked, IBS_OP_ALL, true);
	ibs_set_add(&declaration.asked, IBS_FETCH_ALL, true);
	recorder_add_event(import->recorder, &declaration);
	if ((attr->sample_type & PERF_SAMPLE_READ) && (attr->read_format & PERF_FORMAT_GROUP))
		recorder_note(
			import->recorder,
			"Of a group that was sampled through its leader, only the leader is imported.");
}

static void declare_facts(struct import *import)
{
	const struct perf_header *header = &import->data.header;
	struct recorder *recorder = import->recorder;
	const char *facts[][2] = {{FACT_HOST, header->host},
				  {FACT_KERNEL, header->kernel},
				  {FACT_CPU, header->cpu_name ? header->cpu_name : header->cpuid}};
	for (size_t i = 0; i < ARRAY_SIZE(facts); i++)
		if (facts[i][1])
			recorder_add_fact(recorder, facts[i][0], facts[i][1]);
	// Inode numbers mean something only on the host that they are from. An unfinished file
	// names none.
	struct utsname system;
	bool same_host =
		!header->host || (uname(&system) == 0 && equal(header->host, system.nodename));
	recorder_set_origin(recorder, same_host, header->realtime_offset_ns);
}

// In a stream, the description comes among the records.
static void catch_up_with_header(struct import *import)
{
	const struct perf_header *header = &import->data.header;
	struct recorder *recorder = import->recorder;
	if (!import->events_taken)
		declare_facts(import);
	while (import->events_taken < header->events.count)
		declare_event(import, header->events.at[import->events_taken++]);
	for (size_t *at = &import->build_ids_taken; *at < header->build_ids.count; *at += 2)
		recorder_add_build_id(recorder, header->build_ids.at[*at],
				      header->build_ids.at[*at + 1]);
}

static void deliver(void *context, const struct record *record)
{
	struct import *import = context;
	struct recorder *recorder = import->recorder;
	if (import->failure)
		return;
	catch_up_with_header(import);
	if (record && record->type == PERF_RECORD_LOST_SAMPLES && !record->time_ns &&
	    (record->event->attr.read_format & PERF_FORMAT_LOST))
		import->lost_by_count += record->lost;
	else
		recorder_take(recorder, record);
	if (recorder_unwritten_entries(recorder) < ENTRIES_BETWEEN_WRITES)
		return;
	import->failure = recorder_flush(recorder);
	if (!import->failure)
		import->failure = symbolizer_wait(recorder_symbolizer(recorder), 64);
}

struct error *import_open(struct import *import, int fd, const char *name)
{
	*import = (struct import){0};
	debug_search_init(&import->search);
	return perf_data_open(&import->data, fd, name, deliver, import);
}

void import_close(struct import *import)
{
	recorder_destroy(import->recorder);
	perf_data_close(&import->data);
	debug_search_deinit(&import->search);
	error_free(import->failure);
}

struct error *import_start(struct import *import, struct session *session,
			   const struct search_paths *paths, unsigned logs)
{
	struct stat status;
	bool dated = fstat(import->data.fd, &status) == 0 && S_ISREG(status.st_mode);
	struct recorder_options options = {.search = &import->search,
					   .paths = paths,
					   .recorded_ns = dated ? timespec_ns(status.st_mtim)
								: UINT64_MAX};
	TRY(recorder_create(session, &options, &import->recorder));
	struct recorder *recorder = import->recorder;
	session->is_repeatable = dated; // what comes through a pipe is gone
	autofree char *command = concat("import of ", lbasename(import->data.name), NULL);
	recorder_add_fact(recorder, FACT_COMMAND, command);
	return recorder_open_logs(recorder, logs);
}

struct error *import_step(struct import *import, bool *done)
{
	struct recorder *recorder = import->recorder;
	TRY(perf_data_step(&import->data, done));
	TRY(take(import->failure));
	if (!*done)
		return NULL;
	catch_up_with_header(import);
	TRY(recorder_check_logs(recorder));
	recorder_settle_losses(recorder, import->lost_by_count);
	if (import->data.unfinished)
		recorder_note(
			recorder,
			"The recording is unfinished: perf was killed, or its output is cut short. Its last samples are missing.");
	return recorder_finish(recorder);
}
