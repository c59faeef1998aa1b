dnl SPDX-License-Identifier: GPL-2.0-or-later
AC_PREREQ([2.69])
AC_INIT([oplens], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_SRCDIR([utils/operf.c])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST
AS_CASE([$host], [x86_64-*linux*], [], [AC_MSG_ERROR([oplens runs on x86-64 Linux, not on $host])])
: "${CFLAGS=-O3 -g}"
AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB

dnl OPLENS_LIBRARY(header, library, function, Debian package)
dnl Everything that is missing is named at once.
missing=
AC_DEFUN([OPLENS_LIBRARY], [
  found=no
  AC_CHECK_HEADER([$1], [m4_ifval([$2], [AC_CHECK_LIB([$2], [$3], [found=yes])], [found=yes])])
  AS_IF([test $found = no], [missing="$missing
  $1[]m4_ifval([$2], [ and lib$2]) (on Debian and Ubuntu: $4)"])
])
OPLENS_LIBRARY([gelf.h], [elf], [elf_begin], [libelf-dev])
OPLENS_LIBRARY([elfutils/libdw.h], [dw], [dwarf_cu_info], [libdw-dev])
OPLENS_LIBRARY([elfutils/debuginfod.h], [], [], [libdebuginfod-dev])
OPLENS_LIBRARY([perfmon/pfmlib.h], [pfm], [pfm_initialize], [libpfm4-dev])
OPLENS_LIBRARY([Zydis/Zydis.h], [Zydis], [ZydisDecoderDecodeFull], [libzydis-dev, version 4])
OPLENS_LIBRARY([libiberty/ansidecl.h], [iberty], [rust_demangle_callback], [libiberty-dev])
OPLENS_LIBRARY([zstd.h], [zstd], [ZSTD_compressCCtx], [libzstd-dev])
OPLENS_LIBRARY([libdeflate.h], [deflate], [libdeflate_zlib_decompress], [libdeflate-dev])
OPLENS_LIBRARY([lzma.h], [lzma], [lzma_stream_buffer_decode], [liblzma-dev])
OPLENS_LIBRARY([archive.h], [archive], [archive_read_new], [libarchive-dev])
OPLENS_LIBRARY([unistr.h], [unistring], [u8_strmbtouc], [libunistring-dev])
OPLENS_LIBRARY([protobuf-c/protobuf-c.h], [protobuf-c], [protobuf_c_message_pack], [libprotobuf-c-dev])
OPLENS_LIBRARY([sys/capability.h], [cap], [cap_fill], [libcap-dev])
OPLENS_LIBRARY([seccomp.h], [seccomp], [seccomp_load], [libseccomp-dev])
OPLENS_LIBRARY([xxhash.h], [], [], [libxxhash-dev])
AC_CHECK_DECL([PERF_FORMAT_LOST], [], [missing="$missing
  the headers of Linux 6.0 or later (on Debian and Ubuntu: linux-libc-dev)"],
  [[#include <linux/perf_event.h>]])
AC_CHECK_PROG([HELP2MAN], [help2man], [help2man])
AS_IF([test -z "$HELP2MAN"], [missing="$missing
  help2man"])
AC_CHECK_PROG([PROTOC_C], [protoc-c], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [missing="$missing
  protoc-c (on Debian and Ubuntu: protobuf-c-compiler)"])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([these are missing:$missing])])

AC_CHECK_PROG([PKG_CONFIG], [pkg-config], [pkg-config], [false])
AC_ARG_WITH([valgrind], [AS_HELP_STRING([--without-valgrind], [build without exact mode])])
AS_IF([test "$with_valgrind" != no && $PKG_CONFIG --exists valgrind], [
  VALGRIND_CFLAGS="$($PKG_CONFIG --cflags valgrind | sed 's/-I/-isystem /g') -DVGA_amd64=1"
  VALGRIND_CFLAGS="$VALGRIND_CFLAGS -DVGO_linux=1 -DVGP_amd64_linux=1 -DVGPV_amd64_linux_vanilla=1"
  VALGRIND_LIBS="$($PKG_CONFIG --libs valgrind) -lgcc-sup-amd64-linux"
  VALGRIND_LIBS="$VALGRIND_LIBS -Wl,-Ttext-segment=$($PKG_CONFIG --variable=valt_load_address valgrind)"
], [AC_MSG_WARN([exact mode is left out: it needs pkg-config and Valgrind with its headers])])
AC_SUBST([VALGRIND_CFLAGS])
AC_SUBST([VALGRIND_LIBS])
AM_CONDITIONAL([HAVE_VALGRIND], [test -n "$VALGRIND_LIBS"])

dnl Only `make check` needs these.
UNIT_LIBS=$($PKG_CONFIG --libs check libunwind 2>/dev/null)
AC_SUBST([UNIT_LIBS])
AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
  [$ac_path_PYTHON -c 'import pytest, xdist' 2>/dev/null &&
     ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:],
  [ac_cv_path_PYTHON=python3])
AC_SUBST([PYTHON], [$ac_cv_path_PYTHON])
AM_CONDITIONAL([CAN_TEST], [test -n "$UNIT_LIBS" && test "$PYTHON" != python3])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
