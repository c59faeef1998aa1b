# SPDX-License-Identifier: GPL-2.0-or-later
AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -DHAVE_DECL_BASENAME=1 -DPKGLIBDIR='"$(pkglibdir)"'
AM_CFLAGS = -std=gnu11 -pthread -fPIC -fno-semantic-interposition $(WARNINGS)
AM_LDFLAGS = -Wl,--as-needed
libraries = -ldw -lelf -lpfm -lZydis -liberty -lzstd -ldeflate -llzma -larchive -lunistring -ldl -lm
LDADD = libcli.a libcollect.a libop.a libibs.a $(libraries)

bin_PROGRAMS = operf opreport ophelp opimport opcontrol oprofiled oparchive
oparchive_SOURCES = utils/oparchive.c
operf_SOURCES = utils/operf.c
opreport_SOURCES = utils/opreport.c
ophelp_SOURCES = utils/ophelp.c
opimport_SOURCES = utils/opimport.c
opcontrol_SOURCES = utils/opcontrol.c
oprofiled_SOURCES = utils/oprofiled.c

# It is loaded into other programs, so it needs libc alone, and takes no sanitizer.
agent_sources = daemon/agent/hooks.c daemon/agent/lane.c daemon/agent/sparse.c daemon/agent/walk.c
watch_sources = daemon/agent/watch.c daemon/agent/watch_events.c daemon/agent/watch_threads.c \
	libop/arch/x86_emulator.c libop/arch/x86_foresight.c libop/arch/x86_traits.c libop/arch/x86.c
agent_headers = daemon/agent/agent.h daemon/agent/protocol.h daemon/agent/watch.h
agentdir = $(pkglibdir)
nodist_agent_DATA = oplens-agent.so oplens-agent-watch.so
link_agent = $(AM_V_CCLD)$(filter-out -fsanitize% -flto%,$(CC) $(AM_CPPFLAGS) $(CPPFLAGS) \
	$(AM_CFLAGS) $(CFLAGS) $(LDFLAGS)) -shared -fvisibility=hidden -fno-omit-frame-pointer \
	-mprfchw -Wl,-z,now,-z,separate-code,-z,defs -o $@ $(filter %.c,$^) -ldl
oplens-agent.so: $(agent_sources) $(agent_headers)
	$(link_agent) -fno-builtin
# With watchpoints it decodes instructions too. libop.a stands for the headers that it shares.
oplens-agent-watch.so: $(agent_sources) $(watch_sources) $(agent_headers) libop.a
	$(link_agent) -fno-builtin -foptimize-sibling-calls -pthread -lZydis -lm

# It is a Valgrind tool: a static program around Valgrind's core, without libc or a sanitizer.
tracer_sources = daemon/tracer/channel.c daemon/tracer/instrument.c daemon/tracer/main.c \
	daemon/tracer/memory.c daemon/tracer/threads.c
tracerdir = $(pkglibdir)
if HAVE_VALGRIND
nodist_tracer_SCRIPTS = oplens-tracer
endif
oplens-tracer: $(tracer_sources) daemon/tracer/tracer.h libop/trace/protocol.h
	$(AM_V_CCLD)$(CC) -I$(srcdir) $(VALGRIND_CFLAGS) -std=gnu11 -O2 -g $(WARNINGS) -fno-pie \
		-fno-builtin -fno-stack-protector -fno-strict-aliasing -static -nostartfiles \
		-nodefaultlibs -no-pie -u _start -Wl,--build-id=none,-z,noexecstack \
		-Wl,--wrap=do_iropt_BB,--wrap=vgPlain_di_notify_mmap,--wrap=vgPlain_getenv \
		-o $@ $(filter %.c,$^) $(VALGRIND_LIBS)

include_HEADERS = libop/trace/oplens.h
pkgconfigdir = $(libdir)/pkgconfig
nodist_pkgconfig_DATA = oplens.pc
oplens.pc: libop/trace/oplens.pc.in Makefile
	$(AM_V_GEN)sed -e 's|@libdir[@]|$(libdir)|' -e 's|@includedir[@]|$(includedir)|' \
		-e 's|@PACKAGE_VERSION[@]|$(VERSION)|' $< >$@
