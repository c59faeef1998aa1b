// SPDX-License-Identifier: GPL-2.0-or-later
#include "utils/exact.h"

#include <inttypes.h>

#include "daemon/tracing.h"
#include "libop/event/access.h"
#include "libop/event/machine.h"
#include "utils/supervise.h"
#include "utils/terminal.h"

static struct error *take_in(void *tracing)
{
	return tracing_accept(tracing);
}

static char *progress(void *context)
{
	const struct tracing *tracing = context;
	return format_text("%" PRIu64 " million instructions",
			   tracing->trace->instructions / 1000000);
}

static struct error *watch(struct tracing *tracing, void *signals)
{
	supervise_tell_start();
	TRY(workload_release(&tracing->workload));
	return supervise(&(struct supervised){.fd = tracing->listener,
					      .step = take_in,
					      .progress = progress,
					      .context = tracing},
			 &tracing->workload, *(int *)signals);
}

int exact_record(const struct exact_run *run)
{
	struct oplens_trace *trace;
	if (cli_report(
		    tracing_open(run->command, analysis_wants(run->analyses), run->user, &trace)))
		return EXIT_SET_UP;
	struct tracing *tracing = (struct tracing *)trace->driver;
	autoclose int signals = supervise_take_signals();
	access_raise_limits();
	tracing->watch = watch;
	tracing->argument = &signals;
	cleanup(machine_deinit) struct machine machine;
	machine_init_here(&machine);
	machine_add_facts(&machine, &trace->sink.profile);
	if (run->separate_thread)
		trace_fact(trace, FACT_SEPARATE, "thread");
	struct error *error = trace_open_session(trace, run->directory,
						 run->append ? SESSION_APPEND : SESSION_NEW,
						 ownership_of_invoker());
	if (!error)
		error = analysis_run(trace, run->analyses);
	say_notes(trace);
	int status = trace->is_saved_in_part ? EXIT_RECORDER : trace->exit_status;
	if (cli_report(error))
		status = tracing->connections ? EXIT_RECORDER : EXIT_SET_UP;
	else
		supervise_tell_outcome(&tracing->workload, run->directory);
	oplens_close(trace);
	return status;
}
