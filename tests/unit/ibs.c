// SPDX-License-Identifier: GPL-2.0-or-later
#include "libibs/ibs.h"
#include "libop/arch/arch.h"
#include "libop/stream/data_source.h"
#include "tests/unit/suites.h"

#define HAS(sample, event) ibs_set_has(&(sample).events, IBS_##event)

static struct ibs_sample op_on(unsigned family, unsigned model, uint64_t data2, uint64_t data3)
{
	struct ibs_cpu cpu = ibs_cpu_describe(ibs_usual_caps(family, model), family, model);
	struct ibs_sample sample;
	ck_assert(ibs_translate_op(&cpu,
				   (struct ibs_op){.data2 = data2,
						   .data3 = data3,
						   .linear = 0x1000,
						   .physical = 0x2000,
						   .target = 1},
				   &sample));
	return sample;
}

// Register values that were published from real Zen 4 machines.
START_TEST(real_values_decode)
{
	struct ibs_sample load = op_on(0x19, 0x11, 0x02, 0x000000681d1700a1);
	ck_assert(HAS(load, OP_NB_NEAR_CCX) && HAS(load, OP_NB_CACHE_MODIFIED) &&
		  HAS(load, OP_L1_DTLB_1G) && HAS(load, OP_WIDTH_8));
	ck_assert_uint_eq(load.access.latency, 104);
	ck_assert(load.access.traits.level == LEVEL_CACHE && !load.access.traits.remote);
	// A store's data source is junk.
	struct ibs_sample store = op_on(0x19, 0x11, 0x13, 0x31960092);
	ck_assert(HAS(store, OP_L2_MISS) && HAS(store, OP_L1_DTLB_2M) && HAS(store, OP_WIDTH_32) &&
		  !HAS(store, OP_NB_REMOTE_DRAM));
	ck_assert(store.access.traits.level == LEVEL_PAST_L2 && !store.access.traits.has_latency &&
		  !store.branch_target);
}

static void assert_events(const struct ibs_sample *sample, const enum ibs_event *events)
{
	struct ibs_set expected = {0};
	for (; *events != IBS_EVENTS; events++)
		ibs_set_add(&expected, *events, true);
	for (enum ibs_event event = 0; event < IBS_EVENTS; event++)
		ck_assert_msg(ibs_set_has(&sample->events, event) == ibs_set_has(&expected, event),
			      "%s", ibs_events[event].name);
}

#define ASSERT_OP_EVENTS(sample, ...)                                                          \
	assert_events(&(sample), (const enum ibs_event[]){                                     \
					 IBS_OP_ALL, IBS_OP_TAG_TO_RETIRE, IBS_OP_COMP_TO_RET, \
					 IBS_OP_ALL_LOAD_STORE, __VA_ARGS__, IBS_EVENTS})

// From the blog post "AMD IBS" of 7 May 2025, which sampled with l3missonly=1.
START_TEST(a_real_load_from_memory_on_zen4)
{
	struct ibs_cpu cpu = ibs_cpu_describe(0xbff, 0x19, 0x11);
	struct ibs_op op = {.control = 0x000005410007f424,
			    .rip = 0xffffffff81143526,
			    .data = 0x0000000004f70200,
			    .data2 = 0x23,
			    .data3 = 0x000001dc14d700a1,
			    .linear = 0xffff899f7c3b5784,
			    .physical = 0x0000011f7c3b5784,
			    .target = 0xffffffff81143534};
	struct ibs_sample sample;
	ck_assert(ibs_translate_op(&cpu, op, &sample));
	ASSERT_OP_EVENTS(sample, IBS_OP_LOAD, IBS_OP_WIDTH_4, IBS_OP_L1_DTLB_HITS,
			 IBS_OP_L1_DTLB_1G, IBS_OP_DATA_CACHE_MISS, IBS_OP_MAB_HIT, IBS_OP_L2_MISS,
			 IBS_OP_L3_MISS, IBS_OP_DC_LOAD_MISS, IBS_OP_DC_LOAD_LAT,
			 IBS_OP_NB_LOCAL_ONLY, IBS_OP_NB_LOCAL_DRAM, IBS_OP_NB_LOCAL_CACHE_LAT);
	union memory_traits traits = {.load = true,
				      .level = LEVEL_RAM,
				      .tlb = TLB_L1,
				      .has_latency = true,
				      .width_log = 3};
	ck_assert_uint_eq(sample.access.traits.bits, traits.bits);
	ck_assert_uint_eq(sample.access.latency, 476);
	ck_assert_uint_eq(sample.cycles[IBS_TAG_CYCLES - 1], 1271);
	ck_assert(sample.access.address == op.linear && sample.access.physical == op.physical);
	ck_assert_uint_eq(sample.branch_target, 0); // it is no branch, whatever that register holds
}