shareddir = $(libdir)
nodist_shared_DATA = liboplens.so.0
liboplens.so.0: libop/trace/oplens.map libcollect.a libop.a libibs.a
	$(AM_V_CCLD)$(CC) $(AM_CFLAGS) $(CFLAGS) $(AM_LDFLAGS) $(LDFLAGS) -shared -o $@ \
		-Wl,-soname,$@,--version-script=$< \
		$(addprefix -u oplens_,open open_command next expand session_open) \
		$(filter %.a,$^) $(libraries)
completiondir = $(datadir)/bash-completion/completions
completions = $(filter-out oprofiled,$(bin_PROGRAMS))
install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(srcdir)/utils/completion.bash '$(DESTDIR)$(completiondir)/oplens'
	for name in $(completions); do ln -sf oplens '$(DESTDIR)$(completiondir)'/$$name; done
	ln -sf liboplens.so.0 '$(DESTDIR)$(libdir)/liboplens.so'
uninstall-hook:
	cd '$(DESTDIR)$(completiondir)' && rm -f oplens $(completions)
	rm -f '$(DESTDIR)$(libdir)/liboplens.so'

unitdir = $(prefix)/lib/systemd/system
nodist_unit_DATA = oprofiled.service
oprofiled.service: daemon/oprofiled.service.in Makefile
	$(AM_V_GEN)sed 's|@bindir[@]|$(bindir)|' $< >$@

noinst_PROGRAMS = tests/programs/example tests/tools/generate
tests_tools_generate_SOURCES = tests/tools/generate.c
tests_programs_example_SOURCES = tests/programs/example.c
tests_programs_example_LDADD =

# Each manual page is the command's --help, with the prose from doc/man around it.
man1_MANS = $(bin_PROGRAMS:%=doc/man/%.1)
doc/man/%.1: % doc/man/%.h2m
	$(AM_V_GEN)$(MKDIR_P) doc/man && $(HELP2MAN) --no-info --no-discard-stderr --source=oplens \
		--version-string=$(VERSION) --include=$(srcdir)/doc/man/$*.h2m --output=$@ ./$*

