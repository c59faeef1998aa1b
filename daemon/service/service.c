// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/service.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "daemon/service/control.h"
#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/text.h"
#include "libop/base/units.h"
#include "libop/privilege/confine.h"

#define PART_NS (600 * NS_PER_S) // a report on some minutes then reads little else
#define ROUND_NS (60 * NS_PER_S)
#define PATIENCE_NS (20 * NS_PER_S) // of a client that waits for names
#define LOG_NAME "oprofiled.log"
#define PID_FILE "lock"
#define DUMP_FILE "complete_dump"

enum { SPARE_DISK = 4 << 20, POLL_MS = 5, CALM_POLL_MS = 50 };

struct collector_options service_options(const struct settings *settings)
{
	const uint64_t *numbers = settings->numbers;
	return (struct collector_options){
		.target.kind = TARGET_SYSTEM,
		.events = settings->events,
		.frequency_hz = numbers[SET_FREQUENCY],
		.memory = numbers[SET_MEMORY],
		.off_cpu = numbers[SET_OFF_CPU],
		.vmlinux = numbers[SET_VMLINUX] ? settings->texts[SET_VMLINUX] : NULL,
		.images = settings->texts[SET_IMAGE_FILTER],
		.command = "the whole system",
		.separate_thread = numbers[SET_SEPARATE_THREAD],
		.separate_cpu = numbers[SET_SEPARATE_CPU],
		.merge = numbers[SET_SEPARATE_KERNEL] ? NULL
			 : numbers[SET_SEPARATE_LIB]  ? "kernel"
						      : "images",
		.paused = true,
	};
}

static struct recorder *recorder_of(const struct service *service)
{
	return collector_recorder(service->collector);
}

static uint64_t real_time_us(void)
{
	return clock_ns(CLOCK_REALTIME) / NS_PER_US;
}

void service_log(struct service *service, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	autofree char *text = format_text_list(format, arguments);
	va_end(arguments);
	autofree char *when = format_moment(real_time_us()),
		      *safe = text_escape(text, ESCAPE_TERMINAL);
	fprintf(service->log ? service->log : stderr, "%s: %s\n", when, safe);
	fflush(service->log);
}

static void log_news(struct service *service, string_vec *news)
{
	vec_each (item, news)
		service_log(service, "%s", *item);
	strings_free(news);
}

struct error *service_confine(const struct settings *settings)
{
	static const char *const beside[] = {PID_FILE, DUMP_FILE, PUBLISHER_DIRECTORY};
	const char *directory = settings->texts[SET_SESSION_DIR];
	cleanup(confinement_deinit) struct confinement confinement = {.lets_go = true};
	confinement_add_session(&confinement, directory);
	for (size_t i = 0; i < ARRAY_SIZE(beside); i++)
		strings_add(&confinement.places, "%s/%s", directory, beside[i]);
	vec_push(&confinement.places, control_socket_path());
	return confine(&confinement);
}

static void write_pid_file(const struct service *service)
{
	autofree char *pid = format_text("%d\n", getpid());
	session_mark(service->session, PID_FILE, pid);
}

struct error *service_open(struct service *service, const struct settings *settings, bool verbose)
{
	*service = (struct service){.settings = settings,
				    .options = service_options(settings),
				    .part_ns = monotonic_ns()};
	TRY(settings_check(settings));
	TRY(collector_create(&service->options, &service->collector));
	TRY(collector_open(service->collector, &service->options));
	TRY(service_confine(settings));
	TRY(session_open(settings->texts[SET_SESSION_DIR], SESSION_DAEMON,
			 (struct ownership){.uid = -1, .private = true}, &service->session));
	// On a full disk it does without, and says why it is paused.
	error_free(session_open_log(service->session, LOG_NAME, O_APPEND, &service->log));
	if (verbose)
		service->options.log = service->log;
	TRY(collector_start(service->collector, &service->options, service->session));
	TRY(collector_open_logs(service->collector));
	service->retention =
		(struct retention){.keep_us = settings->numbers[SET_KEEP],
				   .compact_after_us = settings->numbers[SET_COMPACT_AFTER]};
	service->publisher =
		(struct publisher){.session = service->session,
				   .symbolizer = recorder_symbolizer(recorder_of(service)),
				   .interval_us = settings->numbers[SET_PPROF_EVERY],
				   .most_files = settings->numbers[SET_PPROF_FILES],
				   .next_us = real_time_us()};
	write_pid_file(service);
	service_log(service, "started as process %d", getpid());
	vec_each (note, collector_notes(service->collector))
		service_log(service, "%s", *note);
	return NULL;
}

