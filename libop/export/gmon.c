// SPDX-License-Identifier: GPL-2.0-or-later
/* The layout is that of <sys/gmon_out.h>, with addresses as wide as the binary's. */
#include "libop/export/gmon.h"

#include <math.h>
#include <sys/gmon_out.h>

#include "libop/base/sort.h"
#include "libop/image/elf_symbols.h"
#include "libop/image/guard.h"
#include "libop/report/arcs.h"

enum {
	BIN_BYTES = 2,	   // the finest that gprof allows
	LONGEST_GAP = 256, // in bins; beyond that another record begins
	MOST_UNITS = 100000000,
	DIMENSION_SIZE = 15,
};

struct bin {
	uint64_t index, count;
};

struct gmon {
	const struct gmon_input *input;
	byte_vec *bytes;
	size_t address_size;
	symtab symbols;
	double unit;
	char dimension[DIMENSION_SIZE + 1];
	VEC(struct bin) bins;
};

static void gmon_deinit(struct gmon *gmon)
{
	vec_free(&gmon->symbols);
	vec_free(&gmon->bins);
}

static void put(struct gmon *gmon, uint64_t number, size_t size)
{
	bytes_put(gmon->bytes, &number, size);
}

// A sample of the mean period, as in OProfile; or else the event's own unit. gprof counts in ints.
static void choose_unit(struct gmon *gmon)
{
	const struct series *series = query_shown(gmon->input->flat, 0);
	bool sampled = series->is_sampled && series->total.samples;
	const char *name = sampled				       ? "samples"
			   : series->metric.flags & METRIC_NANOSECONDS ? "ns"
			   : series->metric.flags & METRIC_BYTES       ? "bytes"
								       : "events";
	gmon->unit = sampled ? (double)series->total.weight / (double)series->total.samples : 1;
	unsigned char power = 0;
	for (; (double)series->total.weight > MOST_UNITS * gmon->unit; power += 3)
		gmon->unit *= 1000;
	autofree char *dimension = power ? format_text("1e%u %s", power, name) : xstrdup(name);
	strncpy(gmon->dimension, dimension, DIMENSION_SIZE);
}

static uint64_t in_units(const struct gmon *gmon, uint64_t weight)
{
	return weight ? llround((double)weight / gmon->unit) : 0;
}

// gprof gives a bin to the function that begins in it, though its first byte may end another.
static uint64_t bin_of(const struct gmon *gmon, uint64_t address)
{
	size_t before = vec_count_up_to(&gmon->symbols, address + 1);
	bool shared = address && address % BIN_BYTES == 0 && before &&
		      gmon->symbols.at[before - 1].start == address + 1;
	return address / BIN_BYTES - shared;
}

static void fill_bins(struct gmon *gmon)
{
	const struct query *query = gmon->input->flat;
	cleanup(group_deinit) struct group addresses, functions;
	group_cells(&addresses, query, BY_ADDRESS);
	group_cells(&functions, query, BY_FUNCTION);
	vec_each (row, &addresses.rows) {
		struct row_key function = (*row)->key;
		function.frame = 0;
		if (row_reaches(group_find(&functions, function), query, gmon->input->threshold))
			vec_push(&gmon->bins,
				 {bin_of(gmon,
					 profile_frame(query->profile, (*row)->key.frame)->address),
				  (*row)->amounts->weight});
	}
	vec_sort_by_key(&gmon->bins);
	// What rounding takes from one bin goes to the next, so that sums stay right.
	size_t kept = 0;
	uint64_t weight = 0;
	for (size_t i = 0; i < gmon->bins.count; i++) {
		struct bin bin = gmon->bins.at[i];
		uint64_t count = in_units(gmon, weight + bin.count) - in_units(gmon, weight);
		weight += bin.count;
		if (kept && gmon->bins.at[kept - 1].index == bin.index)
			gmon->bins.at[kept - 1].count += count;
		else
			gmon->bins.at[kept++] = (struct bin){bin.index, count};
	}
	gmon->bins.count = kept;
}

// Takes from the bins as much as one record holds.
static void put_histogram(struct gmon *gmon, struct bin *first, const struct bin *last)
{
	put(gmon, GMON_TAG_TIME_HIST, 1);
	put(gmon, first->index * BIN_BYTES, gmon->address_size);
	put(gmon, (last->index + 1) * BIN_BYTES, gmon->address_size);
	put(gmon, last->index + 1 - first->index, 4);
	put(gmon, 1, 4); // counts to a unit
	bytes_put(gmon->bytes, gmon->dimension, DIMENSION_SIZE);
	put(gmon, '1', 1); // its abbreviation
	for (uint64_t index = first->index; first <= last; index++) {
		uint64_t count = index == first->index ? MIN(first->count, UINT16_MAX) : 0;
		put(gmon, count, 2);
		if (index == first->index)
			first++->count -= count;
	}
}

// gprof adds records of one range, so a bin that would overflow has several to itself.
static void put_histograms(struct gmon *gmon)
{
	const struct bin *end = gmon->bins.at + gmon->bins.count;
	for (struct bin *first = gmon->bins.at, *last; first < end; first = last + 1) {
		for (last = first; last + 1 < end &&
				   MAX(last->count, last[1].count) <= UINT16_MAX &&
				   last[1].index - last->index <= LONGEST_GAP;)
			last++;
		do
			put_histogram(gmon, first, last);
		while (first->count);
	}
}

// gprof shares a function's cost among its callers by these counts, which are costs and not calls.
static void put_arcs(struct gmon *gmon)
{
	const struct query *query = gmon->input->top_down;
	cleanup(arcs_deinit) struct arcs arcs;
	arcs_build(&arcs, query);
	vec_each (row, &arcs.arcs.rows) {
		const struct function *caller = profile_function(query->profile,
								 (*row)->key.function),
				      *callee = profile_function(query->profile, (*row)->key.frame);
		if (caller->image != gmon->input->image || callee->image != caller->image ||
		    !caller->name || !callee->name)
			continue;
		put(gmon, GMON_TAG_CG_ARC, 1);
		put(gmon, caller->start, gmon->address_size);
		put(gmon, callee->start, gmon->address_size);
		put(gmon, MAX(in_units(gmon, (*row)->amounts->weight), 1), 4);
	}
}

static void read_symbols(struct gmon *gmon, const struct elf_file *file, struct guard *guard)
{
	GUARD_OR_RETURN(guard, );
	symtab symbols = {0};
	elf_symbols_add(file, &symbols);
	symtab_sort(&symbols);
	gmon->symbols = symbols;
}

const char *gmon_encode(const struct gmon_input *input, byte_vec *ret, double *ret_unit)
{
	cleanup(gmon_deinit) struct gmon gmon = {input, ret, .address_size = 8};
	struct guard guard = SYMBOLS_GUARD;
	struct elf_file *file = elf_file_open(input->binary->fd, false);
	if (file) {
		gmon.address_size = file->header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
		read_symbols(&gmon, file, &guard);
	}
	choose_unit(&gmon);
	fill_bins(&gmon);
	elf_file_close(file);

	bytes_put(ret, GMON_MAGIC, strlen(GMON_MAGIC));
	put(&gmon, GMON_VERSION, 4);
	vec_extend(ret, sizeof(struct gmon_hdr));
	// gprof fails on a file without a histogram.
	if (!gmon.bins.count)
		vec_push(&gmon.bins, {0, 0});
	put_histograms(&gmon);
	put_arcs(&gmon);
	*ret_unit = gmon.unit;
	return parse_failure_cause(guard.failure);
}
