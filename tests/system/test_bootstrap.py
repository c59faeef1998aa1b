"""bootstrap, on a tiny project whose configure looks for one optional program."""

import shutil

from lab import SOURCE, need

CONFIGURE_AC = """
AC_INIT([tiny], [1])
AC_CHECK_PROG([FOUND], [an-optional-program], [yes], [no])
AC_SUBST([with_colour])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
"""


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_check_finds_what_has_been_installed_by_any_means(lab):
    need("autoreconf", "make")
    shutil.copy(SOURCE / "bootstrap", lab.path)
    (lab.path / "configure.ac").write_text(CONFIGURE_AC)
    (lab.path / "Makefile.in").write_text("all:\ncheck:\n\t@echo @FOUND@ @with_colour@\n")
    script(lab.path / "tests/fetch-readers", "")
    script(lab.path / "bin/dpkg-query", "echo install ok installed")  # so that apt is never run
    lab.env["PATH"] = f"{lab.path}/bin:{lab.env['PATH']}"
    lab.env = {name: value for name, value in lab.env.items() if not name.startswith("MAKE")}
    assert lab.run("./bootstrap", "check").stdout.split() == ["no"]

    lab.run("../configure", "--with-colour=red", cwd=lab.path / "build")
    script(lab.path / "bin/an-optional-program", "")
    assert lab.run("./bootstrap", "check").stdout.split() == ["yes", "red"]
