// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/stream/perf_data.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libop/base/file.h"

// The records that perf itself adds.
enum {
	RECORD_ATTR = 64,
	RECORD_TRACING_DATA = 66,
	RECORD_BUILD_ID,
	RECORD_FINISHED_ROUND,
	RECORD_AUXTRACE = 71,
	RECORD_EVENT_UPDATE = 78,
	RECORD_FEATURE = 80,
	RECORD_COMPRESSED,
	RECORD_COMPRESSED2 = 83,
	RECORD_TYPES = 256, // far above any that is in use
};

enum { WINDOW_SIZE = 256 << 10, PIPE_HEADER_SIZE = 16, SECTION_LIMIT = 256 << 20, FEATURES = 256 };

// Without the ends of rounds, every record has to wait for the end of the file.
#define QUEUE_LIMIT (UINT64_C(200) * 1000 * 1000)
// What the records of one round may unpack to. Real ones differ at least in their times.
enum { ROUND_ALLOWANCE = 256 << 20, ROUND_RATIO_LIMIT = 4096 };

struct section {
	uint64_t offset, size;
};

struct file_header {
	char magic[8];
	uint64_t size, attr_stride;
	struct section attrs, data, event_types;
	uint64_t features[FEATURES / 64];
};

static struct error *damaged(const struct perf_data *data, const char *what)
{
	return error_new("%s is damaged: %s; record it again, or copy it anew", data->name, what);
}

static struct error *in_file(const struct perf_data *data, struct error *cause)
{
	struct error *error =
		cause ? error_new("cannot import %s: %s", data->name, cause->message) : NULL;
	error_free(cause);
	return error;
}

static bool read_section(const struct perf_data *data, struct section section, byte_vec *ret)
{
	if (section.offset > data->size ||
	    section.size > MIN(data->size - section.offset, SECTION_LIMIT))
		return false;
	vec_reserve(ret, section.size);
	ret->count = section.size;
	return file_read_at(data->fd, ret->at, section.size, section.offset);
}

static struct error *read_attrs(struct perf_data *data, const struct file_header *file)
{
	autovec byte_vec attrs = {0}, ids = {0};
	if (file->attr_stride <= sizeof(struct section) ||
	    !read_section(data, file->attrs, &attrs) || attrs.count < file->attr_stride)
		return damaged(data, "its list of events is missing");
	uint64_t id_bytes = 0;
	for (struct cursor cursor = cursor_over(attrs.at, attrs.count);
	     cursor_left(&cursor) >= file->attr_stride;) {
		struct cursor attr =
			cursor_split(&cursor, file->attr_stride - sizeof(struct section));
		struct section where = {.offset = cursor_u64(&cursor)};
		where.size = cursor_u64(&cursor);
		if (!read_section(data, where, &ids) || (id_bytes += ids.count) > data->size)
			return damaged(data, "the ids of an event lie outside it");
		TRY(in_file(data, perf_header_add_event(&data->header, attr,
							cursor_over(ids.at, ids.count))));
	}
	return NULL;
}

static struct error *read_features(struct perf_data *data, const struct file_header *file)
{
	autovec byte_vec body = {0};
	struct section section;
	for (uint64_t feature = 0, at = data->data_end; feature < FEATURES; feature++) {
		if (!(file->features[feature / 64] >> feature % 64 & 1))
			continue;
		if (!file_read_at(data->fd, &section, sizeof(section), at) ||
		    !read_section(data, section, &body))
			return damaged(data,
				       "it is cut short, and its closing description is missing");
		if (!perf_header_add_feature(&data->header, feature,
					     cursor_over(body.at, body.count)))
			return damaged(data, "its closing description is malformed");
		at += sizeof(section);
	}
	return NULL;
}

// A file's parts refer to each other by offset, so one that comes through a pipe is first stored.
static struct error *spool(struct perf_data *data)
{
	data->spooled = tmpfile();
	ssize_t got = (ssize_t)data->input.end;
	for (; got > 0; got = TEMP_FAILURE_RETRY(read(data->fd, data->input.bytes, WINDOW_SIZE))) {
		if (!data->spooled ||
		    !file_write_at(fileno(data->spooled), data->input.bytes, got, data->size))
			return error_append(error_os(errno, "store %s in " P_tmpdir, data->name),
					    "; import it from a file, which needs no copy");
		data->size += got;
	}
	if (got)
		return error_os(errno, "read %s", data->name);
	data->fd = fileno(data->spooled);
	return NULL;
}