// Writes everything so far to the session, and queues a last pprof file.
static struct error *end_session(struct service *service)
{
	uint64_t end_us = real_time_us();
	struct error *error = collector_sync(service->collector, true);
	publisher_end_session(&service->publisher, end_us);
	return error;
}

struct error *service_close(struct service *service)
{
	struct error *error = NULL;
	retention_deinit(&service->retention);
	if (service->collector && recorder_of(service)) {
		collector_pause(service->collector);
		error = end_session(service);
		if (!error)
			error = recorder_finish_session(recorder_of(service));
		publisher_finish(&service->publisher);
		string_vec news = recorder_take_news(recorder_of(service));
		log_news(service, &news);
		log_news(service, &service->publisher.news);
		if (error)
			service_log(service, "%s", error->message);
		service_log(service, "stopped");
		if (service->log)
			fprintf(service->log,
				"Nr. samples: %" PRIu64 "\nNr. records lost: %" PRIu64 "\n\n",
				recorder_count(recorder_of(service), COUNT_SAMPLES),
				recorder_count(recorder_of(service), COUNT_LOST));
		session_mark(service->session, PID_FILE, NULL);
	}
	publisher_deinit(&service->publisher);
	collector_destroy(service->collector);
	session_close(service->session);
	fclose_indirect(&service->log);
	free(service->obstacle);
	free(service->notice);
	return error;
}

