# SPDX-License-Identifier: GPL-2.0-or-later
AM_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -DHAVE_DECL_BASENAME=1 -DPKGLIBDIR='"$(pkglibdir)"'
AM_CFLAGS = -std=gnu11 -pthread -fPIC -fno-semantic-interposition $(WARNINGS)
AM_LDFLAGS = -Wl,--as-needed
libraries = -ldw -lelf -lpfm -lZydis -liberty -lzstd -ldeflate -llzma -larchive -lunistring \
	-lprotobuf-c -lcap -lseccomp -ldl -lm
ARFLAGS = cr
noinst_LIBRARIES = libibs.a libop.a libcollect.a libcli.a
LDADD = libcli.a libcollect.a libop.a libibs.a $(libraries)

bin_PROGRAMS = operf opreport ophelp opimport opcontrol oprofiled oparchive opannotate ocount opgprof
opannotate_SOURCES = utils/opannotate.c
ocount_SOURCES = utils/ocount.c
opgprof_SOURCES = utils/opgprof.c
oparchive_SOURCES = utils/oparchive.c
operf_SOURCES = utils/operf.c
opreport_SOURCES = utils/opreport.c
ophelp_SOURCES = utils/ophelp.c
opimport_SOURCES = utils/opimport.c
opcontrol_SOURCES = utils/opcontrol.c
oprofiled_SOURCES = utils/oprofiled.c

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
oprofiled.service: daemon/service/oprofiled.service.in Makefile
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

dist_doc_DATA = README.md CHANGELOG.md
manualdir = $(docdir)/doc
dist_manual_DATA = $(wildcard $(srcdir)/doc/*.md) doc/report.png
examplesdir = $(manualdir)/examples
dist_examples_DATA = doc/examples/lines.c doc/examples/lookup.c
EXTRA_DIST = debian tests/fetch-readers utils/completion.bash daemon/agent daemon/tracer libop/trace/oplens.map \
	libop/trace/oplens.pc.in bootstrap daemon/service/oprofiled.service.in doc/man tests/bench tests/programs tests/sessions tests/system tests/tools
CLEANFILES = $(man1_MANS) $(nodist_agent_DATA) $(nodist_unit_DATA) $(nodist_manual_DATA) \
	oplens-tracer oplens.pc liboplens.so.0

nodist_manual_DATA = doc/ibs-events.md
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
check-local: $(check_PROGRAMS)
	$(pytest) -n auto --maxprocesses 4 --dist loadscope -k '$(TESTS_MATCHING)' $(srcdir)/tests/system
else
check-local:
	@echo 'The tests need pkg-config, Check, libunwind, pytest and its xdist; install them and configure again.'
	@false
endif

.PHONY: bench
bench: all
	PATH='$(abs_builddir)':"$$PATH" $(python_here) $(srcdir)/tests/bench/run.py $(SUITES)

clean-local:
	rm -rf cache demo mypy readers

dist-hook:
	find $(distdir) \( -name __pycache__ -o -name '*.o' -o -name .deps -o -name .dirstamp \) \
		-prune -exec rm -rf {} +

libop_a_SOURCES =
include daemon/sources.am
include libibs/sources.am
include libop/analysis/sources.am
include libop/annotate/sources.am
include libop/arch/sources.am
include libop/attribute/sources.am
include libop/base/sources.am
include libop/event/sources.am
include libop/export/sources.am
include libop/image/sources.am
include libop/privilege/sources.am
include libop/profile/sources.am
include libop/report/sources.am
include libop/stream/sources.am
include libop/trace/sources.am
include libop/unwind/sources.am
include tests/unit/sources.am
include utils/sources.am
include utils/oplens-check.am
include daemon/agent/agent.am
include daemon/tracer/tracer.am
include libop/export/generated.am
include tests/fuzz/fuzz.am
include tests/kernels/kernels.am
