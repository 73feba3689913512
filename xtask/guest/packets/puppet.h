/*
 * The application of the packet tests. It does nothing but what the host tells it to.
 *
 * A command is a line of standard input: a name, and up to MAX_ARGUMENTS numbers. Its answer is one
 * line of standard output. A host is a number too: the last 32 bits of its address.
 */
#ifndef PUPPET_H
#define PUPPET_H

#include <netinet/in.h>

#define MAX_ARGUMENTS 28
#define MAX_SOCKETS 4096

/* Declares or defines a command. It prints its answer, without the newline. */
#define COMMAND(name) void do_##name(const long *arguments)

/* Ends the program if a step of its own has failed. Otherwise returns the step's result. */
#define MUST(call) must((long)(call), #call)
long must(long result, const char *call);

/* Prints a call's result, or the name of its error. */
void answer(long result);

/* addresses.c */
union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

void choose_address(const char *text);
void remove_chance(const char *interface_name);
void add_addresses(const char *interface_name);
union socket_address any_address(long port);
union socket_address host_address(long host, long port);
COMMAND(add_route);

/* clock.c */
void stop_clock(void);
void move_to_cpu(int cpu);
int last_cpu(void);
long ticks_since_boot(void);
COMMAND(tick);
COMMAND(align);

/* event_loop.c */
void open_epoll(void);
void watch(int fd);
COMMAND(watch_for);
COMMAND(poll);
COMMAND(prepare);
COMMAND(serve);
COMMAND(await_readable);
COMMAND(await_readable_busily);

/* interface.c */
void raise_interface(const char *mac);
void give_way(void);
void drain_transmit_ring(void);
COMMAND(await_frames);
COMMAND(await_carrier);
COMMAND(await_workers);
COMMAND(await_sent);
COMMAND(flush);
COMMAND(crowd);
COMMAND(mtu);

/* sockets.c */
void start_listening(int port);
void print_control_messages(struct msghdr *message);
COMMAND(accept);
COMMAND(connect);
COMMAND(read);
COMMAND(recv);
COMMAND(write);
COMMAND(send);
COMMAND(sendfile);
COMMAND(setsockopt);
COMMAND(getsockopt);
COMMAND(add_extension);
COMMAND(packet_options);
COMMAND(shutdown);
COMMAND(close);
COMMAND(abort);
COMMAND(batch);

/* statistics.c */
COMMAND(info);
COMMAND(charged);
COMMAND(network_counters);
COMMAND(ukl_counters);
COMMAND(free_memory);

/* stream.c */
void fill_from_stream(unsigned char *bytes, uint32_t offset, long length);
int open_stream_file(uint32_t offset, long size);
void print_bytes(const unsigned char *bytes, long count);

/* vectors.c */
COMMAND(writev);
COMMAND(sendmsg);
COMMAND(sendmmsg);
COMMAND(readv);
COMMAND(recvmsg);
COMMAND(recvmmsg);

/* watchers.c */
COMMAND(watch_twice);
COMMAND(take_second_events);
COMMAND(ask_for_sigio);
COMMAND(take_sigio);

#endif
