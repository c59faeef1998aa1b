// SPDX-License-Identifier: GPL-2.0-or-later
/* Finds the files of a trace, unpacks them, and reads them in parallel. */
#include <archive.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libop/base/file.h"
#include "libop/base/queue.h"
#include "libop/base/text.h"
#include "libop/trace/drmemtrace.h"

enum { RECORDS_AT_ONCE = 1 << 12, READ_SIZE = 1 << 16 };

struct files {
	struct trace_driver driver;
	struct oplens_trace *trace;
	string_vec paths;
	atomic_size_t next;
};

struct file_source {
	struct stream_source source;
	const char *path;
	struct archive *archive;
	bool is_in_member, has_ended;
	struct dr_decoder *decoder;
	struct dr_record records[RECORDS_AT_ONCE];
};

static struct error *archive_failure(struct archive *archive, const char *path)
{
	const char *cause = archive_error_string(archive);
	return error_new("%s cannot be unpacked: %s", path, cause ? cause : "it is damaged");
}

static struct error *open_archive(const char *path, struct archive **ret)
{
	struct archive *archive = *ret = archive_read_new();
	archive_read_support_filter_gzip(archive);
	archive_read_support_filter_lz4(archive);
	archive_read_support_format_zip(archive);
	archive_read_support_format_raw(archive);
	return archive_read_open_filename(archive, path, READ_SIZE) < ARCHIVE_WARN
		       ? archive_failure(archive, path)
		       : NULL;
}

// Reads through the members of an archive as if they were one file.
static struct error *read_bytes(struct file_source *file, size_t wanted, size_t *size)
{
	for (*size = 0; *size < wanted && !file->has_ended;) {
		struct archive_entry *member;
		la_ssize_t result =
			file->is_in_member
				? archive_read_data(file->archive, (char *)file->records + *size,
						    wanted - *size)
				: archive_read_next_header(file->archive, &member);
		if (result < (file->is_in_member ? 0 : ARCHIVE_WARN))
			return archive_failure(file->archive, file->path);
		*size += file->is_in_member ? result : 0;
		file->has_ended = !file->is_in_member && result == ARCHIVE_EOF;
		file->is_in_member = !file->is_in_member || result;
	}
	return NULL;
}

static bool begins_as_trace(const char *path)
{
	autofree struct file_source *file = xcalloc(1, sizeof(*file));
	size_t size = 0;
	file->path = path;
	struct error *error = open_archive(path, &file->archive);
	error_free(error ? error : read_bytes(file, sizeof(*file->records), &size));
	archive_read_free(file->archive);
	return size == sizeof(*file->records) && file->records->type == DR_HEADER &&
	       !file->records->size;
}

bool is_drmemtrace(const char *path)
{
	struct stat status;
	autofree char *data = concat(path, "/data", NULL); // as in perf's directories
	return stat(path, &status) == 0 &&
	       (S_ISDIR(status.st_mode)
			? access(data, F_OK) < 0
			: S_ISREG(status.st_mode) &&
				  (begins_as_trace(path) || strstr(lbasename(path), ".trace")));
}

// A row is: id, containing id, start, end, entry, offset, and in the end a path.
static bool map_modules(struct oplens_stream *stream, const char *path)
{
	autofclose FILE *file = fdopen(file_open_regular(-1, path), "r");
	autofree char *line = NULL;
	for (size_t room = 0; file && getline(&line, &room, file) > 0;) {
		autostrings string_vec fields = {0};
		strings_split(&fields, line, ",");
		char *name = strchr(line, '/');
		if (!name || fields.count < 7)
			continue;
		uint64_t start = strtoull(fields.at[2], NULL, 16),
			 end = strtoull(fields.at[3], NULL, 16);
		if (end > start)
			code_map_add(&stream->code,
				     &(struct code_mapping){start, end - start,
							    strtoull(fields.at[5], NULL, 16), 0, 0,
							    text_trim(name)},
				     NULL);
	}
	return file;
}

// Names are like drmemtrace.PROGRAM.THREAD.NUMBER.trace.zip.
static void describe_process(struct file_source *file, struct oplens_stream *stream)
{
	const char *name = file->source.name, *end = strstr(name, ".trace");
	autofree char *stem = xstrndup(name, end ? (size_t)(end - name) : strlen(name)),
		      *directory = xstrndup(file->path, name - file->path);
	autostrings string_vec parts = {0}, places = {0};
	strings_split(&parts, stem, ".");
	bool is_usual = parts.count >= 4 && equal(parts.at[0], "drmemtrace");
	snprintf(stream->process.process_name, TASK_NAME_SIZE, "%.*s",
		 is_usual ? (int)(strlen(stem) - strlen("drmemtrace...") -
				  strlen(parts.at[parts.count - 2]) -
				  strlen(parts.at[parts.count - 1]))
			  : INT_MAX,
		 is_usual ? stem + strlen("drmemtrace.") : "trace");
	if (is_usual)
		strings_add(&places, "%s../aux/modules.%s.log", directory,
			    parts.at[parts.count - 1]);
	static const char *const usual[] = {"", "../aux/", "../raw/"};
	for (size_t i = 0; i < ARRAY_SIZE(usual); i++)
		strings_add(&places, "%s%smodules.log", directory, usual[i]);
	vec_each (place, &places)
		if (map_modules(stream, *place))
			break;
}

