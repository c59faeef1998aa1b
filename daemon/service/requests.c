// SPDX-License-Identifier: GPL-2.0-or-later
#include "daemon/service/requests.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "libop/base/clock.h"

// Any user may ask for a dump, but not fill the disk with small chunks that way.
#define GUEST_DUMP_NS NS_PER_S

struct server {
	struct service *service;
	struct control *control;
	uint64_t guest_dump_ns;
	bool ending;
};

int requests_take_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&set, numbers[i]);
	sigprocmask(SIG_SETMASK, &set, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void read_signals(struct server *server, int signals)
{
	struct service *service = server->service;
	for (struct signalfd_siginfo info; read(signals, &info, sizeof(info)) == sizeof(info);) {
		struct error *error = NULL;
		if (info.ssi_signo == SIGUSR1)
			error = service_start(service);
		else if (info.ssi_signo == SIGUSR2)
			error = service_stop(service);
		else if (info.ssi_signo == SIGHUP)
			error = service_reopen(service);
		else
			server->ending = true;
		if (error)
			service_log(service, "%s", error->message);
		error_free(error);
	}
}

// One field on each line: process id, state, session directory, first event, obstacle, notice.
static char *describe(struct service *service)
{
	service_review(service);
	const struct event *event = collector_events(service->collector)->at;
	autofree char *count = event->count ? format_text("%" PRIu64, event->count) : xstrdup("");
	return format_text("%d\n%s\n%s\n%s:%s:%" PRIu64 ":%d:%d\n%s\n%s", getpid(),
			   collector_is_sampling(service->collector) ? "running" : "paused",
			   service->settings->texts[SET_SESSION_DIR], event->name, count,
			   event->unit_mask, event->kernel, event->user,
			   service->obstacle ? service->obstacle : "",
			   service->notice ? service->notice : "");
}

static struct error *obey(struct server *server, const char *request, char **reply)
{
	struct service *service = server->service;
	if (equal(request, "status"))
		*reply = describe(service);
	else if (equal(request, "start"))
		return service_start(service);
	else if (equal(request, "stop"))
		return service_stop(service);
	else if (equal(request, "dump"))
		return service_dump(service);
	else if (equal(request, "reset"))
		return service_renew(service, NULL);
	else if (starts_with(request, "save "))
		return service_renew(service, request + strlen("save "));
	else
		return error_new(
			"the daemon does not know that request; it may be of another version");
	return NULL;
}

// Obeys a request, unless it is to wait its turn. Returns whether the client has had its reply.
static bool take_request(struct server *server, struct control_client *client, bool *guests_served)
{
	const char *request = client->request;
	bool is_guest_dump = !client->privileged && equal(request, "dump");
	if (client->privileged && equal(request, "shutdown")) {
		server->ending = true;
		return false;
	}
	if (is_guest_dump && !*guests_served &&
	    monotonic_ns() - server->guest_dump_ns < GUEST_DUMP_NS)
		return false;
	autofree char *reply = NULL;
	struct error *error = NULL;
	if (!client->privileged && !is_guest_dump)
		error = error_new("only root may ask that of the daemon");
	else if (!is_guest_dump || !*guests_served)
		error = obey(server, request, &reply);
	if (is_guest_dump) {
		*guests_served = !error;
		server->guest_dump_ns = monotonic_ns();
	}
	if (error || reply || equal(request, "start")) {
		control_reply(server->control, client, error, reply ? reply : "");
		return true;
	}
	client->is_waiting = true;
	client->milestone = service_milestone(server->service);
	return false;
}

static void take_requests(struct server *server)
{
	struct control *control = server->control;
	bool guests_served = false; // one dump does for all of them
	for (size_t i = 0; i < control->count;) {
		struct control_client *client = &control->clients[i];
		if (!client->request || client->is_waiting ||
		    !take_request(server, client, &guests_served))
			i++;
	}
}

// Returns whether any client is left waiting.
static bool answer_waiting(struct server *server)
{
	struct control *control = server->control;
	bool is_any_left = false;
	for (size_t i = control->count; i--;) {
		struct control_client *client = &control->clients[i];
		if (!client->is_waiting)
			continue;
		if (!service_has_reached(server->service, client->milestone)) {
			is_any_left = true;
			continue;
		}
		autofree char *remarks = NULL;
		struct error *error = service_outcome(server->service, client->milestone, &remarks);
		control_reply(control, client, error, remarks ? remarks : "");
	}
	return is_any_left;
}

void requests_serve(struct service *service, struct control *control, int signals)
{
	struct server server = {.service = service, .control = control};
	for (bool is_awaited = false; !server.ending || is_awaited;) {
		struct pollfd waits[CONTROL_CLIENTS + 3] = {
			{.fd = signals, .events = POLLIN},
			{.fd = collector_fd(service->collector), .events = POLLIN}};
		size_t count = 2 + (server.ending ? 0 : control_waits(control, waits + 2));
		poll(waits, count, service_timeout_ms(service, is_awaited));
		service_step(service);
		if (waits[0].revents)
			read_signals(&server, signals);
		server.ending |= session_has_lost_broker();
		if (!server.ending && (waits[2].revents || control->count)) {
			control_receive(control);
			take_requests(&server);
		}
		is_awaited = answer_waiting(&server);
	}
}
