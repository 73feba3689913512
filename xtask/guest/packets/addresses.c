/* The guest's addresses and routes, in either version of IP. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/ipv6.h>
#include <net/if.h>
#include <net/route.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "puppet.h"

#define A_DAY_IN_MILLISECONDS (24 * 60 * 60 * 1000)
#define PREFIX_LENGTH 64

/* Long enough for the guest to report the multicast group of a new address. */
#define REPORT_MICROSECONDS 40000

/* The host's network.rs has the same. */
static const struct in6_addr link_local = { .s6_addr = { 0xfe, 0x80, [15] = 1 } };

/* That of the application's sockets. */
static int family;
/* An IPv4 address is in its last 32 bits. */
static struct in6_addr guest;
static bool speaks_ipv6;
static int control_socket;
static int interface_index;

/* A mapped IPv4 address asks for IPv6 sockets on an IPv4 network. */
void choose_address(const char *text)
{
	if (inet_pton(AF_INET, text, &guest.s6_addr32[3])) {
		family = AF_INET;
	} else {
		MUST(inet_pton(AF_INET6, text, &guest) - 1);
		family = AF_INET6;
		speaks_ipv6 = !IN6_IS_ADDR_V4MAPPED(&guest);
	}
	control_socket = MUST(socket(speaks_ipv6 ? AF_INET6 : AF_INET, SOCK_DGRAM, 0));
}

static struct in6_addr ipv6_address(long host)
{
	struct in6_addr address = guest;

	address.s6_addr32[3] = htonl(host);
	return address;
}

static union socket_address ipv4_socket_address(long host, long port)
{
	return (union socket_address){
		.ipv4 = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(host), .sin_port = htons(port) },
	};
}

static union socket_address ipv6_socket_address(struct in6_addr address, long port)
{
	return (union socket_address){
		.ipv6 = { .sin6_family = AF_INET6, .sin6_addr = address, .sin6_port = htons(port) },
	};
}

union socket_address any_address(long port)
{
	if (family == AF_INET)
		return ipv4_socket_address(INADDR_ANY, port);
	return ipv6_socket_address(in6addr_any, port);
}

union socket_address host_address(long host, long port)
{
	if (family == AF_INET)
		return ipv4_socket_address(host, port);
	return ipv6_socket_address(ipv6_address(host), port);
}

static void configure(const char *folder, const char *interface_name, const char *name, long value)
{
	char path[128];
	int file;

	snprintf(path, sizeof(path), "/proc/sys/net/%s/%s/%s", folder, interface_name, name);
	file = MUST(open(path, O_WRONLY));
	MUST(dprintf(file, "%ld", value));
	close(file);
}

/* IPv6 sends packets of its own at random times, and a neighbour goes stale at one. */
void remove_chance(const char *interface_name)
{
	const int no_automatic_address = 1;

	configure("ipv6/conf", "all", "disable_ipv6", 1);
	configure("ipv4/neigh", interface_name, "base_reachable_time_ms", A_DAY_IN_MILLISECONDS);
	if (!speaks_ipv6)
		return;
	configure("ipv6/neigh", interface_name, "base_reachable_time_ms", A_DAY_IN_MILLISECONDS);
	configure("ipv6/conf", interface_name, "addr_gen_mode", no_automatic_address);
	configure("ipv6/conf", interface_name, "accept_ra", 0);
	configure("ipv6/conf", interface_name, "accept_dad", 0);
	/* A multicast group is then reported once, and with no random delay. */
	configure("ipv6/conf", interface_name, "mldv2_unsolicited_report_interval", 1);
	configure("ipv6", ".", "mld_qrv", 1);
	configure("ipv6/conf", interface_name, "disable_ipv6", 0);
}

/* Returns once the address can be used. */
static void add_ipv6_address(struct in6_addr address)
{
	struct in6_ifreq request = { address, PREFIX_LENGTH, interface_index };
	union socket_address local = ipv6_socket_address(address, 0);
	int probe = MUST(socket(AF_INET6, SOCK_DGRAM, 0));

	MUST(ioctl(control_socket, SIOCSIFADDR, &request));
	local.ipv6.sin6_scope_id = interface_index;
	while (bind(probe, &local.any, sizeof(local)))
		usleep(1000);
	close(probe);
}

/* The address's class gives the netmask. */
static void add_ipv4_address(const char *interface_name)
{
	struct ifreq request;

	snprintf(request.ifr_name, IFNAMSIZ, "%s", interface_name);
	request.ifr_addr = ipv4_socket_address(ntohl(guest.s6_addr32[3]), 0).any;
	MUST(ioctl(control_socket, SIOCSIFADDR, &request));
}

/* The interface must be up. */
void add_addresses(const char *interface_name)
{
	interface_index = if_nametoindex(interface_name);
	if (!speaks_ipv6) {
		add_ipv4_address(interface_name);
		return;
	}
	add_ipv6_address(link_local);
	add_ipv6_address(guest);
	usleep(REPORT_MICROSECONDS);
}

/* HOST GATEWAY */
COMMAND(add_route)
{
	const int flags = RTF_UP | RTF_HOST | RTF_GATEWAY;
	struct rtentry ipv4 = {
		.rt_flags = flags,
		.rt_dst = ipv4_socket_address(arguments[0], 0).any,
		.rt_gateway = ipv4_socket_address(arguments[1], 0).any,
	};
	struct in6_rtmsg ipv6 = {
		.rtmsg_flags = flags,
		.rtmsg_dst = ipv6_address(arguments[0]),
		.rtmsg_dst_len = 128,
		.rtmsg_gateway = ipv6_address(arguments[1]),
		.rtmsg_ifindex = interface_index,
	};

	answer(ioctl(control_socket, SIOCADDRT, speaks_ipv6 ? (void *)&ipv6 : &ipv4));
}
