/* The interface that leads to the scripted peer: its settings, and waiting until it is quiet. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "puppet.h"

/* A marker is a frame that tells the peer when the frames before it were sent. */
#define MARKER_TYPE 0x88b5
/* A filler is a frame that only takes up room. */
#define FILLER_TYPE 0x88b6

struct marker {
	uint32_t ticks;
	/* Whether it ends a flush. */
	uint32_t is_last;
};

static struct ifreq interface;
static int control_socket;
/* These have no protocol, so they receive nothing, and turn no fast path off. */
static int filler_socket;
static int marker_socket;
static int interface_index;
static int received_file;
static int sent_file;
static int load_file;
static int changes_file;
static long carrier_changes;
/* How many frames had left when the last marker had. */
static long marked_frames;

static int open_attribute(const char *name)
{
	char path[128];

	snprintf(path, sizeof(path), "/sys/class/net/%s/%s", interface.ifr_name, name);
	return MUST(open(path, O_RDONLY));
}

static long read_number(int file)
{
	char text[32] = "";

	MUST(pread(file, text, sizeof(text) - 1, 0));
	return atol(text);
}

static void find_interface(const char *mac)
{
	for (int number = 0;; number++) {
		char address[32] = "";
		int file;

		snprintf(interface.ifr_name, IFNAMSIZ, "eth%d", number);
		file = open_attribute("address");
		MUST(read(file, address, strlen(mac)));
		close(file);
		if (!strcmp(address, mac))
			return;
	}
}

static void open_packet_sockets(void)
{
	const int plenty = 1 << 24;

	marker_socket = MUST(socket(AF_PACKET, SOCK_DGRAM, 0));
	filler_socket = MUST(socket(AF_PACKET, SOCK_DGRAM, 0));
	MUST(setsockopt(filler_socket, SOL_SOCKET, SO_SNDBUFFORCE, &plenty, sizeof(plenty)));
}

/* Soon after boot, a card can count as running while it still has no carrier. So both are asked. */
static void await_link(void)
{
	int carrier_file = open_attribute("carrier");

	do {
		usleep(1000);
		MUST(ioctl(control_socket, SIOCGIFFLAGS, &interface));
	} while (!read_number(carrier_file) || !(interface.ifr_flags & IFF_RUNNING));
	close(carrier_file);
}

void raise_interface(const char *mac)
{
	find_interface(mac);
	remove_chance(interface.ifr_name);
	interface_index = if_nametoindex(interface.ifr_name);
	received_file = open_attribute("statistics/rx_packets");
	sent_file = open_attribute("statistics/tx_packets");
	load_file = MUST(open("/proc/loadavg", O_RDONLY));
	control_socket = MUST(socket(AF_INET, SOCK_DGRAM, 0));
	open_packet_sockets();

	/* The device must drop no frame, since the host counts on each being received. */
	interface.ifr_flags = IFF_UP | IFF_BROADCAST | IFF_PROMISC;
	MUST(ioctl(control_socket, SIOCSIFFLAGS, &interface));
	await_link();
	add_addresses(interface.ifr_name);
	changes_file = open_attribute("carrier_changes");
	carrier_changes = read_number(changes_file);
}

static void broadcast(int fd, int type, const void *content, size_t size)
{
	const struct sockaddr_ll everyone = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(type),
		.sll_ifindex = interface_index,
		.sll_halen = ETH_ALEN,
		.sll_addr = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff },
	};

	MUST(sendto(fd, content, size, 0, (const void *)&everyone, sizeof(everyone)));
}

/* Lets another task run, and another CPU: emulated ones take turns, and `pause` ends a turn. */
void give_way(void)
{
	sched_yield();
	__builtin_ia32_pause();
}

static int unsent_bytes(int fd)
{
	int bytes;

	MUST(ioctl(fd, SIOCOUTQ, &bytes));
	return bytes;
}

/* Sends a marker, and waits until the driver has freed it, and so every frame before it. */
static void send_marker(bool is_last)
{
	const struct marker marker = { ticks_since_boot(), is_last };

	broadcast(marker_socket, MARKER_TYPE, &marker, sizeof(marker));
	while (unsent_bytes(marker_socket))
		give_way();
	marked_frames = read_number(sent_file);
}

/* Freeing a frame can make TCP send another. So this goes on until a marker has left alone. */
void drain_transmit_ring(void)
{
	long before;

	do {
		before = marked_frames;
		send_marker(false);
	} while (marked_frames != before + 1);
}

static int runnable_tasks(void)
{
	char text[64] = "";
	int count;

	MUST(pread(load_file, text, sizeof(text) - 1, 0));
	MUST(sscanf(text, "%*s %*s %*s %d", &count) - 1);
	return count;
}

/* Waits until the kernel's workers have done what was left to them. */
COMMAND(await_workers)
{
	while (runnable_tasks() > 1)
		give_way();
}

/* Sends all that can be sent, and then a marker that says so. */
COMMAND(flush)
{
	drain_transmit_ring();
	send_marker(true);
}

/* COUNT: waits until that many frames have left since the last marker, and keeps the CPU. */
COMMAND(await_sent)
{
	while (read_number(sent_file) < marked_frames + arguments[0])
		;
}

/* COUNT: puts that many fillers in the ring. */
COMMAND(crowd)
{
	for (long i = 0; i < arguments[0]; i++)
		broadcast(filler_socket, FILLER_TYPE, "", 1);
}

/* COUNT: waits until the kernel has dealt with COUNT frames since boot. */
COMMAND(await_frames)
{
	while (read_number(received_file) < arguments[0])
		give_way();
}

/* Waits until the kernel has dealt with the next change of the carrier. */
COMMAND(await_carrier)
{
	int carrier_file = open_attribute("carrier");

	while (read_number(changes_file) == carrier_changes)
		give_way();
	carrier_changes = read_number(changes_file);
	/* A read of that file spins while a worker holds the network's lock, and no tick ends that. */
	do_await_workers(NULL);
	/* This makes the kernel act on the change now, and not a second later. */
	read_number(carrier_file);
	close(carrier_file);
}

/* BYTES */
COMMAND(mtu)
{
	interface.ifr_mtu = arguments[0];
	answer(ioctl(control_socket, SIOCSIFMTU, &interface));
}
