// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * generate DIR SECONDS RATE PROGRAM: writes a synthetic session that ends now, as the daemon would:
 * RATE samples a second, in contexts made of the program's functions, in parts of ten minutes.
 */
#include <fcntl.h>

#include "libop/attribute/sink.h"
#include "libop/base/clock.h"
#include "libop/image/elf_symbols.h"

static void check(struct error *error)
{
	if (!error)
		return;
	fprintf(stderr, "generate: %s\n", error->message);
	exit(1);
}

static uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return *state >> 33;
}

// A walk down a fixed call graph, in which each function has one callee that it mostly calls.
static uint32_t random_context(struct sink *sink, struct module *module, const symtab *functions,
			       uint64_t *state)
{
	uint32_t node = 0;
	for (uint64_t depth = 8 + next_random(state) % 24, at = 0; depth; depth--) {
		uint64_t choice = next_random(state) % 24 ? 0 : 1 + next_random(state) % 3;
		const struct symbol *function = &functions->at[at];
		node = sink_node(sink, node, module, function->start + choice * 5 % function->size);
		at = (at * 31 + choice * 977 + depth % 2 + 7) % functions->count;
	}
	return node;
}

static void generate(struct sink *sink, struct module *module, const symtab *functions,
		     uint64_t seconds, uint64_t rate)
{
	struct metric metric = {.count = NS_PER_S / rate,
				.flags = METRIC_PRIMARY | METRIC_NANOSECONDS};
	uint32_t shape =
		sink_shape(sink, 0, sink_metric(sink, "synthetic", "Synthetic samples", metric), 0);
	uint32_t counter = sink_shape(
		sink, 0,
		sink_metric(sink, COUNTER_SAMPLES, NULL, (struct metric){.flags = METRIC_COUNTER}),
		0);
	uint64_t start_us = clock_ns(CLOCK_REALTIME) / NS_PER_US - seconds * 1000000,
		 state = 1 + sink->session->job.rank;
	for (uint64_t second = 0; second < seconds; second++) {
		uint64_t time_us = start_us + second * 1000000;
		for (uint64_t i = 0; i < rate; i++) {
			struct task task = {.pid = 1,
					    .tid = 1 + i % 8,
					    .application = sink_image(sink, module)};
			task.process_name = task.thread_name =
				strtab_add(&sink->profile.strings, "synthetic");
			vec_push(&sink->entries,
				 {.time_us = time_us + i * 1000000 / rate,
				  .count = 1,
				  .weight = metric.count,
				  .shape = shape,
				  .cpu = 1 + i % 2,
				  .node = random_context(sink, module, functions, &state),
				  .task = sink_task(sink, task)});
		}
		vec_push(&sink->entries,
			 {.time_us = time_us, .count = rate, .weight = rate, .shape = counter});
		check(second % 600 == 599 || second + 1 == seconds ? sink_end_part(sink)
								   : sink_flush(sink));
		check(symbolizer_wait(sink->symbolizer, 64));
	}
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	struct debug_search search = {0};
	struct image *image = image_create(IMAGE_FILE, argv[4]);
	if (!image_adopt(image, open(argv[4], O_RDONLY)))
		check(error_new("%s is no ELF file", argv[4]));
	struct elf_file *file = elf_file_open(image->fd, false);
	autovec symtab functions = {0};
	elf_symbols_add(file, &functions);
	struct module *module = module_create(image, NULL, &search);
	struct session *session;
	struct sink sink;
	check(session_open(argv[1], false, (struct ownership){.uid = -1}, &session));
	check(session_commit(session));
	check(sink_init(&sink, session, &search, NULL));
	generate(&sink, module, &functions, strtoull(argv[2], NULL, 10),
		 strtoull(argv[3], NULL, 10));
	sink_deinit(&sink);
	session_close(session);
	elf_file_close(file);
	module_unref(module);
	return 0;
}
