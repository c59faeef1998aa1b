# SPDX-License-Identifier: GPL-2.0-or-later
# For the kernel's own build, in arch/x86/model.
obj-y += amd.o cpus.o decode.o intel.o stepper.o truth.o
ccflags-y += -Werror -Wno-declaration-after-statement