// From the Linux patch of 2021 that added perf's amd-sample-raw.c. Its CPU is older than Zen 4.
START_TEST(a_real_store_that_hit)
{
	struct ibs_cpu cpu = ibs_cpu_describe(0x3ff, 0x17, 0x31);
	struct ibs_op op = {.control = 0x0000009e009e8968,
			    .rip = 0x000056016b2ea73d,
			    .data = 0x00000000000b0002,
			    .data2 = 2, // junk: a store has no data source
			    .data3 = 0x0000000000c60002,
			    .linear = 0x00007f133c319ce0,
			    .physical = 0x0000000270485ce0};
	struct ibs_sample sample;
	ck_assert(ibs_translate_op(&cpu, op, &sample));
	ASSERT_OP_EVENTS(sample, IBS_OP_STORE, IBS_OP_WIDTH_4, IBS_OP_DATA_HITS,
			 IBS_OP_L1_DTLB_HITS, IBS_OP_L1_DTLB_4K);
	union memory_traits traits = {
		.store = true, .level = LEVEL_L1, .tlb = TLB_L1, .width_log = 3};
	ck_assert_uint_eq(sample.access.traits.bits, traits.bits);
	ck_assert_uint_eq(sample.cycles[IBS_TAG_CYCLES - 1], 11);
	ck_assert(sample.access.address == op.linear && sample.access.physical == op.physical);
}

START_TEST(families_differ)
{
	uint64_t miss = 1 | 1 << 7 | 1 << 17, past_l2 = miss | 1 << 20;
	ck_assert_int_eq(op_on(0x10, 2, 1, miss).access.traits.level, LEVEL_L3);
	ck_assert(!op_on(0x12, 1, 0x13, miss).access.traits.remote);
	ck_assert_int_eq(op_on(0x14, 1, 3, miss | 1 << 13).access.traits.level, LEVEL_PAST_L1);
	struct ibs_sample sample = op_on(0x15, 1, 0, 1 | 1 << 16);
	ck_assert(!HAS(sample, OP_MAB_HIT));
	ck_assert_int_eq(op_on(0x15, 0x10, 0, miss | 3 << 2).access.traits.tlb, TLB_UNKNOWN);
	ck_assert(op_on(0x17, 0x31, 4, past_l2).access.traits.remote);
	ck_assert_int_eq(op_on(0x19, 1, 3, past_l2 | 1 << 16).access.traits.level, LEVEL_LFB);
	ck_assert_int_eq(op_on(0x19, 0x21, 3, past_l2 | 1 << 16).access.traits.level, LEVEL_RAM);
	ck_assert_int_eq(op_on(0x19, 0x21, 2, past_l2).access.traits.snoop, SNOOP_UNKNOWN);
	ck_assert_int_eq(op_on(0x1a, 2, 0, miss).access.traits.tlb, TLB_UNKNOWN);
	sample = op_on(0x1a, 2, 0, miss | 1 << 18 | 1 << 2 | 2 << 4);
	ck_assert(HAS(sample, OP_L2_DTLB_1G));
}

