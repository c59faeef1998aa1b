// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/exact.h"

#include <inttypes.h>

#include "daemon/tracer/host/tracing.h"
#include "libop/base/clock.h"
#include "libop/event/access.h"
#include "libop/event/machine.h"
#include "libop/privilege/confine.h"
#include "utils/supervise.h"
#include "utils/terminal.h"

// The session replaces the last one only once the tracer has started.
static struct error *take_in(void *context)
{
	struct tracing *tracing = context;
	TRY(tracing_accept(tracing));
	if (!tracing->connections || monotonic_ns() < tracing->tend_ns)
		return NULL;
	tracing->tend_ns = monotonic_ns() + NS_PER_S;
	return trace_tend(tracing->trace);
}

static char *progress(void *context)
{
	const struct tracing *tracing = context;
	return format_text("%" PRIu64 " million instructions",
			   tracing->trace->instructions / 1000000);
}

static struct error *watch(struct tracing *tracing, void *supervisor)
{
	supervise_tell_start();
	TRY(supervisor_release(supervisor));
	return supervisor_run(supervisor, &(struct supervised){.fd = tracing->listener,
							       .step = take_in,
							       .progress = progress,
							       .context = tracing});
}

static struct error *enter_confinement(const struct exact_run *run, const struct tracing *tracing)
{
	cleanup(confinement_deinit) struct confinement confinement = {.invoker = confine_invoker(),
								      .lets_go = true};
	confinement_add_session(&confinement, run->directory);
	strings_add(&confinement.places, "%s", tracing->directory);
	if (run->analyses->save_directory)
		strings_add(&confinement.places, "%s", run->analyses->save_directory);
	return confine(&confinement);
}

int exact_record(const struct exact_run *run)
{
	struct tracing *tracing;
	struct workload workload = {.name = *run->command, .is_witnessed = true};
	if (cli_report(tracing_create(&workload, run->command, analysis_wants(run->analyses),
				      run->user, &tracing)))
		return EXIT_SET_UP;
	struct supervisor *supervisor = supervisor_create(&workload);
	access_raise_limits();
	if (cli_report(enter_confinement(run, tracing))) {
		tracing_destroy(tracing);
		return supervisor_finish(supervisor, EXIT_SET_UP);
	}
	struct oplens_trace *trace;
	if (cli_report(tracing_open(tracing, &trace)))
		return supervisor_finish(supervisor, EXIT_SET_UP);
	trace->has_checkpoints = true;
	tracing->watch = watch;
	tracing->argument = supervisor;
	cleanup(machine_deinit) struct machine machine;
	machine_init_here(&machine);
	machine_add_facts(&machine, &trace->sink.profile);
	if (run->separate_thread)
		trace_fact(trace, FACT_SEPARATE, "thread");
	struct ownership ownership = ownership_of_invoker();
	ownership.private = run->user && run->user->pw_uid != confine_invoker();
	struct error *error = trace_open_session(
		trace, run->directory, run->append ? SESSION_APPEND : SESSION_NEW, ownership);
	if (!error)
		error = analysis_run(trace, run->analyses);
	say_notes(trace);
	int failure = trace->is_saved_in_part ? EXIT_RECORDER : 0;
	if (supervisor_report(supervisor, error))
		failure = tracing->connections ? EXIT_RECORDER : EXIT_SET_UP;
	else
		supervise_tell_outcome(&workload, run->directory);
	oplens_close(trace);
	return supervisor_finish(supervisor, failure);
}
