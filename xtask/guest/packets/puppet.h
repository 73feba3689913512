/*
 * The application of the packet tests. It does nothing but what the host tells it to.
 *
 * A command is a line of standard input: a name, and up to MAX_ARGUMENTS numbers. Its answer is one
 * line of standard output. An IPv4 address is a number too.
 */
#ifndef PUPPET_H
#define PUPPET_H

#include <netinet/in.h>

#define MAX_ARGUMENTS 4

/* Declares or defines a command. It prints its answer, without the newline. */
#define COMMAND(name) void do_##name(const long *arguments)

/* Ends the program if a step of its own has failed. Otherwise returns the step's result. */
#define MUST(call) must((long)(call), #call)
long must(long result, const char *call);

/* Prints a call's result, or the name of its error. */
void answer(long result);

/* clock.c */
void stop_clock(void);
void move_to_cpu(int cpu);
int last_cpu(void);
long ticks_since_boot(void);
COMMAND(tick);
COMMAND(align);

/* interface.c */
void raise_interface(const char *mac, const char *address);
struct sockaddr_in socket_address(long address, long port);
void drain_transmit_ring(void);
COMMAND(await_frames);
COMMAND(await_carrier);
COMMAND(await_workers);
COMMAND(await_sent);
COMMAND(flush);
COMMAND(crowd);
COMMAND(mtu);
COMMAND(add_route);

/* sockets.c */
void start_listening(int port);
COMMAND(accept);
COMMAND(connect);
COMMAND(read);
COMMAND(recv);
COMMAND(recvmsg);
COMMAND(write);
COMMAND(send);
COMMAND(poll);
COMMAND(setsockopt);
COMMAND(getsockopt);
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

#endif