dist_doc_DATA = README.md CHANGELOG.md $(wildcard $(srcdir)/doc/*.md)
examplesdir = $(docdir)/examples
dist_examples_DATA = doc/examples/lines.c doc/examples/lookup.c
EXTRA_DIST = debian utils/completion.bash daemon/agent daemon/tracer libop/trace/oplens.map \
	libop/trace/oplens.pc.in bootstrap daemon/oprofiled.service.in doc/man tests/bench tests/programs tests/system tests/tools
CLEANFILES = $(man1_MANS) $(nodist_agent_DATA) $(nodist_unit_DATA) $(nodist_doc_DATA) \
	oplens-tracer oplens.pc liboplens.so.0

nodist_doc_DATA = doc/ibs-events.md
doc/ibs-events.md: events/ibs.def
	$(AM_V_GEN)$(MKDIR_P) doc && { \
		printf '# IBS derived events\n\n| event | number | counts |\n|---|---|---|\n' && \
		sed -n 's/^IBS_EVENT(\(\w*\), \(\w*\), .*"\(.*\)")$$/| IBS_\1 | \2 | \3 |/p' $<; } >$@

python_here = OPLENS_BUILD='$(abs_builddir)' PYTHONPATH='$(abs_srcdir)/tests/tools' \
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON)
pytest = $(python_here) -m pytest -q -rs -p no:cacheprovider

if CAN_TEST
check_PROGRAMS = tests/unit/run tests/tools/ibs_decode tests/tools/client
tests_tools_client_SOURCES = tests/tools/client.c
tests_tools_ibs_decode_SOURCES = tests/tools/ibs_decode.c
tests_unit_run_LDADD = $(LDADD) $(UNIT_LIBS)

# `make check TESTS_MATCHING=words` runs some.
check-local: $(check_PROGRAMS) all
	$(pytest) -k '$(TESTS_MATCHING)' $(srcdir)/tests/system
else
check-local:
	@echo 'The tests need pkg-config, Check, libunwind and pytest; install them and configure again.'
	@false
endif

.PHONY: bench check-hardware
check-hardware: all
	$(pytest) -v $(srcdir)/tests/system/on_hardware.py

bench: all
	PATH='$(abs_builddir)':"$$PATH" $(python_here) $(srcdir)/tests/bench/run.py $(SUITES)

clean-local:
	rm -rf cache demo mypy readers staged

dist-hook:
	find $(distdir) \( -name __pycache__ -o -name '*.o' -o -name .deps -o -name .dirstamp \) \
		-prune -exec rm -rf {} +

BUILT_SOURCES =
ARFLAGS = cr
nodist_libop_a_SOURCES =
noinst_LIBRARIES = libibs.a libop.a libcollect.a libcli.a

libibs_a_SOURCES = \
	libibs/access.c \
	libibs/cpu.c \
	libibs/events.c \
	libibs/fetch.c \
	libibs/ibs.h \
	libibs/load_store.c \
	libibs/mask.c \
	libibs/memory_access.h \
	libibs/northbridge.c \
	libibs/op.c \
	libibs/payload.c \
	libibs/registers.h

libop_a_SOURCES = \
	events/generic.def \
	events/ibs.def \
	events/oprofile.def \
	libop/analysis/analysis.c \
	libop/analysis/analysis.h \
	libop/analysis/census.c \
	libop/analysis/census.h \
	libop/analysis/code_reuse.c \
	libop/analysis/code_reuse.h \
	libop/analysis/lru.c \
	libop/analysis/lru.h \
	libop/analysis/owners.h \
	libop/analysis/redundancy.c \
	libop/analysis/redundancy.h \
	libop/analysis/reuse.c \
	libop/analysis/reuse.h \
	libop/analysis/scopes.c \
	libop/analysis/scopes.h \
	libop/analysis/stores.c \
	libop/analysis/stores.h \
	libop/analysis/unit_stack.c \
	libop/analysis/unit_stack.h \
	libop/analysis/waste.c \
	libop/analysis/waste.h \
	libop/arch/x86.c \
	libop/arch/x86.h \
	libop/arch/x86_access.c \
	libop/arch/x86_access.h \
	libop/arch/x86_decode.h \
	libop/arch/x86_emulator.c \
	libop/arch/x86_emulator.h \
	libop/arch/x86_foresight.c \
	libop/arch/x86_foresight.h \
	libop/arch/x86_listing.c \
	libop/arch/x86_listing.h \
	libop/arch/x86_loops.c \
	libop/arch/x86_loops.h \
	libop/arch/x86_text.c \
	libop/arch/x86_traits.c \
	libop/arch/x86_traits.h \
	libop/attribute/allocations.c \
	libop/attribute/allocations.h \
	libop/attribute/cgroups.c \
	libop/attribute/cgroups.h \
	libop/attribute/context.c \
	libop/attribute/context.h \
	libop/attribute/heap.c \
	libop/attribute/heap.h \
	libop/attribute/ibs_log.c \
	libop/attribute/ibs_log.h \
	libop/attribute/ibs_unit.c \
	libop/attribute/ibs_unit.h \
	libop/attribute/import.c \
	libop/attribute/import.h \
	libop/attribute/modules.c \
	libop/attribute/modules.h \
	libop/attribute/namer.c \
	libop/attribute/namer.h \
	libop/attribute/objects.c \
	libop/attribute/objects.h \
	libop/attribute/recorder.c \
	libop/attribute/recorder.h \
	libop/attribute/schedule.c \
	libop/attribute/schedule.h \
	libop/attribute/sink.c \
	libop/attribute/sink.h \
	libop/attribute/tasks.c \
	libop/attribute/tasks.h \
	libop/attribute/timer_access.c \
	libop/attribute/timer_access.h \
	libop/base/alloc.c \
	libop/base/alloc.h \
	libop/base/bytes.h \
	libop/base/clock.h \
	libop/base/directory.c \
	libop/base/directory.h \
	libop/base/error.c \
	libop/base/error.h \
	libop/base/file.c \
	libop/base/file.h \
	libop/base/intern.c \
	libop/base/intern.h \
	libop/base/map.c \
	libop/base/map.h \
	libop/base/privilege.c \
	libop/base/privilege.h \
	libop/base/queue.c \
	libop/base/queue.h \
	libop/base/sort.c \
	libop/base/sort.h \
	libop/base/text.c \
	libop/base/text.h \
	libop/base/units.c \
	libop/base/units.h \
	libop/base/vec.c \
	libop/base/vec.h \
	libop/event/access.c \
	libop/event/access.h \
	libop/event/event.c \
	libop/event/event.h \
	libop/event/hardware.c \
	libop/event/hardware.h \
	libop/event/machine.c \
	libop/event/machine.h \
	libop/event/names.c \
	libop/event/names.h \
	libop/event/pfm.c \
	libop/event/pfm.h \
	libop/event/pmu.c \
	libop/event/pmu.h \
	libop/event/sampling.c \
	libop/event/sampling.h \
	libop/export/export.h \
	libop/export/folded.c \
	libop/export/xml.c \
	libop/export/xml_items.c \
	libop/export/xml_items.h \
	libop/image/debug_file.c \
	libop/image/debug_file.h \
	libop/image/demangle.c \
	libop/image/demangle.h \
	libop/image/elf_file.c \
	libop/image/elf_file.h \
	libop/image/elf_symbols.c \
	libop/image/elf_symbols.h \
	libop/image/fde_index.c \
	libop/image/fde_index.h \
	libop/image/fingerprint.c \
	libop/image/fingerprint.h \
	libop/image/guard.c \
	libop/image/guard.h \
	libop/image/image.c \
	libop/image/image.h \
	libop/image/jit_map.c \
	libop/image/jit_map.h \
	libop/image/kallsyms.c \
	libop/image/kallsyms.h \
	libop/image/kernel_cache.c \
	libop/image/kernel_cache.h \
	libop/image/locate.c \
	libop/image/locate.h \
	libop/image/proc_maps.c \
	libop/image/proc_maps.h \
	libop/image/resolver.c \
	libop/image/resolver.h \
	libop/image/source.c \
	libop/image/source.h \
	libop/image/symtab.c \
	libop/image/symtab.h \
	libop/image/variables.c \
	libop/image/variables.h \
	libop/profile/codec.c \
	libop/profile/codec.h \
	libop/profile/compact.c \
	libop/profile/compact.h \
	libop/profile/extract.c \
	libop/profile/extract.h \
	libop/profile/job.c \
	libop/profile/job.h \
	libop/profile/labels.c \
	libop/profile/labels.h \
	libop/profile/part.c \
	libop/profile/part.h \
	libop/profile/profile.c \
	libop/profile/profile.h \
	libop/profile/reader.c \
	libop/profile/reader.h \
	libop/profile/schema.c \
	libop/profile/schema.h \
	libop/profile/scribe.c \
	libop/profile/scribe.h \
	libop/profile/session.c \
	libop/profile/session.h \
	libop/report/accesses.c \
	libop/report/accesses.h \
	libop/report/arcs.c \
	libop/report/arcs.h \
	libop/report/catalog.c \
	libop/report/catalog.h \
	libop/report/confidence.c \
	libop/report/confidence.h \
	libop/report/difference.c \
	libop/report/difference.h \
	libop/report/filter.c \
	libop/report/filter.h \
	libop/report/group.c \
	libop/report/group.h \
	libop/report/histograms.c \
	libop/report/histograms.h \
	libop/report/library.c \
	libop/report/originals.c \
	libop/report/originals.h \
	libop/report/outline.c \
	libop/report/outline.h \
	libop/report/pairs.c \
	libop/report/pairs.h \
	libop/report/query.c \
	libop/report/query.h \
	libop/report/selection.c \
	libop/report/selection.h \
	libop/report/sharing.c \
	libop/report/sharing.h \
	libop/report/symbol_layout.c \
	libop/report/symbol_layout.h \
	libop/report/table.c \
	libop/report/table.h \
	libop/report/things.c \
	libop/report/things.h \
	libop/report/tree.c \
	libop/report/tree.h \
	libop/report/view.c \
	libop/report/view.h \
	libop/report/view_callgraph.c \
	libop/report/view_data.c \
	libop/report/view_ibs.c \
	libop/report/view_images.c \
	libop/report/view_imbalance.c \
	libop/report/view_memory.c \
	libop/report/view_redundancy.c \
	libop/report/view_reuse.c \
	libop/report/view_schedule.c \
	libop/report/view_sharing.c \
	libop/report/view_summary.c \
	libop/report/view_symbol_changes.c \
	libop/report/view_symbols.c \
	libop/report/view_tree.c \
	libop/report/view_tree_changes.c \
	libop/stream/data_source.c \
	libop/stream/data_source.h \
	libop/stream/order.c \
	libop/stream/order.h \
	libop/stream/perf_data.c \
	libop/stream/perf_data.h \
	libop/stream/perf_header.c \
	libop/stream/perf_header.h \
	libop/stream/record.c \
	libop/stream/record.h \
	libop/trace/blocks.c \
	libop/trace/blocks.h \
	libop/trace/callstack.c \
	libop/trace/callstack.h \
	libop/trace/cct.c \
	libop/trace/cct.h \
	libop/trace/code.c \
	libop/trace/code.h \
	libop/trace/control.c \
	libop/trace/data_map.c \
	libop/trace/data_map.h \
	libop/trace/drmemtrace.h \
	libop/trace/drmemtrace_decode.c \
	libop/trace/drmemtrace_files.c \
	libop/trace/drmemtrace_save.c \
	libop/trace/expand.c \
	libop/trace/oplens.h \
	libop/trace/protocol.h \
	libop/trace/records.c \
	libop/trace/shadow.c \
	libop/trace/shadow.h \
	libop/trace/store.c \
	libop/trace/store.h \
	libop/trace/stream.c \
	libop/trace/stream.h \
	libop/trace/tally.c \
	libop/trace/tally.h \
	libop/trace/threads.c \
	libop/trace/trace.c \
	libop/trace/trace.h \
	libop/trace/verdict.h \
	libop/unwind/expression.c \
	libop/unwind/expression.h \
	libop/unwind/rules.c \
	libop/unwind/rules.h \
	libop/unwind/space.c \
	libop/unwind/space.h \
	libop/unwind/walk.c \
	libop/unwind/walk.h

libcollect_a_SOURCES = \
	daemon/choice.c \
	daemon/choice.h \
	daemon/collector.c \
	daemon/collector.h \
	daemon/control.c \
	daemon/control.h \
	daemon/counters.c \
	daemon/counters.h \
	daemon/drain.c \
	daemon/drain.h \
	daemon/feed.c \
	daemon/feed.h \
	daemon/feed_sites.c \
	daemon/feed_waste.c \
	daemon/installed.c \
	daemon/installed.h \
	daemon/keeper.c \
	daemon/keeper.h \
	daemon/requests.c \
	daemon/requests.h \
	daemon/revive.c \
	daemon/revive.h \
	daemon/ring.c \
	daemon/ring.h \
	daemon/service.c \
	daemon/service.h \
	daemon/settings.c \
	daemon/settings.h \
	daemon/sizing.c \
	daemon/sizing.h \
	daemon/tracing.c \
	daemon/tracing.h \
	daemon/workload.c \
	daemon/workload.h

libcli_a_SOURCES = \
	utils/analysis_options.c \
	utils/analysis_options.h \
	utils/cli.c \
	utils/cli.h \
	utils/control_actions.c \
	utils/control_actions.h \
	utils/exact.c \
	utils/exact.h \
	utils/reading.c \
	utils/reading.h \
	utils/report_options.c \
	utils/report_options.h \
	utils/supervise.c \
	utils/supervise.h \
	utils/terminal.c \
	utils/terminal.h

tests_unit_run_SOURCES = \
	tests/unit/base.c \
	tests/unit/data.c \
	tests/unit/expression.c \
	tests/unit/foresight.c \
	tests/unit/ibs.c \
	tests/unit/lru.c \
	tests/unit/main.c \
	tests/unit/names.c \
	tests/unit/record.c \
	tests/unit/session.c \
	tests/unit/settings.c \
	tests/unit/suites.h \
	tests/unit/unwind.c

include libop/export/formats.am
include libop/export/html.am
include tests/fuzz/fuzz.am
include utils/tools.am
