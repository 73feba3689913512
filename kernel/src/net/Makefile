# SPDX-License-Identifier: GPL-2.0
# The network's fast paths. reply.c is built as part of net/ipv4/tcp_output.c.
#
# This folder is built only with CONFIG_INET, so code outside it must test that
# option before it uses anything here.

obj-y += io.o tcp.o udp.o batch.o wire.o request.o

# Line tables, for debuggers
ccflags-y += -g1
