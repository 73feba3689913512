# SPDX-License-Identifier: GPL-2.0

# Each of these uses only those before it.
obj-y += mode.o
obj-y += services/
obj-y += memory/
obj-$(CONFIG_INET) += net/
obj-y += entry/

# The application's own kernel code, if it has any
obj-y += app/

# Line tables, so that a debugger can step from the application into this code.
# Each folder asks for its own, which leaves app/ with the kernel's usual flags.
ccflags-y += -g1
