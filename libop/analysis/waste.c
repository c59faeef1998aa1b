// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/analysis/waste.h"

#include <inttypes.h>

#include "libop/base/text.h"

static const struct {
	const char *name, *description;
	unsigned kinds;
} outcomes[OUTCOMES] = {
	{METRIC_LOADED, "Bytes loaded", WASTE_LOADS},
	{METRIC_REDUNDANT, "Bytes that were as when they were last loaded", WASTE_LOADS},
	{METRIC_APPROXIMATE, "The same for floating point, within a tolerance", WASTE_LOADS},
	{METRIC_SPATIAL, "Bytes that were as the last load from elsewhere in their object",
	 WASTE_LOADS},
	{METRIC_STORED, "Bytes stored", WASTE_SILENT_STORES | WASTE_DEAD_STORES},
	{METRIC_SILENT, "Bytes stored that were there already", WASTE_SILENT_STORES},
	{METRIC_NEARLY_SILENT, "The same for floating point, within a tolerance",
	 WASTE_SILENT_STORES},
	{METRIC_DEAD, "Bytes overwritten before they were read", WASTE_DEAD_STORES},
};

char *waste_method(const struct waste_options *options, bool sampled)
{
	static const char *const names[WASTE_KINDS] = {"loads", "silent-stores", "dead-stores"};
	autostrings string_vec kinds = {0};
	for (unsigned kind = 0; kind < WASTE_KINDS; kind++)
		if (options->kinds >> kind & 1)
			strings_add(&kinds, "%s", names[kind]);
	autofree char *list = strings_join(&kinds, ","),
		      *bursts = format_text(" --bursts=%" PRIu64 ":%" PRIu64, options->burst_on,
					    options->burst_off);
	return format_text("%s--redundancy=%s --tolerance=%g%s", sampled ? "" : "--exact ", list,
			   options->tolerance * 100, options->burst_on ? bursts : "");
}

void waste_declare(struct sink *sink, const struct waste_options *options, bool sampled,
		   struct waste_shapes *ret)
{
	struct metric hidden = {.flags = METRIC_UNSAMPLED | METRIC_HIDDEN};
	uint32_t any = sink_shape(sink, 0, sink_metric(sink, METRIC_WASTE, "", hidden), 0);
	uint32_t in_frame =
		sink_shape(sink, any, sink_metric(sink, METRIC_FRAME_SLOT, "", hidden), 0);
	*ret = (struct waste_shapes){0};
	for (enum outcome outcome = 0; outcome < OUTCOMES; outcome++) {
		if (!(options->kinds & outcomes[outcome].kinds) ||
		    (sampled && outcome == OUTCOME_SPATIAL))
			continue;
		uint32_t metric =
			sink_metric(sink, outcomes[outcome].name, outcomes[outcome].description,
				    (struct metric){.flags = METRIC_UNSAMPLED | METRIC_AUXILIARY |
							     METRIC_BYTES});
		bool is_loaded = !sampled &&
				 (outcome == OUTCOME_REDUNDANT || outcome == OUTCOME_APPROXIMATE);
		for (int slot = 0; slot < 2; slot++)
			ret->of[outcome][slot] =
				sink_shape(sink,
					   is_loaded ? ret->of[OUTCOME_LOADED][slot]
					   : slot    ? in_frame
						     : any,
					   metric, 0);
	}
	for (unsigned kind = 0; sampled && kind < WASTE_KINDS; kind++)
		if (options->kinds >> kind & 1)
			ret->verdicts[kind] = sink_shape(
				sink, any, sink_metric(sink, verdict_names[kind], "", hidden), 0);
	autofree char *tolerance = format_text("%g", options->tolerance * 100),
		      *bursts = format_text("%" PRIu64 " instructions of every %" PRIu64,
					    options->burst_on,
					    options->burst_on + options->burst_off);
	autofree char *method = waste_method(options, sampled);
	profile_add_fact(&sink->profile, FACT_WASTE_METHOD, method);
	profile_add_fact(&sink->profile, FACT_TOLERANCE, tolerance);
	if (options->burst_on)
		profile_add_fact(&sink->profile, FACT_BURSTS, bursts);
}
