# Builds Linux's net selftests as static programs, from tools/testing/selftests/net.
# The variables are those of glibc.mk. net/tests.sh runs them.

# These are quick, and wait for nothing but their own calls. Each has a test of its own name.
sample := bind_timewait bind_wildcard msg_oob reuseaddr_conflict reuseport_dualstack \
	sk_bind_sendto_listen sk_connect_zero_addr sk_so_peek_off socket tcp_inq
rest := bind_bhash epoll_busy_poll fin_ack_lat io_uring_zerocopy_tx ip_defrag \
	ip_local_port_range ipv6_flowlabel ipv6_flowlabel_mgr msg_zerocopy netlink-dumps nettest \
	psock_snd psock_tpacket reuseaddr_ports_exhausted reuseport_addr_any reuseport_bpf_cpu \
	rxtimestamp scm_pidfd scm_rights so_incoming_cpu stress_reuseport_listen \
	tcp_fastopen_backup_key tls txring_overwrite txtimestamp udpgso udpgso_bench_rx \
	udpgso_bench_tx unix_connect
scripts := ip_local_port_range.sh psock_snd.sh udpgso.sh
wanted := $(sample) $(if $(filter 1,$(EVERY)),$(rest) $(scripts))

vpath %.c af_unix

CFLAGS := -O1 -w -pthread -D_GNU_SOURCE= -Iheaders -I. -I.. -idirafter ../../../include

# The host's copies may be older than the tests.
headers := $(addprefix headers/,linux/io_uring.h linux/net_tstamp.h asm-generic/socket.h)

extra.epoll_busy_poll := -lcap
# These ask for a network namespace only to be alone, and each has the guest to itself.
$(foreach name,scm_rights so_incoming_cpu unix_connect,$(eval extra.$(name) := no-unshare.c))

all: $(wanted:%=$(OUT)/%)

$(OUT)/%.sh: %.sh
	cp $< $@

$(OUT)/%: %.c $(headers) no-unshare.c | patience
	$(CC) $(CFLAGS) $< $(extra.$*) $(RING) -o $@

# Some point releases pass tls_crypto_info_init() a fourth argument that it does not take.
$(OUT)/tls: tls.c $(headers) | patience
	$(CC) $(CFLAGS) $< $(RING) -o $@ 2>/dev/null || { \
		sed 's/^static void \(tls_crypto_info_init\)/static void (\1)/' $< >mended-tls.c && \
		$(CC) $(CFLAGS) '-Dtls_crypto_info_init(a,b,c,...)=(tls_crypto_info_init)(a,b,c)' \
			mended-tls.c $(RING) -o $@; }

# Under emulation, a case can take more than the 30 seconds that the tests' harness allows.
patience:
	sed -i 's/^\(#define TEST_TIMEOUT_DEFAULT\) .*/\1 240/' ../kselftest_harness.h

no-unshare.c:
	echo 'int unshare(int flags) { return 0; }' >$@

$(headers): headers/%: ../../../../include/uapi/%
	install -D $< $@

.DELETE_ON_ERROR:
