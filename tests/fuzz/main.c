// SPDX-License-Identifier: GPL-2.0-or-later
/* The entry points for libFuzzer. `--target=NAME` chooses the parser. */
#include "libop/base/file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct target {
	const char *name;
	void (*run)(struct cursor input);
} targets[] = {
	{"agent", fuzz_agent},	       {"control", fuzz_control},
	{"daemonrc", fuzz_daemonrc},   {"drmemtrace", fuzz_drmemtrace},
	{"events", fuzz_events},       {"expression", fuzz_expression},
	{"jit_map", fuzz_jit_map},     {"perf_data", fuzz_perf_data},
	{"selection", fuzz_selection}, {"session", fuzz_session},
	{"tracer", fuzz_tracer},
};

// libFuzzer passes no context.
static const struct target *chosen;
static char *scratch;

static void remove_scratch(void)
{
	fuzz_remove(scratch);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	for (int i = 1; i < *argc; i++)
		for (size_t t = 0; t < ARRAY_SIZE(targets); t++)
			if (starts_with((*argv)[i], "--target=") &&
			    equal((*argv)[i] + strlen("--target="), targets[t].name))
				chosen = &targets[t];
	if (!chosen) {
		fputs("Give --target=NAME, with one of:\n", stderr);
		for (size_t t = 0; t < ARRAY_SIZE(targets); t++)
			puts(targets[t].name);
		exit(EXIT_FAILURE);
	}
	scratch = concat(choose_tmpdir(), "oplens-fuzz-XXXXXX", NULL);
	REQUIRE(mkdtemp(scratch));
	atexit(remove_scratch);
	unsetenv("DEBUGINFOD_URLS");
	setenv("OPLENS_SETUP_DIR", scratch, true);
	setenv("XDG_CACHE_HOME", scratch, true);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	// libFuzzer's own paths may be relative.
	autoclose int outside = open(".", O_PATH | O_CLOEXEC);
	REQUIRE(chdir(scratch) == 0);
	chosen->run(cursor_over(data, size));
	REQUIRE(fchdir(outside) == 0);
	return 0;
}