static struct error *open_file(struct perf_data *data)
{
	if (!data->size)
		TRY(spool(data));
	struct file_header file;
	if (!file_read_at(data->fd, &file, sizeof(file), 0) || file.size < sizeof(file))
		return damaged(data, "its header is cut short");
	TRY(read_attrs(data, &file));
	if (file.data.offset > data->size || file.data.size > data->size - file.data.offset)
		return damaged(data, "it is shorter than its header says");
	data->unfinished = !file.data.size;
	data->data_end = data->unfinished ? data->size : file.data.offset + file.data.size;
	if (!data->unfinished)
		TRY(read_features(data, &file));
	if (data->header.is_directory)
		return error_new(
			"%s is part of a recording made with --threads; join it first: perf inject -i DIRECTORY -o perf.data",
			data->name);
	data->input.start = data->input.end = 0;
	data->position = file.data.offset;
	return lseek(data->fd, (off_t)data->position, SEEK_SET) < 0
		       ? error_os(errno, "read %s", data->name)
		       : NULL;
}

static void make_room(struct window *window)
{
	memmove(window->bytes, window->bytes + window->start, window->end - window->start);
	window->end -= window->start;
	window->start = 0;
}

// Sets *got to 0 at the end.
static struct error *fill(struct perf_data *data, size_t *got)
{
	struct window *input = &data->input;
	make_room(input);
	ssize_t count = TEMP_FAILURE_RETRY(
		read(data->fd, input->bytes + input->end,
		     MIN(WINDOW_SIZE - input->end, data->data_end - data->position)));
	if (count < 0)
		return error_os(errno, "read %s", data->name);
	*got = count;
	input->end += count;
	data->position += count;
	return NULL;
}

static struct error *not_perf_data(const struct perf_data *data)
{
	const uint8_t *bytes = data->input.bytes;
	if (data->input.end < PIPE_HEADER_SIZE)
		return error_new("%s is empty or too short to be a recording", data->name);
	if (memcmp(bytes, "2ELIFREP", 8) == 0)
		return error_new("%s comes from a big-endian machine, which oplens cannot read",
				 data->name);
	if (memcmp(bytes, "PERFFILE", 8) == 0)
		return error_new(
			"%s is in the format of perf before Linux 3.4; record it again with a newer perf",
			data->name);
	if (memmem(bytes, MIN(data->input.end, 256), "DAE\n", 4))
		return error_new(
			"%s is one of OProfile's own sample files, which hold no calling contexts and cannot be imported; record again with operf",
			data->name);
	return error_new("%s is no perf.data file; if it is compressed, unpack it first",
			 data->name);
}

struct error *perf_data_open(struct perf_data *data, int fd, const char *name, record_fn deliver,
			     void *context)
{
	*data = (struct perf_data){.fd = fd,
				   .name = name,
				   .data_end = UINT64_MAX,
				   .deliver = deliver,
				   .context = context};
	data->input.bytes = xmalloc(WINDOW_SIZE);
	struct stat status;
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
		data->size = status.st_size;
	for (size_t got = 1; got && data->input.end < 256;)
		TRY(fill(data, &got));
	if (data->input.end < PIPE_HEADER_SIZE || memcmp(data->input.bytes, "PERFILE2", 8) != 0)
		return not_perf_data(data);
	if (load_uint(data->input.bytes + 8, 8) != PIPE_HEADER_SIZE)
		return open_file(data);
	data->input.start = PIPE_HEADER_SIZE;
	return NULL;
}

void perf_data_close(struct perf_data *data)
{
	order_free(&data->queue);
	record_block_unref(data->block);
	block_pool_deinit(&data->pool);
	ZSTD_freeDStream(data->zstd);
	free(data->input.bytes);
	free(data->unpacked.bytes);
	fclose_indirect(&data->spooled);
	perf_header_deinit(&data->header);
}

static struct error *queue_record(struct perf_data *data, const uint8_t *record)
{
	const struct stream_event *event = perf_header_event(&data->header, record);
	if (!event) {
		data->deliver(data->context, NULL);
		return NULL;
	}
	if (data->queue.count == QUEUE_LIMIT)
		return error_new(
			"%s has over %" PRIu64
			" records that all wait to be sorted; sort it first: perf inject -i FILE -o sorted.data",
			data->name, QUEUE_LIMIT);
	data->round_bytes += sizeof(struct pending) + order_add(&data->queue, &data->pool,
								&data->block, record, event, false);
	data->latest_ns = MAX(data->latest_ns, data->queue.at[data->queue.count - 1].time_ns);
	return NULL;
}

static struct error *read_window(struct perf_data *data, struct window *window);

