// SPDX-License-Identifier: GPL-2.0-or-later
#include <signal.h>
#include <sys/resource.h>

#include "libop/attribute/symbolizer.h"
#include "libop/base/file.h"
#include "libop/image/demangle.h"
#include "libop/image/jit_map.h"
#include "libop/image/kernel_cache.h"
#include "libop/image/resolver.h"
#include "tests/unit/suites.h"

START_TEST(names_demangle)
{
	static const struct {
		enum demangle style;
		const char *name, *text;
	} cases[] = {
		{DEMANGLE_NORMAL, "_ZN12_GLOBAL__N_14stepEi", "(anonymous namespace)::step(int)"},
		{DEMANGLE_PLAIN, "_ZN4mill5grindEl.cold", "mill::grind"},
		{DEMANGLE_NORMAL, "_ZN4mill5grindEl.llvm.123", "mill::grind(long)"},
		{DEMANGLE_NORMAL, "_Znwm@plt", "operator new(unsigned long)@plt"},
		{DEMANGLE_NORMAL, "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"},
		{DEMANGLE_NORMAL, "_RNvNtCs1234_4mill5wheel4turn.llvm.99", "mill::wheel::turn"},
		{DEMANGLE_SMART,
		 "_Z1fSt6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS5_EE",
		 "f(std::vector<std::string>)"},
		{DEMANGLE_NONE, "_Z1fv", "_Z1fv"},
		{DEMANGLE_NORMAL, "_Zebra", "_Zebra"},
		{DEMANGLE_NORMAL, "i", "i"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree char *text = demangle(cases[i].name, cases[i].style);
		ck_assert_str_eq(text, cases[i].text);
	}
}

START_TEST(long_names_demangle)
{
	char word[4097] = {0};
	memset(word, 'x', sizeof(word) - 1);
	autofree char *name = format_text("_ZN4mill4096%sEv", word),
		      *text = demangle(name, DEMANGLE_PLAIN);
	ck_assert(starts_with(text, "mill::"));
	ck_assert_str_eq(text + strlen("mill::"), word);
}

static const char *name_at(const symtab *table, uint64_t address)
{
	const struct symbol *symbol = symtab_find(table, address);
	return symbol ? symbol->name : "";
}

START_TEST(symbols_do_not_reach_past_their_size)
{
	autovec symtab table = {0};
	vec_push(&table, {0x100, 0x10, "__libc_malloc", 0, true});
	vec_push(&table, {0x100, 0x10, "malloc", 1, true});
	vec_push(&table, {0x108, 0x1000, "label", 2, false});
	vec_push(&table, {0x200, 0x1000, "assembly", 2, false});
	vec_push(&table, {0x300, 0x10, "next", 0, true});
	symtab_sort(&table);
	ck_assert_str_eq(name_at(&table, 0x10f), "malloc");
	ck_assert_str_eq(name_at(&table, 0x110), "");
	ck_assert_str_eq(name_at(&table, 0x2ff), "assembly");
	ck_assert_str_eq(name_at(&table, 0x310), "");
}

START_TEST(jit_maps_read_as_they_are_typed)
{
	cleanup(jit_map_deinit) struct jit_map map;
	jit_map_init(&map);
	char first[] = "1000 20 old\r\n\r\n  0x2000\t0X10  LazyCompile: é f \r\nrubbish\n3000 10\n",
	     second[] = "1010 20 new";
	jit_map_parse(&map, first);
	ck_assert_str_eq(name_at(&map.symbols, 0x101f), "old");
	ck_assert_str_eq(name_at(&map.symbols, 0x2000), "LazyCompile: é f");
	ck_assert_uint_eq(map.symbols.count, 2);
	jit_map_parse(&map, second);
	ck_assert_str_eq(name_at(&map.symbols, 0x101f), "new [or old]");
	ck_assert_str_eq(name_at(&map.symbols, 0x1000), "");
}

static void append_to_map(struct jit_map *map, int fd, const char *text, size_t size, uint64_t gap)
{
	uint64_t wanted[] = {0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000};
	ck_assert(file_write_at(fd, text, size, lseek(fd, 0, SEEK_END) + gap));
	jit_map_refresh(map, fd, false, &(address_vec){wanted, ARRAY_SIZE(wanted), 0});
}

#define APPEND(map, text, gap) append_to_map(map, fd, text, sizeof(text) - 1, gap)

START_TEST(a_bad_line_of_a_jit_map_costs_no_other)
{
	cleanup(jit_map_deinit) struct jit_map map;
	jit_map_init(&map);
	autoclose int fd = file_from_memory(NULL, 0);
	APPEND(&map,
	       "\xef\xbb\xbf"
	       "1000 10 marked\r2000 10 next\n0 -1 negative\n8 fffffffffffffffff huge\n"
	       "fffffffffffffff0 2000 wraps\n",
	       0);
	APPEND(&map, "3000 10 after a hole\n4000 10 ", 100);
	enum { LONG = 17 << 20 };
	autofree char *name = memset(xmalloc(LONG), 'f', LONG);
	append_to_map(&map, fd, name, LONG, 0);
	APPEND(&map, " 10 is still that name\n5000 10 last\n", 0);
	ck_assert_str_eq(name_at(&map.symbols, 0x1000), "marked");
	ck_assert_str_eq(name_at(&map.symbols, 0x2000), "next");
	ck_assert_str_eq(name_at(&map.symbols, 0x3000), "after a hole");
	ck_assert(starts_with(name_at(&map.symbols, 0x4000), "ffff"));
	ck_assert_str_eq(name_at(&map.symbols, 0x5000), "last");
	ck_assert_uint_eq(map.symbols.count, 5);

	ck_assert_ptr_null(map.shortfall);
	APPEND(&map, "6000 10 past the limit\n", 1 << 30);
	ck_assert_uint_eq(map.symbols.count, 5);
	ck_assert(strstr(map.shortfall, "larger than 1 GiB"));
}

START_TEST(of_a_large_jit_map_only_what_is_wanted_is_kept)
{
	cleanup(jit_map_deinit) struct jit_map map;
	jit_map_init(&map);
	map.whole_limit = 32;
	autoclose int fd = file_from_memory(NULL, 0);
	APPEND(&map, "1000 10 old\n1800 10 idle\n", 0);
	ck_assert_uint_eq(map.symbols.count, 2);
	APPEND(&map, "1ff8 10 other\n2800 10 idle\n", 0);
	APPEND(&map, "1000 20 new\n", 0);
	ck_assert_str_eq(name_at(&map.symbols, 0x1000), "new [or old]");
	ck_assert_str_eq(name_at(&map.symbols, 0x2000), "other");
	ck_assert_uint_eq(map.symbols.count, 2);
}

START_TEST(long_names_are_cut_at_the_limit)
{
	autofree char *path = format_text("/tmp/perf-%d.map", getpid());
	autofclose FILE *file = fopen(path, "we");
	fprintf(file, "1000 10 %0100000d\n", 0);
	fflush(file);
	struct image *image = image_create(IMAGE_ANONYMOUS, "anon");
	image->jit_pid = getpid();
	image->owner = geteuid();
	struct resolver *resolver = resolver_create(image, &(struct debug_search){0}, NULL);
	autoclose int fd = jit_map_open(image);
	jit_map_refresh(resolver_jit_map(resolver), fd, true, NULL);
	unlink(path);
	ck_assert_uint_eq(strlen(resolver_lookup(resolver, 0x1000)->name), 64 << 10);
	resolver_destroy(resolver);
	image_unref(image);
}

START_TEST(a_kernel_cache_may_be_cut_short_while_in_use)
{
	char top[] = "/tmp/oplens-XXXXXX";
	setenv("XDG_CACHE_HOME", mkdtemp(top), true);
	autovec symtab symbols = {0};
	vec_push(&symbols, {.start = 0x1000, .name = "first"});
	vec_push(&symbols, {.start = 0x2000, .name = "_etext"});
	kernel_cache_store("ab", 0x1000, &symbols);
	cleanup(kernel_cache_close) struct kernel_cache cache;
	kernel_cache_open(&cache, "ab");
	struct symbol found;
	ck_assert(kernel_cache_find(&cache, 0x1000, 0x1010, &found));
	autofree char *directory = concat(top, "/oplens", NULL),
		      *path = concat(directory, "/kernel-ab", NULL);
	ck_assert(!truncate(path, 0) && !unlink(path) && !rmdir(directory) && !rmdir(top));
	ck_assert_str_eq(found.name, "first");
	ck_assert(!kernel_cache_find(&cache, 0x1000, 0x1010, &found));
}

START_TEST(names_that_cannot_be_written_are_kept)
{
	autofree char *path = format_text("/tmp/oplens-names-%d", getpid());
	struct part_writer *part;
	struct symbolizer *symbolizer;
	assert_ok(part_create(AT_FDCWD, "", path, &(struct ownership){.uid = -1}, 1, &part));
	autoclose int fd = open(path, O_RDONLY);
	unlink(path);
	struct image *image = image_create(IMAGE_FILE, "/proc/self/exe");
	ck_assert(image_adopt(image, open(image->path, O_RDONLY)));
	unnamed_frames frames = {0};
	vec_push(&frames, {.address = image->segments.at->address, .image = image, .frame = 1});
	struct debug_search search = {0};
	assert_ok(symbolizer_create(&search, NULL, &symbolizer));

	struct rlimit before;
	getrlimit(RLIMIT_FSIZE, &before);
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){PART_HEADER_SIZE, before.rlim_max});
	symbolizer_submit(symbolizer, part, &frames, true);
	autofree char *first = error_to_message(symbolizer_wait(symbolizer, 0));
	autofree char *second = error_to_message(symbolizer_wait(symbolizer, 0));
	setrlimit(RLIMIT_FSIZE, &before);
	ck_assert(first && second);
	ck_assert_uint_eq(symbolizer_finished(symbolizer), 1);

	assert_ok(symbolizer_wait(symbolizer, 0));
	struct chunk_header header;
	ck_assert(part_read_header(fd, PART_HEADER_SIZE, &header) && header.kind == CHUNK_NAMES);
	ck_assert(part_read_end(fd, &header));
	symbolizer_destroy(symbolizer);
}

START_TEST(an_account_earns_time_by_the_records_clock)
{
	cleanup(accounts_free) struct accounts accounts = {.now_ns = NS_PER_S};
	struct account *greedy = accounts_find(&accounts, 1000);
	ck_assert_ptr_null(accounts_find(&accounts, 0));
	account_spend(greedy, 3 * NS_PER_S);
	ck_assert(!account_has_time(greedy) && account_has_time(accounts_find(&accounts, 1001)));
	accounts.now_ns += 7 * NS_PER_S;
	ck_assert(!account_has_time(greedy));
	accounts.now_ns += 2 * NS_PER_S;
	ck_assert(account_has_time(greedy));
}

Suite *names_suite(void)
{
	return SUITE(
		"names", names_demangle, long_names_demangle, symbols_do_not_reach_past_their_size,
		jit_maps_read_as_they_are_typed, of_a_large_jit_map_only_what_is_wanted_is_kept,
		a_bad_line_of_a_jit_map_costs_no_other, long_names_are_cut_at_the_limit,
		a_kernel_cache_may_be_cut_short_while_in_use, names_that_cannot_be_written_are_kept,
		an_account_earns_time_by_the_records_clock);
}
