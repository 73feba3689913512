# SPDX-License-Identifier: GPL-2.0
# Entering and leaving the kernel. hooks.S and macros.S are only included.

obj-y += gate.o frame.o trap.o smap.o iret.o dispatch.o task.o guard.o image.o boot.o
obj-y += root.o main_process.o reboot.o
obj-$(CONFIG_SECCOMP) += seccomp.o

# The entry code runs before tracing and the sanitizers are safe.
KASAN_SANITIZE_trap.o := n
KCOV_INSTRUMENT_trap.o := n
CFLAGS_trap.o += -fno-stack-protector
KASAN_SANITIZE_smap.o := n
KCOV_INSTRUMENT_smap.o := n
CFLAGS_smap.o += -fno-stack-protector

# Line tables, for debuggers
ccflags-y += -g1
asflags-y += -g
