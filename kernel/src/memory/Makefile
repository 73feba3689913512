# SPDX-License-Identifier: GPL-2.0
# The fast path for page faults.

obj-y += fault.o

# Line tables, for debuggers
ccflags-y += -g1
