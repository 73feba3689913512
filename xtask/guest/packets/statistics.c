/* What the kernel reports of a socket and of itself. Most answers are words of the form NAME=VALUE. */
#include <fcntl.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "puppet.h"

static const char *const memory_names[SK_MEMINFO_VARS] = {
	[SK_MEMINFO_RMEM_ALLOC] = "rmem_alloc",
	[SK_MEMINFO_RCVBUF] = "rcvbuf",
	[SK_MEMINFO_WMEM_ALLOC] = "wmem_alloc",
	[SK_MEMINFO_SNDBUF] = "sndbuf",
	[SK_MEMINFO_FWD_ALLOC] = "fwd_alloc",
	[SK_MEMINFO_WMEM_QUEUED] = "wmem_queued",
	[SK_MEMINFO_OPTMEM] = "optmem",
	[SK_MEMINFO_BACKLOG] = "backlog",
	[SK_MEMINFO_DROPS] = "drops",
};

static void get_memory(int fd, unsigned int memory[SK_MEMINFO_VARS])
{
	socklen_t size = SK_MEMINFO_VARS * sizeof(*memory);

	MUST(getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size));
}

/* FD: its TCP_INFO and SO_MEMINFO. */
COMMAND(info)
{
	unsigned int memory[SK_MEMINFO_VARS];
	struct tcp_info info;
	socklen_t size = sizeof(info);

	MUST(getsockopt(arguments[0], IPPROTO_TCP, TCP_INFO, &info, &size));
#define SHOW(name) printf(#name "=%llu ", (unsigned long long)info.tcpi_##name)
	SHOW(state);
	SHOW(ca_state);
	SHOW(retransmits);
	SHOW(probes);
	SHOW(backoff);
	SHOW(options);
	SHOW(snd_wscale);
	SHOW(rcv_wscale);
	SHOW(delivery_rate_app_limited);
	SHOW(rto);
	SHOW(ato);
	SHOW(snd_mss);
	SHOW(rcv_mss);
	SHOW(unacked);
	SHOW(sacked);
	SHOW(lost);
	SHOW(retrans);
	/* Before the first segment has come, these count from boot. */
	if (info.tcpi_segs_in) {
		SHOW(last_data_sent);
		SHOW(last_data_recv);
		SHOW(last_ack_recv);
	}
	SHOW(pmtu);
	SHOW(rcv_ssthresh);
	SHOW(rtt);
	SHOW(rttvar);
	SHOW(snd_ssthresh);
	SHOW(snd_cwnd);
	SHOW(advmss);
	SHOW(reordering);
	SHOW(rcv_rtt);
	SHOW(rcv_space);
	SHOW(total_retrans);
	SHOW(pacing_rate);
	SHOW(max_pacing_rate);
	SHOW(bytes_acked);
	SHOW(bytes_received);
	SHOW(segs_out);
	SHOW(segs_in);
	SHOW(notsent_bytes);
	SHOW(min_rtt);
	SHOW(data_segs_in);
	SHOW(data_segs_out);
	SHOW(delivery_rate);
	SHOW(busy_time);
	SHOW(rwnd_limited);
	SHOW(sndbuf_limited);
	SHOW(delivered);
	SHOW(delivered_ce);
	SHOW(bytes_sent);
	SHOW(bytes_retrans);
	SHOW(dsack_dups);
	SHOW(reord_seen);
	SHOW(rcv_ooopack);
	SHOW(snd_wnd);

	get_memory(arguments[0], memory);
	for (int i = 0; i < SK_MEMINFO_VARS; i++)
		printf("%s=%u ", memory_names[i], memory[i]);
}

/* FD: the bytes that its two queues are charged for. */
COMMAND(charged)
{
	unsigned int memory[SK_MEMINFO_VARS];

	get_memory(arguments[0], memory);
	answer(memory[SK_MEMINFO_RMEM_ALLOC] + memory[SK_MEMINFO_WMEM_QUEUED]);
}

/* The file has pairs of lines, of names and then of values. Each line begins with "GROUP:". */
static void print_table(const char *path)
{
	FILE *file = fopen(path, "r");
	char name_line[4096];
	char value_line[4096];

	MUST(file ? 0 : -1);
	while (fgets(name_line, sizeof(name_line), file) &&
	       fgets(value_line, sizeof(value_line), file)) {
		char *names = name_line;
		char *values = value_line;
		const char *group = strsep(&names, " ");

		strsep(&values, " ");
		while (names && *names) {
			const char *name = strsep(&names, " \n");
			const char *value = strsep(&values, " \n");

			if (atol(value) > 0)
				printf("%s%s=%s ", group, name, value);
		}
	}
	fclose(file);
}

/* Each line of the file, if there is one, has a name and a value. */
static void print_list(const char *path)
{
	FILE *file = fopen(path, "r");
	char value[32];
	char name[64];

	if (!file)
		return;
	while (fscanf(file, "%63s %31s", name, value) == 2)
		if (atol(value) > 0)
			printf("%s=%s ", name, value);
	fclose(file);
}

/* Those that are above 0. */
COMMAND(network_counters)
{
	print_table("/proc/net/snmp");
	print_table("/proc/net/netstat");
	print_list("/proc/net/snmp6");
}

/* Those that are above 0. Linux has none. */
COMMAND(ukl_counters)
{
	print_list("/proc/ukl");
}

/* The free bytes, with those on each CPU's own lists, which /proc/meminfo leaves out. */
COMMAND(free_memory)
{
	int refresh = MUST(open("/proc/sys/vm/stat_refresh", O_WRONLY));
	long total = 0;
	char line[256];
	FILE *zones;

	MUST(write(refresh, "1", 1));
	close(refresh);
	zones = fopen("/proc/zoneinfo", "r");
	MUST(zones ? 0 : -1);
	while (fgets(line, sizeof(line), zones)) {
		long pages;

		if (sscanf(line, " pages free %ld", &pages) == 1 || sscanf(line, " count: %ld", &pages) == 1)
			total += pages;
	}
	fclose(zones);
	answer(total * getpagesize());
}
