// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/publisher.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "libop/base/file.h"
#include "libop/base/privilege.h"
#include "libop/base/queue.h"
#include "libop/export/pprof.h"

#define PREFIX "oplens-"
#define SUFFIX ".pb.gz"
#define UNFINISHED ".unfinished"

enum {
	US_PER_S = 1000000,
	SPARE_DISK = 256 << 20, // or an eighth of it: that much is left to the recording
	LEAST_STACK = 8 << 20,
	CLOCK_SLACK_US = 60 * US_PER_S,
};

static void wait_for_thread(struct publisher *publisher)
{
	if (publisher->running)
		pthread_join(publisher->thread, NULL);
	publisher->running = false;
}

void publisher_deinit(struct publisher *publisher)
{
	wait_for_thread(publisher);
	free(publisher->failure);
	strings_free(&publisher->news);
}

bool publisher_is_idle(struct publisher *publisher)
{
	if (publisher->running && pthread_tryjoin_np(publisher->thread, NULL) == 0)
		publisher->running = false;
	return !publisher->running;
}

// Leaves the bytes empty if there were no samples.
static struct error *encode(const struct publisher *publisher, byte_vec *bytes)
{
	cleanup(reader_deinit) struct reader reader;
	cleanup(selection_deinit) struct selection selection;
	reader_init(&reader, publisher->read);
	selection_init(&selection);
	TRY(reader_add_session(&reader, publisher->session->path));
	profile_index(&reader.profile);
	cleanup(labels_deinit) struct labels labels = {.profile = &reader.profile,
						       .style = DEMANGLE_NORMAL};
	cleanup(query_deinit) struct query query;
	TRY(query_run(&query, &reader, &labels, &selection, export_pprof.query));
	autostrings string_vec notes = {0};
	view_notes(&query, &notes);
	if (query.any)
		pprof_encode(&query, publisher->covered, &notes, bytes);
	return NULL;
}

static char *file_name(uint64_t time_us)
{
	char when[32] = "";
	struct tm parts;
	if (gmtime_r(&(time_t){(time_t)(time_us / US_PER_S)}, &parts))
		strftime(when, sizeof(when), "%Y%m%dT%H%M%S", &parts);
	return format_text(PREFIX "%s.%06uZ" SUFFIX, when, (unsigned)(time_us % US_PER_S));
}

// Deletes the oldest files, and only its own, until there is room for one more.
static void prune(int directory, uint64_t most)
{
	autostrings string_vec names = {0};
	file_list(&names, "/proc/self/fd/%d", directory);
	uint64_t count = 1;
	for (size_t i = names.count; i--;)
		if (starts_with(names.at[i], PREFIX) && ends_with(names.at[i], "Z" SUFFIX) &&
		    ++count > most)
			unlinkat(directory, names.at[i], 0);
}

static bool has_room(int directory, size_t size)
{
	struct statvfs disk;
	return fstatvfs(directory, &disk) < 0 || !disk.f_blocks ||
	       disk.f_bavail * disk.f_frsize >=
		       size + MIN(SPARE_DISK, disk.f_blocks * disk.f_frsize / 8);
}

static struct error *store(const struct publisher *publisher, const byte_vec *bytes)
{
	int top = publisher->session->top;
	if (mkdirat(top, PUBLISHER_DIRECTORY, 0755) < 0 && errno != EEXIST)
		return error_os(errno, "create the directory");
	autoclose int directory =
		openat(top, PUBLISHER_DIRECTORY, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory < 0)
		return error_os(errno, "open the directory, which may not be a link");
	unlinkat(directory, UNFINISHED, 0);
	if (!has_room(directory, bytes->count))
		return error_new("its disk is nearly full");
	autofree char *name = file_name(publisher->covered.first_us);
	autoclose int fd =
		openat(directory, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd >= 0 && file_write_at(fd, bytes->at, bytes->count, 0) && fsync(fd) == 0) {
		prune(directory, publisher->most_files);
		if (renameat(directory, UNFINISHED, directory, name) == 0)
			return NULL;
	}
	struct error *error = error_os(errno, "write a file");
	unlinkat(directory, UNFINISHED, 0);
	return error;
}

// Takes the error, which may be NULL.
static void report(struct publisher *publisher, struct error *error)
{
	char *failure = error_to_message(error);
	if (failure && !(publisher->failure && equal(failure, publisher->failure)))
		strings_add(
			&publisher->news,
			"no files are going to the session directory's " PUBLISHER_DIRECTORY
			"/: %s; the session has the samples, for 'opreport --format=pprof --from=TIME'",
			failure);
	if (!failure && publisher->failure)
		strings_add(&publisher->news, "pprof files are being written again");
	free(publisher->failure);
	publisher->failure = failure;
}

static void *run(void *context)
{
	struct publisher *publisher = context;
	privilege_keep(PRIVILEGE(CAP_DAC_READ_SEARCH) | PRIVILEGE(CAP_DAC_OVERRIDE));
	autofree char *unnamed = error_to_message(namer_wait(publisher->namer, 0));
	if (unnamed)
		strings_add(&publisher->news, "some names are missing: %s", unnamed);
	autovec byte_vec bytes = {0};
	struct error *error = encode(publisher, &bytes);
	if (error || bytes.count)
		report(publisher, error ? error : store(publisher, &bytes));
	return NULL;
}

// Any user's symbols are demangled, and the longest need more stack than a thread may be given.
static void widen_stacks(void)
{
	pthread_attr_t usual;
	size_t size;
	if (pthread_getattr_default_np(&usual))
		return;
	if (!pthread_attr_getstacksize(&usual, &size) &&
	    !pthread_attr_setstacksize(&usual, MAX(size, LEAST_STACK)))
		pthread_setattr_default_np(&usual);
	pthread_attr_destroy(&usual);
}

static void start(struct publisher *publisher, uint64_t end_us, uint64_t last_read_us)
{
	publisher->covered = (struct time_range){publisher->next_us, end_us - 1};
	publisher->read = (struct time_range){publisher->next_us, last_read_us};
	publisher->next_us = end_us;
	widen_stacks();
	struct error *error = thread_start(&publisher->thread, "oplens-pprof", run, publisher);
	publisher->running = !error;
	if (error)
		report(publisher, error);
}

void publisher_advance(struct publisher *publisher, uint64_t written_us)
{
	if (!publisher->interval_us || !publisher_is_idle(publisher))
		return;
	if (written_us + CLOCK_SLACK_US < publisher->next_us) // the clock was put back
		publisher->next_us = written_us;
	// After a delay, one file covers several intervals.
	uint64_t end_us = written_us - written_us % publisher->interval_us;
	if (end_us > publisher->next_us)
		start(publisher, end_us, end_us - 1);
}

void publisher_finish(struct publisher *publisher, uint64_t end_us)
{
	wait_for_thread(publisher);
	if (publisher->interval_us && end_us > publisher->next_us)
		start(publisher, end_us, UINT64_MAX);
	wait_for_thread(publisher);
}
