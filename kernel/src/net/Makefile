# SPDX-License-Identifier: GPL-2.0
# The network's fast paths.
#
# This folder is built only with CONFIG_INET, so code outside it must test that
# option before it uses anything here.
#
# Some files call static functions of Linux's, and so are built as part of
# its own files, which include them:
#   calls/poll.c	fs/eventpoll.c
#   tcp/predict.c	net/ipv4/tcp_input.c
#   tcp/push.c		net/ipv4/tcp_output.c
#   tcp/reply.c		net/ipv4/tcp_output.c
#   tcp/send.c		net/ipv4/tcp_output.c
#   virtio/ring.c	drivers/virtio/virtio_ring.c
#   virtio/fast_frame.c	drivers/net/virtio_net.c
#   virtio/poll.c	drivers/net/virtio_net.c
#   virtio/receive.c	drivers/net/virtio_net.c
#   virtio/sent.c	drivers/net/virtio_net.c
#   virtio/transmit.c	drivers/net/virtio_net.c

obj-y += calls/io.o calls/sendfile.o calls/tcp.o calls/udp.o calls/vectors.o
obj-y += tcp/read.o
obj-y += ip/input.o ip/output.o
obj-y += alarm.o busy.o misses.o spares.o
obj-y += virtio/batch.o

# Line tables, for debuggers
subdir-ccflags-y += -g1
