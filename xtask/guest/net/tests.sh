# Linux's net selftests, as this kernel can run them: `bash tests.sh NAME` runs test_NAME.
#
# Where one of Linux's scripts needs a namespace or a device that this kernel lacks, the function
# here runs its programs on loopback instead. Only those programs are in ring 0.
set -e

# The scripts expect to find the programs, and each other, in the working directory.
ln -s /ukl/* /net/* .

# These two come first, because other tests leave their ports in TIME_WAIT.
test_reuseaddr_ports_exhausted() {
	sysctl -q net.ipv4.ip_local_port_range="32768 32768" net.ipv4.ip_autobind_reuse=1
	./reuseaddr_ports_exhausted
}

test_ip_local_port_range() {
	sh ip_local_port_range.sh
}

# Programs that need nothing.
test_bind_timewait() { ./bind_timewait; }
test_bind_wildcard() { ./bind_wildcard; }
test_epoll_busy_poll() { ./epoll_busy_poll; }
test_msg_oob() { ./msg_oob; }
test_netlink_dumps() { ./netlink-dumps; }
test_psock_tpacket() { ./psock_tpacket; }
test_reuseaddr_conflict() { ./reuseaddr_conflict; }
test_reuseport_addr_any() { ./reuseport_addr_any; }
test_reuseport_bpf_cpu() { ./reuseport_bpf_cpu; }
test_reuseport_dualstack() { ./reuseport_dualstack; }
test_rxtimestamp() { ./rxtimestamp; }
test_scm_pidfd() { ./scm_pidfd; }
test_scm_rights() { ./scm_rights; }
test_sk_bind_sendto_listen() { ./sk_bind_sendto_listen; }
test_sk_connect_zero_addr() { ./sk_connect_zero_addr; }
test_sk_so_peek_off() { ./sk_so_peek_off; }
test_so_incoming_cpu() { ./so_incoming_cpu; }
test_socket() { ./socket; }
test_txring_overwrite() { ./txring_overwrite; }
test_unix_connect() { ./unix_connect; }

test_psock_snd() {
	bash psock_snd.sh
}

# AES-GCM is the only cipher in this kernel, and Linux 6.12 cannot change a connection's key.
OTHER_CIPHERS="12_chacha 13_chacha 13_sm4_gcm 13_sm4_ccm 12_aes_ccm 13_aes_ccm 12_aria_gcm
	12_aria_gcm_256"
REKEYING="rekey rekey_fail rekey_getsockopt rekey_peek rekey_peek_splice rekey_poll_delay
	rekey_poll_pending rekey_rx rekey_tx splice_rekey"
# These encrypt many megabytes, so they run with one kind of key only.
BULK="mutliproc_even mutliproc_readers mutliproc_writers mutliproc_sendpage_even
	mutliproc_sendpage_readers mutliproc_sendpage_writers"

test_tls() {
	./tls $(printf -- '-V %s ' $OTHER_CIPHERS) $(printf -- '-T %s ' $REKEYING $BULK)
}

test_tls_bulk() {
	./tls $(printf -- '-r tls.13_aes_gcm.%s ' $BULK)
}

test_tcp_inq() {
	./tcp_inq -4 -p 4974
	./tcp_inq -6 -p 4975
}

test_bind_bhash() {
	./bind_bhash 443 ipv6 ::1
}

# It runs until it is stopped, and prints a line for each connection that has stalled.
test_fin_ack_lat() {
	local status=0

	timeout -s KILL 3 ./fin_ack_lat >/tmp/stalls || status=$?
	[ $status = 137 ]
	[ ! -s /tmp/stalls ]
}

test_ip_defrag() {
	sysctl -q net.ipv4.ipfrag_high_thresh=9000000 net.ipv4.ipfrag_time=1
	sysctl -q net.ipv6.ip6frag_high_thresh=9000000 net.ipv6.ip6frag_time=1
	for options in -4 -4o -6 -6o; do
		./ip_defrag $options
	done
}

# A label outlives its socket, so each run takes a new one.
test_ipv6_flowlabel() {
	./ipv6_flowlabel_mgr
	sysctl -q net.ipv6.auto_flowlabels=0
	./ipv6_flowlabel -l 101
	sysctl -q net.ipv6.auto_flowlabels=1
	./ipv6_flowlabel -l 102
	./ipv6_flowlabel -l 103 -s
	sysctl -q net.ipv6.flowlabel_reflect=4 net.ipv4.ping_group_range="0 0"
	./ipv6_flowlabel -l 104 -p
	./ipv6_flowlabel -l 105 -p -s
}

test_nettest() {
	./nettest -B -r 127.0.0.1
	./nettest -B -r 127.0.0.1 -D
	./nettest -B -6 -r ::1
	./nettest -B -6 -r ::1 -D
}

test_stress_reuseport_listen() {
	sysctl -q net.ipv6.ip_nonlocal_bind=1
	./stress_reuseport_listen 300 80
}

refused_cookies() {
	nstat -asz TcpExtTCPFastOpenPassiveFail
}

# Each run makes 10,000 connections, so two stand for the script's sixteen.
test_tcp_fastopen_backup_key() {
	sysctl -q net.ipv4.tcp_fastopen=3
	for options in -4 -6sr; do
		ip tcp_metrics flush
		local before=$(refused_cookies)
		./tcp_fastopen_backup_key $options
		[ "$(refused_cookies)" = "$before" ]
	done
}

# Without netem there is no delay to measure, so any within ten seconds will do.
test_txtimestamp() {
	for request in "" -C -n; do
		for protocol in "" -u -r -R -P; do
			./txtimestamp $request $protocol -c 2 -t 10000000 -4 -L 127.0.0.1
			./txtimestamp $request $protocol -c 2 -t 10000000 -6 -L ::1
		done
	done
}

# The script's cases for an MTU of the device, and then of the route.
test_udpgso() {
	for options in "-4 -C" "-4 -C -s" "-4 -C -m" "-6 -C" "-6 -C -s" "-6 -C -m"; do
		./in_netns.sh bash udpgso.sh test_dev_mtu -- ./udpgso $options
	done
	for options in "-4 -c" "-6 -c"; do
		./in_netns.sh bash udpgso.sh test_route_mtu -- ./udpgso $options
	done
}

# Waits until a socket of the protocol $1 is bound to port 8000, and for TCP until it listens.
await_receiver() {
	until grep -Eq ':1F40 0+:0000 (0A|07)' /proc/net/$1 /proc/net/${1}6; do
		sleep 0.1
	done
}

# Runs the command after $1, the protocol, and $2, the IP version, against msg_zerocopy's receiver.
send_to_receiver() {
	local protocol=$1 version=$2 address=127.0.0.1
	shift 2

	if [ $version = 6 ]; then
		address=::1
	fi
	./msg_zerocopy -$version -t 3 -D $address -r $protocol &
	await_receiver $protocol
	"$@" -$version -t 1 -D $address $protocol
	wait $!
}

test_msg_zerocopy() {
	for version in 4 6; do
		for protocol in tcp udp; do
			send_to_receiver $protocol $version ./msg_zerocopy
			send_to_receiver $protocol $version ./msg_zerocopy -z
		done
	done
}

test_io_uring_zerocopy_tx() {
	for version in 4 6; do
		for mode in 1 2 3; do
			send_to_receiver udp $version ./io_uring_zerocopy_tx -m $mode -n 32
			send_to_receiver tcp $version ./io_uring_zerocopy_tx -m $mode -n 1
		done
	done
}

# Runs udpgso_bench's sender with the options after $1, which is the protocol.
bench() {
	local protocol=$1 tcp_option=
	shift

	if [ $protocol = tcp ]; then
		tcp_option=-t
	fi
	./udpgso_bench_rx $tcp_option &
	await_receiver $protocol
	./udpgso_bench_tx $tcp_option -l 1 "$@"
	# The TCP receiver ends with its connection.
	if [ $protocol = udp ]; then
		kill -INT $!
	fi
	wait $!
}

test_udpgso_bench() {
	for peer in "-4 -D 127.0.0.1" "-6 -D ::1"; do
		bench tcp $peer
		bench tcp $peer -z
		for options in "" "-S 0" "-S 0 -z -a" "-S 0 -T -a" "-S 0 -T -z -a"; do
			bench udp $peer $options
		done
	done
}

"test_$1"
