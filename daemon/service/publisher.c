// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/publisher.h"

#include <errno.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/queue.h"
#include "libop/export/pprof.h"

#define PREFIX "oplens-"
#define SUFFIX ".pb.gz"
#define UNFINISHED ".unfinished"

enum {
	US_PER_S = 1000000,
	LEAST_STACK = 8 << 20,
	CLOCK_SLACK_US = 60 * US_PER_S,
};

static void publication_deinit(struct publication *publication)
{
	close_indirect(&publication->top);
	vec_each (fd, &publication->parts)
		close(*fd);
	vec_free(&publication->parts);
}

static void end_current(struct publisher *publisher)
{
	publication_deinit(&publisher->current);
	publisher->running = false;
	publisher->finished++;
}

static void wait_for_thread(struct publisher *publisher)
{
	if (!publisher->running)
		return;
	pthread_join(publisher->thread, NULL);
	end_current(publisher);
}

void publisher_deinit(struct publisher *publisher)
{
	wait_for_thread(publisher);
	vec_each (publication, &publisher->queue)
		publication_deinit(publication);
	vec_free(&publisher->queue);
	free(publisher->failure);
	strings_free(&publisher->news);
}

// Leaves the bytes empty if there were no samples.
static struct error *encode(const struct publisher *publisher, byte_vec *bytes)
{
	cleanup(reader_deinit) struct reader reader;
	cleanup(selection_deinit) struct selection selection;
	reader_init(&reader, publisher->current.read);
	selection_init(&selection);
	vec_each (fd, &publisher->current.parts) {
		autofree char *path = format_text("/proc/self/fd/%d", *fd);
		TRY(reader_add_part(&reader, path));
	}
	profile_index(&reader.profile);
	cleanup(labels_deinit) struct labels labels = {.profile = &reader.profile,
						       .style = DEMANGLE_NORMAL};
	cleanup(query_deinit) struct query query;
	TRY(query_run(&query, &reader, &labels, &selection, export_pprof.query));
	autostrings string_vec notes = {0};
	view_notes(&query, &notes);
	if (query.any)
		pprof_encode(&query, publisher->current.covered, &notes, bytes);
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

static struct error *store(const struct publisher *publisher, const byte_vec *bytes)
{
	int top = publisher->current.top;
	if (mkdirat(top, PUBLISHER_DIRECTORY, 0755) < 0 && errno != EEXIST)
		return error_os(errno, "create the directory");
	autoclose int directory =
		openat(top, PUBLISHER_DIRECTORY, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory < 0)
		return error_os(errno, "open the directory, which may not be a link");
	unlinkat(directory, UNFINISHED, 0);
	if (!disk_can_spare(directory, bytes->count))
		return error_new("its disk is nearly full");
	autofree char *name = file_name(publisher->current.covered.first_us);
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

static void start_next(struct publisher *publisher)
{
	struct publication *first = publisher->queue.at;
	publisher->current = *first;
	memmove(first, first + 1, --publisher->queue.count * sizeof(*first));
	widen_stacks();
	struct error *error = thread_start(&publisher->thread, "oplens-pprof", run, publisher);
	publisher->running = !error;
	if (!error)
		return;
	report(publisher, error);
	end_current(publisher);
}

bool publisher_step(struct publisher *publisher)
{
	if (publisher->running) {
		if (pthread_tryjoin_np(publisher->thread, NULL) == 0)
			end_current(publisher);
	} else if (publisher->queue.count &&
		   symbolizer_finished(publisher->symbolizer) >= publisher->queue.at->names) {
		start_next(publisher);
	}
	return !publisher->running;
}

// Names of parts sort by time. One that was last written well before the interval has none of it.
static void open_parts(const struct session *session, struct publication *publication)
{
	autostrings string_vec names = {0};
	session_list_parts(session, &names);
	for (size_t i = names.count; i--;) {
		autoclose int fd = file_open_regular(session->directory, names.at[i]);
		struct stat status;
		if (fd < 0 || fstat(fd, &status) < 0)
			continue;
		if (timespec_ns(status.st_mtim) / NS_PER_US + CLOCK_SLACK_US >=
		    publication->read.first_us)
			vec_push(&publication->parts, take_fd(&fd));
		else if (!starts_with(names.at[i], RANK_PREFIX) &&
			 !session_is_writing(session, names.at[i]))
			return;
	}
}

static void enqueue(struct publisher *publisher, uint64_t end_us, uint64_t last_read_us)
{
	struct publication publication = {
		.covered = {publisher->next_us, end_us - 1},
		.read = {publisher->next_us, last_read_us},
		.names = symbolizer_submitted(publisher->symbolizer),
		.top = fcntl(publisher->session->top, F_DUPFD_CLOEXEC, 0),
	};
	open_parts(publisher->session, &publication);
	vec_push(&publisher->queue, publication);
	publisher->queued++;
	publisher->next_us = end_us;
}

void publisher_advance(struct publisher *publisher, uint64_t written_us)
{
	if (!publisher->interval_us || publisher->finished < publisher->queued)
		return;
	if (written_us + CLOCK_SLACK_US < publisher->next_us) // the clock was put back
		publisher->next_us = written_us;
	// After a delay, one file covers several intervals.
	uint64_t end_us = written_us - written_us % publisher->interval_us;
	if (end_us > publisher->next_us)
		enqueue(publisher, end_us, end_us - 1);
}

void publisher_end_session(struct publisher *publisher, uint64_t end_us)
{
	if (publisher->interval_us && end_us > publisher->next_us)
		enqueue(publisher, end_us, UINT64_MAX);
}

void publisher_finish(struct publisher *publisher)
{
	for (wait_for_thread(publisher); publisher->queue.count; wait_for_thread(publisher))
		start_next(publisher);
}