// The payloads of all compressed records are one stream, and a record may straddle two.
static struct error *unpack(struct perf_data *data, struct cursor payload)
{
	struct window *window = &data->unpacked;
	if (!data->zstd) {
		data->zstd = ZSTD_createDStream();
		window->bytes = xmalloc(WINDOW_SIZE);
	}
	ZSTD_inBuffer in = {payload.at, cursor_left(&payload), 0};
	for (bool filled = true; in.pos < in.size || filled;) {
		make_room(window);
		ZSTD_outBuffer out = {window->bytes, WINDOW_SIZE, window->end};
		size_t before = in.pos;
		if (ZSTD_isError(ZSTD_decompressStream(data->zstd, &out, &in)))
			return damaged(data, "its compressed data cannot be unpacked");
		data->round_packed_bytes += in.pos - before;
		if (data->round_bytes >
		    ROUND_ALLOWANCE + ROUND_RATIO_LIMIT * data->round_packed_bytes)
			return damaged(
				data,
				"a round of its records unpacks to over 256 MiB and over 4096 times its size");
		window->end = out.pos;
		filled = out.pos == out.size;
		TRY(read_window(data, window));
	}
	return NULL;
}

static struct error *take_own_record(struct perf_data *data, struct window *window,
				     const uint8_t *record)
{
	struct perf_event_header head = record_header(record);
	struct cursor body = cursor_over(record + sizeof(head), head.size - sizeof(head));
	bool sound = true;
	switch (head.type) {
	case RECORD_ATTR: {
		uint32_t size = cursor_left(&body) >= 8 ? load_uint(body.at + 4, 4) : 0;
		struct cursor attr = cursor_split(&body, size ? size : PERF_ATTR_SIZE_VER0);
		return in_file(data, perf_header_add_event(&data->header, attr, body));
	}
	case RECORD_TRACING_DATA: // these two are followed by bytes that their size leaves out
	case RECORD_AUXTRACE:
		window->to_skip = cursor_uint(&body, head.type == RECORD_AUXTRACE ? 8 : 4);
		break;
	case RECORD_BUILD_ID:
		sound = perf_header_add_build_ids(&data->header, cursor_over(record, head.size));
		break;
	case RECORD_FINISHED_ROUND: // each CPU has by now caught up with the round before this one
		order_release(&data->queue, data->round_ns, data->deliver, data->context);
		data->round_ns = data->latest_ns;
		data->round_bytes = data->round_packed_bytes = 0;
		break;
	case RECORD_EVENT_UPDATE:
		sound = perf_header_update_event(&data->header, body);
		break;
	case RECORD_FEATURE: {
		uint64_t feature = cursor_u64(&body);
		sound = perf_header_add_feature(&data->header, feature, body);
		break;
	}
	case RECORD_COMPRESSED:
	case RECORD_COMPRESSED2:
		if (head.type == RECORD_COMPRESSED2)
			body = cursor_split(&body, cursor_u64(&body));
		if (!body.failed && window == &data->input)
			return unpack(data, body);
		sound = false;
		break;
	default:
		break;
	}
	return sound ? NULL : damaged(data, "one of the records that describe it is malformed");
}

// Takes all the whole records that are there.
static struct error *read_window(struct perf_data *data, struct window *window)
{
	for (;;) {
		size_t skipped = MIN(window->to_skip, window->end - window->start);
		window->start += skipped;
		window->to_skip -= skipped;
		const uint8_t *record = window->bytes + window->start;
		size_t left = window->end - window->start;
		if (left < sizeof(struct perf_event_header))
			return NULL;
		struct perf_event_header head = record_header(record);
		if (head.size < sizeof(head) || !head.type || head.type >= RECORD_TYPES) {
			autofree char *what =
				format_text("there is no valid record near byte %" PRIu64,
					    data->position - (data->input.end - data->input.start));
			return damaged(data, what);
		}
		if (left < head.size)
			return NULL;
		window->start += head.size;
		TRY(head.type < RECORD_ATTR ? queue_record(data, record)
					    : take_own_record(data, window, record));
	}
}

struct error *perf_data_step(struct perf_data *data, bool *done)
{
	size_t got = 0;
	TRY(fill(data, &got));
	TRY(read_window(data, &data->input));
	*done = !got;
	if (got)
		return NULL;
	if (!data->header.events.count)
		return damaged(data, "it describes no event");
	bool partial = data->input.start < data->input.end ||
		       data->unpacked.start < data->unpacked.end || data->input.to_skip;
	if (partial && !data->unfinished && data->data_end != UINT64_MAX)
		return damaged(data, "its last record is cut short");
	data->unfinished |= partial;
	order_release(&data->queue, UINT64_MAX, data->deliver, data->context);
	return NULL;
}