static void measure(struct service *service)
{
	autostrings string_vec names = {0};
	session_list_parts(service->session, &names);
	uint64_t total = 0, open = recorder_part_bytes(recorder_of(service));
	struct stat status;
	vec_each (name, &names)
		if (fstatat(service->session->directory, *name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			total += status.st_size;
	service->closed_bytes = total - MIN(total, open);
	service->measured_epoch = recorder_status(recorder_of(service)).epoch;
}

static struct error *reopen_log(struct service *service)
{
	autofclose FILE *fresh = NULL;
	TRY(session_open_log(service->session, LOG_NAME, O_APPEND, &fresh));
	if (!service->log) {
		service->log = take(fresh);
		return NULL;
	}
	// The old file keeps its space for as long as any descriptor has it.
	if (file_is_at(fileno(service->log), STDERR_FILENO, "", AT_EMPTY_PATH))
		dup2(fileno(fresh), STDERR_FILENO);
	// The stream stays, since another thread may be logging to it.
	flockfile(service->log);
	dup3(fileno(fresh), fileno(service->log), O_CLOEXEC);
	funlockfile(service->log);
	return NULL;
}

// Brings back the files beside the session, and logs what befell it.
static void tend_files(struct service *service)
{
	const struct session *session = service->session;
	if (session->disturbed_ns && !session->trouble)
		return;
	if (faccessat(session->samples, LOG_NAME, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		error_free(reopen_log(service));
	if (faccessat(session->top, PID_FILE, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		write_pid_file(service);
	autostrings string_vec news = recorder_take_news(recorder_of(service));
	if (!news.count)
		return;
	free(service->notice);
	service->notice = xstrdup(news.at[news.count - 1]);
	service->is_notice_new = true;
	service->measured_epoch = 0;
	log_news(service, &news);
}

static char *find_obstacle(struct service *service)
{
	const struct settings *settings = service->settings;
	if (service->session->trouble)
		return error_to_message(session_flush(service->session));
	if (service->measured_epoch != recorder_status(recorder_of(service)).epoch)
		measure(service);
	uint64_t budget = settings->numbers[SET_DISK_BUDGET];
	// Files may have been deleted since they were measured.
	if (budget && service->closed_bytes + recorder_part_bytes(recorder_of(service)) >= budget)
		measure(service);
	if (budget && service->closed_bytes + recorder_part_bytes(recorder_of(service)) >= budget)
		return format_text(
			"the session has used up its disk budget of %s; --reset or --save makes room, and --keep or --disk-budget does for the next start",
			settings->texts[SET_DISK_BUDGET]);
	struct statvfs disk;
	if (fstatvfs(service->session->directory, &disk) == 0 && disk.f_blocks &&
	    disk.f_bavail * disk.f_frsize < MIN(SPARE_DISK, disk.f_blocks * disk.f_frsize / 16))
		return format_text(
			"the disk that holds %s is full; sampling resumes when there is room",
			settings->texts[SET_SESSION_DIR]);
	return error_to_message(service->wanted ? recorder_reserve(recorder_of(service))
						: session_flush(service->session));
}

// Takes the failure, which may be NULL.
static void reconsider(struct service *service, struct error *failure)
{
	tend_files(service);
	char *obstacle = failure ? xstrdup(failure->message) : find_obstacle(service);
	error_free(failure);
	if (obstacle && !service->obstacle)
		service_log(service, "paused: %s", obstacle);
	if (!obstacle && service->obstacle)
		service_log(service, "there is room again");
	free(service->obstacle);
	service->obstacle = obstacle;

	if (!service->wanted || obstacle)
		collector_pause(service->collector);
	// A failure shows again at the next write.
	error_free(recorder_set_paused(recorder_of(service), service->wanted && obstacle));
	if (service->wanted && !obstacle)
		collector_resume(service->collector);
}

// Retention and compaction go by whole parts, so short settings need short parts.
static uint64_t at_most(const struct service *service, uint64_t interval_ns)
{
	uint64_t limits_us[] = {service->retention.keep_us, service->retention.compact_after_us};
	for (size_t i = 0; i < ARRAY_SIZE(limits_us); i++)
		if (limits_us[i] && limits_us[i] / 4 < interval_ns / NS_PER_US)
			interval_ns = limits_us[i] / 4 * NS_PER_US;
	return interval_ns;
}

static void tend_retention(struct service *service, uint64_t now_ns)
{
	struct retention *retention = &service->retention;
	bool was_running = retention->running;
	if (!retention_is_idle(retention))
		return;
	if (was_running)
		measure(service);
	log_news(service, &retention->news);
	if (service->kept_ns && now_ns - service->kept_ns < at_most(service, ROUND_NS))
		return;
	service->kept_ns = now_ns;
	retention_start(retention, service->session);
}

// Call it after a write, when the session has all that the recorder has taken in.
static void tend_publisher(struct service *service)
{
	const struct recorder *recorder = recorder_of(service);
	if (recorder_unwritten_entries(recorder))
		return;
	publisher_advance(&service->publisher, collector_is_sampling(service->collector)
						       ? recorder_status(recorder).time_us
						       : real_time_us());
}

// The other threads announce nothing, so they are looked at often while something waits for them.
int service_timeout_ms(const struct service *service, bool is_awaited)
{
	int timeout_ms = collector_timeout_ms(service->collector);
	if (service->publisher.finished < service->publisher.queued)
		timeout_ms = MIN(timeout_ms, CALM_POLL_MS);
	return is_awaited ? MIN(timeout_ms, POLL_MS) : timeout_ms;
}

static void follow_threads(struct service *service)
{
	if (publisher_step(&service->publisher))
		log_news(service, &service->publisher.news);
	if (!service->is_dumping ||
	    symbolizer_finished(recorder_symbolizer(recorder_of(service))) < service->dump_names)
		return;
	service->is_dumping = false;
	autofree char *failure = error_to_message(session_flush(service->session));
	session_mark(service->session, DUMP_FILE, failure ? NULL : "1\n");
}

void service_step(struct service *service)
{
	follow_threads(service);
	uint64_t due_ns = collector_next_write_ns(service->collector);
	struct error *failure = collector_step(service->collector);
	uint64_t now_ns = monotonic_ns();
	if (!failure && collector_next_write_ns(service->collector) == due_ns)
		return;
	if (!failure && !recorder_status(recorder_of(service)).is_paused &&
	    !service->session->disturbed_ns &&
	    now_ns - service->part_ns >= at_most(service, PART_NS)) {
		service->part_ns = now_ns;
		failure = recorder_end_part(recorder_of(service));
	}
	tend_retention(service, now_ns);
	if (!failure)
		tend_publisher(service);
	reconsider(service, failure);
}

void service_review(struct service *service)
{
	reconsider(service, session_is_disturbed(service->session)
				    ? recorder_flush_now(recorder_of(service))
				    : NULL);
}

struct error *service_start(struct service *service)
{
	service->wanted = true;
	service_review(service);
	return service->obstacle ? error_new("the daemon is paused: %s", service->obstacle) : NULL;
}

struct error *service_stop(struct service *service)
{
	service->wanted = false;
	service_review(service);
	return service_dump(service);
}

struct error *service_dump(struct service *service)
{
	TRY(collector_sync(service->collector, false));
	reconsider(service, NULL);
	service->is_dumping = true;
	service->dump_names = symbolizer_submitted(recorder_symbolizer(recorder_of(service)));
	return NULL;
}

struct error *service_reopen(struct service *service)
{
	TRY(collector_sync(service->collector, true));
	reconsider(service, NULL);
	return reopen_log(service);
}

struct error *service_renew(struct service *service, const char *name)
{
	service_review(service);
	TRY(session_check_name(service->session, name));
	struct error *error = end_session(service);
	if (error && name)
		return error;
	error_free(error); // erasing is how a full disk gets room
	TRY(session_renew(service->session, name));
	service->measured_epoch = 0;
	reconsider(service, NULL);
	if (!service->is_notice_new)
		free(take(service->notice));
	return NULL;
}

struct milestone service_milestone(const struct service *service)
{
	return (struct milestone){
		.names = symbolizer_submitted(recorder_symbolizer(recorder_of(service))),
		.files = service->publisher.queued,
		.deadline_ns = monotonic_ns() + PATIENCE_NS};
}

static bool is_done(const struct service *service, struct milestone milestone)
{
	return symbolizer_finished(recorder_symbolizer(recorder_of(service))) >= milestone.names &&
	       service->publisher.finished >= milestone.files;
}

bool service_has_reached(const struct service *service, struct milestone milestone)
{
	return is_done(service, milestone) || monotonic_ns() > milestone.deadline_ns;
}

struct error *service_outcome(struct service *service, struct milestone milestone, char **ret)
{
	follow_threads(service);
	struct error *error = session_flush(service->session);
	if (error)
		return error_append(error, ". The daemon keeps the rest in memory meanwhile");
	autostrings string_vec remarks = {0};
	if (service->is_notice_new)
		strings_add(&remarks, "%s", service->notice);
	service->is_notice_new = false;
	if (service->wanted && service->obstacle)
		strings_add(&remarks, "The daemon is paused: %s.", service->obstacle);
	if (!is_done(service, milestone))
		strings_add(
			&remarks,
			"Every sample is stored, but debug information is still being read; the names will follow.");
	*ret = strings_join(&remarks, " ");
	return NULL;
}
