# SPDX-License-Identifier: GPL-2.0
# What the application can ask for that no system call offers.

obj-y += counters.o section.o pinned.o

# Line tables, for debuggers
ccflags-y += -g1