static void assert_consistent(const struct ibs_cpu *cpu, const struct ibs_sample *sample)
{
	for (enum ibs_event event = 0; event < IBS_EVENTS; event++)
		if (ibs_set_has(&sample->events, event) &&
		    !ibs_cpu_has(cpu, ibs_events[event].feature))
			ck_abort_msg("%s on family %x model %x", ibs_events[event].name,
				     cpu->family, cpu->model);
	bool holds = HAS(*sample, FETCH_ALL) ==
			     HAS(*sample, FETCH_KILLED) + HAS(*sample, FETCH_ATTEMPTED) &&
		     HAS(*sample, FETCH_ATTEMPTED) ==
			     HAS(*sample, FETCH_COMPLETED) + HAS(*sample, FETCH_ABORTED) &&
		     HAS(*sample, OP_ALL_LOAD_STORE) == HAS(*sample, OP_DATA_HITS) +
								HAS(*sample, OP_DATA_CACHE_MISS) +
								HAS(*sample, OP_DCUC_MEM_ACC) &&
		     HAS(*sample, OP_TAKEN_BRANCH) <= HAS(*sample, OP_BRANCH_RETIRED) &&
		     HAS(*sample, OP_NB_LOCAL_ONLY) + HAS(*sample, OP_NB_REMOTE_ONLY) <=
			     (HAS(*sample, OP_LOAD) && HAS(*sample, OP_DATA_CACHE_MISS)) &&
		     (HAS(*sample, OP_DC_LOAD_LAT) || !sample->access.latency) &&
		     HAS(*sample, OP_ALL_LOAD_STORE) == (sample->access.traits.bits != 0);
	if (!holds)
		ck_abort_msg("an identity fails on family %x model %x", cpu->family, cpu->model);
}

START_TEST(junk_breaks_no_identity)
{
	static const unsigned cpus[][2] = {{0x10, 2},	 {0x12, 1},    {0x14, 1},    {0x15, 1},
					   {0x15, 0x30}, {0x15, 0x60}, {0x16, 0},    {0x17, 1},
					   {0x19, 1},	 {0x19, 0x21}, {0x19, 0x61}, {0x1a, 2},
					   {0x1a, 0x50}};
	uint64_t seed = 4;
	for (size_t i = 0; i < 2000 * ARRAY_SIZE(cpus); i++) {
		const unsigned *id = cpus[i % ARRAY_SIZE(cpus)];
		struct ibs_cpu cpu = ibs_cpu_describe(ibs_usual_caps(id[0], id[1]), id[0], id[1]);
		uint64_t r[4] = {next_random(&seed), next_random(&seed), next_random(&seed),
				 next_random(&seed)};
		struct ibs_sample sample;
		if (ibs_translate_op(&cpu,
				     (struct ibs_op){0, 1, r[0], r[1], r[2], r[3], r[3], r[3]},
				     &sample))
			assert_consistent(&cpu, &sample);
		ck_assert(ibs_translate_fetch(&cpu, (struct ibs_fetch){r[0], 1, r[1], r[2]},
					      &sample));
		assert_consistent(&cpu, &sample);
	}
}

START_TEST(payloads_are_as_long_as_their_caps_say)
{
	uint8_t payload[68] = {0x1f};
	struct ibs_op op;
	ck_assert(ibs_read_op(payload, 60, &op) && !ibs_read_op(payload, 59, &op));
	payload[0] = 0xff;
	ck_assert(ibs_read_op(payload, 68, &op) && !ibs_read_op(payload, 60, &op));
}

// Of a precise event with that configuration; or of IBS, if it is 0.
static union memory_traits traits_from(uint64_t config, uint64_t source)
{
	struct stream_event event = {.attr = {.config = config,
					      .sample_type = PERF_SAMPLE_DATA_SRC,
					      .precise_ip = config ? 2 : 0}};
	return data_source_access(&(struct record){.event = &event, .sample.data_source = source})
		.traits;
}

static union memory_traits traits_of(uint64_t source)
{
	return traits_from(0x1cd, source | PERF_MEM_S(OP, LOAD));
}