static struct error *fill(struct stream_source *source, struct oplens_stream *stream,
			  struct cursor *ret)
{
	struct file_source *file = (struct file_source *)source;
	bool is_first = !file->archive;
	if (is_first) {
		TRY(open_archive(file->path, &file->archive));
		describe_process(file, stream);
	}
	*ret = (struct cursor){0};
	for (size_t size = 1; size && !cursor_left(ret); is_first = false) {
		TRY(read_bytes(file, sizeof(file->records), &size));
		if (is_first && (size < sizeof(*file->records) || file->records->type != DR_HEADER))
			return error_new(
				"%s is no drmemtrace trace: it does not begin with a header",
				file->path);
		if (size % sizeof(*file->records))
			return error_new("%s is cut short within a record. Copy or record it again",
					 file->path);
		TRY(dr_decode(file->decoder, stream, file->records, size / sizeof(*file->records),
			      ret));
	}
	return NULL;
}

static void close_file(struct stream_source *source)
{
	struct file_source *file = (struct file_source *)source;
	archive_read_free(file->archive);
	dr_decoder_destroy(file->decoder);
	free(file);
}

static void *work(void *context)
{
	struct files *files = context;
	for (size_t index; (index = files->next++) < files->paths.count;) {
		struct file_source *file = xcalloc(1, sizeof(*file));
		file->path = files->paths.at[index];
		file->decoder = dr_decoder_create(file->path);
		file->source = (struct stream_source){.number = index + 1,
						      .name = lbasename(file->path),
						      .fill = fill,
						      .destroy = close_file};
		trace_read_stream(files->trace, &file->source);
	}
	return NULL;
}

static struct error *read_files(struct oplens_trace *trace)
{
	struct files *files = (struct files *)trace->driver;
	files->trace = trace;
	trace->modules.has_code = true;
	trace->shards = files->paths.count;
	run_in_parallel(files->paths.count, "oplens-stream", work, files);
	return NULL;
}

static void destroy_files(struct trace_driver *driver)
{
	strings_free(&((struct files *)driver)->paths);
	free(driver);
}

static struct error *list_directory(const char *directory, string_vec *paths)
{
	static const char *const others[] = {"serial_schedule.bin", "cpu_schedule.bin",
					     "modules.log",	    "funclist.log",
					     "encodings.bin",	    "v2p.textproto"};
	autostrings string_vec names = {0};
	if (!file_list(&names, "%s", directory))
		return error_os(errno, "read %s", directory);
	if (strings_contain(&names, "trace")) {
		autofree char *inner = concat(directory, "/trace", NULL);
		return list_directory(inner, paths);
	}
	vec_each (name, &names) {
		bool is_input = true;
		for (size_t i = 0; i < ARRAY_SIZE(others); i++)
			is_input &= !starts_with(*name, others[i]);
		if (equal(*name, "raw") || strstr(*name, ".raw"))
			return error_new(
				"%s holds a raw trace; convert it first, with DynamoRIO's 'drrun -t drmemtrace -indir DIR'",
				directory);
		if (is_input)
			strings_add(paths, "%s/%s", directory, *name);
	}
	return paths->count ? NULL : error_new("%s holds no trace files", directory);
}

static struct error *list_files(const char *path, string_vec *paths)
{
	struct stat status;
	if (stat(path, &status) < 0)
		return error_os(errno, "open %s", path);
	if (S_ISDIR(status.st_mode))
		TRY(list_directory(path, paths));
	else
		strings_add(paths, "%s", path);
	vec_each (file, paths) {
		if (ends_with(*file, ".sz"))
			return error_new(
				"%s is packed with Snappy; unpack it, or convert it with -compress zip",
				*file);
		if (stat(*file, &status) < 0 || !S_ISREG(status.st_mode))
			return error_new("%s is no trace file; name the directory of one trace",
					 *file);
	}
	return NULL;
}

struct error *trace_open(const char *path, struct oplens_trace **ret)
{
	struct files *files = xcalloc(1, sizeof(*files));
	files->driver = (struct trace_driver){read_files, destroy_files};
	struct error *error = list_files(path, &files->paths);
	if (error)
		destroy_files(&files->driver);
	return error ? error : trace_create(&files->driver, OPLENS_ADDRESSES, ret);
}

char *oplens_open(const char *path, struct oplens_trace **ret)
{
	return error_to_message(trace_open(path, ret));
}
