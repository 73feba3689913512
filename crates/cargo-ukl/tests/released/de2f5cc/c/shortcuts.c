/* Uses every function, macro and structure of ukl-shortcuts.h, in shortcut mode. */
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ukl-shortcuts.h>
#include <unistd.h>

static_assert(UKL_MODE_LINUX == 0 && UKL_MODE_BASE == 1, "modes");
static_assert(UKL_MODE_BYPASS == 2 && UKL_MODE_SHORTCUT == 3, "modes");
static_assert(UKL_BYPASS_OFF == 0 && UKL_BYPASS_ON == 0x7fffffff, "bypass settings");
static_assert(UKL_SECTION_MAX_NS == 1000000000, "the longest budget");

/* Later releases may add counters, but only at the end. */
#define COUNTER_AT(index, name) \
	static_assert(offsetof(struct ukl_counters, name) == 8 * (index), #name)
COUNTER_AT(0, full);
COUNTER_AT(1, bypass);
COUNTER_AT(2, bypass_exit_work);
COUNTER_AT(3, tcp_send);
COUNTER_AT(4, tcp_recv);
COUNTER_AT(5, udp_send);
COUNTER_AT(6, udp_recv);
COUNTER_AT(7, fallback);
COUNTER_AT(8, leaf);
COUNTER_AT(9, ret);
COUNTER_AT(10, deferred);
COUNTER_AT(11, overruns);
COUNTER_AT(12, batched);
COUNTER_AT(13, requests);
COUNTER_AT(14, replies);

static int ring(void)
{
	unsigned short cs;

	__asm__("mov %%cs, %0" : "=r"(cs));
	return cs & 3;
}

static struct ukl_counters counters(void)
{
	struct ukl_counters now;

	assert(ukl_get_counters(&now, sizeof(now)) == 0);
	return now;
}

/* A socket on a free loopback port, whose address it stores. */
static int bound_socket(int type, struct sockaddr_in *address)
{
	socklen_t size = sizeof(*address);
	int fd = socket(AF_INET, type, 0);

	*address = (struct sockaddr_in){ .sin_family = AF_INET };
	address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	assert(bind(fd, (struct sockaddr *)address, size) == 0);
	assert(getsockname(fd, (struct sockaddr *)address, &size) == 0);
	return fd;
}

static void check_tcp(void)
{
	struct sockaddr_in address;
	int listener = bound_socket(SOCK_STREAM, &address);
	int client = socket(AF_INET, SOCK_STREAM, 0);
	char text[9] = "";
	struct iovec sent[] = { { "one", 3 }, { "other", 5 } };
	struct iovec received[] = { { text, 6 }, { text + 6, 2 } };

	assert(listen(listener, 1) == 0);
	assert(connect(client, (struct sockaddr *)&address, sizeof(address)) == 0);
	int server = accept(listener, NULL, NULL);
	struct ukl_counters before = counters();

	assert(ukl_tcp_send(client, "ping", 4, MSG_NOSIGNAL) == 4);
	assert(ukl_tcp_recv(server, text, 4, MSG_WAITALL) == 4);
	assert(strcmp(text, "ping") == 0);
	assert(ukl_tcp_sendv(server, sent, 2, 0) == 8);
	assert(ukl_tcp_recvv(client, received, 2, MSG_WAITALL) == 8);
	assert(strcmp(text, "oneother") == 0);
	assert(counters().tcp_send == before.tcp_send + 2);
	assert(counters().tcp_recv == before.tcp_recv + 2);

	assert(ukl_tcp_recv(server, text, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
}

static void check_udp(void)
{
	struct sockaddr_in sender_address, receiver_address, from;
	int sender = bound_socket(SOCK_DGRAM, &sender_address);
	int receiver = bound_socket(SOCK_DGRAM, &receiver_address);
	socklen_t size = sizeof(from);
	struct ukl_counters before = counters();
	char text[8] = "";

	assert(ukl_udp_send(sender, "ping", 4, 0, (struct sockaddr *)&receiver_address, size) == 4);
	assert(ukl_udp_recv(receiver, text, sizeof(text), 0, (struct sockaddr *)&from, &size) == 4);
	assert(strcmp(text, "ping") == 0 && from.sin_port == sender_address.sin_port);
	assert(counters().udp_send == before.udp_send + 1);
	assert(counters().udp_recv == before.udp_recv + 1);
}

static void check_fallback(void)
{
	struct ukl_counters before = counters();
	int pair[2];

	assert(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	assert(ukl_tcp_send(pair[0], "ping", 4, 0) == 4);
	assert(counters().fallback > before.fallback);
}

static void make_calls(void)
{
	for (int call = 0; call < 100; call++)
		getppid();
}

static void check_bypass(void)
{
	struct ukl_counters before = counters();

	make_calls();
	assert(counters().bypass > before.bypass + 90);

	assert(ukl_set_bypass(UKL_BYPASS_OFF) == UKL_BYPASS_ON);
	make_calls();
	assert(counters().full > before.full + 90);

	/* A number of calls runs out. */
	assert(ukl_set_bypass(10) == UKL_BYPASS_OFF);
	make_calls();
	assert(ukl_set_bypass(UKL_BYPASS_ON) == UKL_BYPASS_OFF);
	assert(ukl_set_bypass(-1) == -1 && errno == EINVAL);
}

static void check_batching(void)
{
	assert(ukl_set_batching(1) == 0);
	assert(ukl_set_batching(0) == 1);
}

static volatile sig_atomic_t signalled;

static void note_signal(int number)
{
	signalled = number;
}

static void check_sections(void)
{
	uint64_t overruns = counters().overruns;
	long token = ukl_section_begin(UKL_SECTION_MAX_NS);

	assert(token > 0);
	signal(SIGUSR1, note_signal);
	raise(SIGUSR1);
	/* On a slow host, the budget can run out first. */
	assert(!signalled || counters().overruns > overruns);
	ukl_section_end(token);
	assert(signalled == SIGUSR1);
	assert(ukl_section_begin(UKL_SECTION_MAX_NS + 1) == -1 && errno == EINVAL);
}

static void check_pinned_memory(void)
{
	size_t size = 64 << 10;
	char *buffer = ukl_pinned_alloc(size);

	assert(buffer && buffer[0] == 0 && buffer[size - 1] == 0);
	assert(getcwd(buffer, size) && strcmp(buffer, "/") == 0);
	assert(ukl_pinned_free(buffer, size) == 0);
}

static void check_kernel_calls(void)
{
	const uintptr_t no_arguments[6] = { 0 };

	assert(UKL_KERNEL_CALL(int_pow, 2, 10) == 1024);
	assert(ukl_kernel_call(NULL, no_arguments) == -1 && errno == ENOSYS);
}

/* The manifest's `link-flags` put this in the place of glibc's function. */
int __real_getpagesize(void);
static volatile int wrapped_calls;

int __wrap_getpagesize(void)
{
	wrapped_calls++;
	return __real_getpagesize();
}

static void check_build_flags(void)
{
	int (*volatile page_size)(void) = getpagesize;

	assert(FROM_FLAGS == 7);
	assert(page_size() == 4096 && wrapped_calls > 0);
}

int main(void)
{
	assert(ring() == 0);
	assert(ukl_mode() == UKL_MODE_SHORTCUT);
	check_tcp();
	check_udp();
	check_fallback();
	check_bypass();
	check_batching();
	check_sections();
	check_pinned_memory();
	check_kernel_calls();
	check_build_flags();
	puts("the C interface works in ring 0");
	return 0;
}