START_TEST(data_sources_have_levels)
{
	uint64_t hit = PERF_MEM_S(LVL, HIT), remote = PERF_MEM_S(REMOTE, REMOTE);
	ck_assert_int_eq(traits_of(PERF_MEM_S(LVLNUM, L3) | PERF_MEM_S(LVL, MISS)).level,
			 LEVEL_PAST_L3);
	ck_assert_int_eq(traits_of(hit | PERF_MEM_S(LVLNUM, L3) | PERF_MEM_S(LVL, REM_RAM1)).level,
			 LEVEL_RAM);
	ck_assert(traits_of(hit | remote | PERF_MEM_S(LVLNUM, RAM)).remote);
	ck_assert(
		!traits_of(hit | remote | PERF_MEM_S(LVL, REM_CCE1) | PERF_MEM_S(HOPS, 0)).remote);
	ck_assert_uint_eq(traits_from(0, 0x1e05080021).bits, 0);
}

START_TEST(the_event_says_what_a_data_source_means)
{
	uint64_t load = PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT);
	ck_assert(traits_from(0x6d0, load).store && !traits_from(0x6d0, load).load);
	ck_assert(traits_from(0x2cd, load).store && traits_from(0x5d0, load).load);
	ck_assert(traits_from(0, load).load && traits_from(0x81d0, load).load);
	// Linux 6.1 gives no hops for IBS, nor did it before 4.14 for PEBS.
	uint64_t near = load | PERF_MEM_S(LVL, REM_CCE1), far = load | PERF_MEM_S(LVL, REM_CCE2);
	ck_assert(!traits_from(0, near).remote && traits_from(0, far).remote);
	ck_assert(traits_from(0x1cd, near).remote);
	uint64_t second_level = load | PERF_MEM_S(TLB, L2) | PERF_MEM_S(TLB, HIT);
	ck_assert_int_eq(traits_from(0, second_level).tlb, TLB_L2);
	ck_assert_int_eq(traits_from(0x2cd, second_level).tlb, TLB_HIT);
}

START_TEST(a_return_is_near_only_without_loops_and_calls)
{
	const struct {
		const char *code;
		bool is_near;
	} cases[] = {
		{"\x5b\xc3", true},		// pop, ret
		{"\x74\x01\x5b\xc3", true},	// je forward
		{"\xeb\x02\xff\xd0\xc3", true}, // jmp over a call
		{"\x5b\x75\xfd\xc3", false},	// jne back
		{"\xff\xd0\xc3", false},	// call
		{"\xff\xe0\xc3", false},	// jmp *%rax
		{"\x0f\x05\xc3", false},	// syscall
		{"\xf3\xa4\xc3", false},	// rep movsb
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		ck_assert_int_eq(arch_runs_to_return(&arch_native, (const uint8_t *)cases[i].code,
						     strlen(cases[i].code)),
				 cases[i].is_near);
}

START_TEST(registers_after_an_instruction_are_allowed_for)
{
	struct effect pop = arch_effect(&arch_native, (const uint8_t *)"\x41\x5c", 2);
	struct effect call = arch_effect(&arch_native, (const uint8_t *)"\xff\x10", 2);
	struct effect ret = arch_effect(&arch_native, (const uint8_t *)"\xc3", 1);
	ck_assert(pop.length == 2 && pop.stack_change == 0);
	ck_assert(call.length == 0 && call.stack_change == -8);
	ck_assert(ret.length == 0 && ret.stack_change == 8);
}

Suite *ibs_suite(void)
{
	return SUITE("ibs", real_values_decode, a_real_load_from_memory_on_zen4,
		     a_real_store_that_hit, families_differ, junk_breaks_no_identity,
		     payloads_are_as_long_as_their_caps_say, data_sources_have_levels,
		     the_event_says_what_a_data_source_means,
		     a_return_is_near_only_without_loops_and_calls,
		     registers_after_an_instruction_are_allowed_for);
}
