#!/bin/bash
# Runs the bundle `guest` under KVM, as root of a private network and mount namespace.
# $1 is the tool. Each function is one check, and the first that fails ends the script.
set -Eeuo pipefail
trap 'echo "line $LINENO has failed"; tail out errors' ERR
tool=$1
PATH=$PATH:/usr/sbin
ROUNDS=300
STREAMED_LINES=2000

run() { "$tool" run guest --timeout 600 "$@"; }
has() { grep -Eq -- "$1" "$2" || { echo "no '$1' in $2:"; cat "$2"; exit 1; }; }

a_quiet_boot_keeps_its_whole_log_and_has_kvms_clock() {
    run --kernel-log log -- /sys/devices/system/clocksource/clocksource0/available_clocksource >out 2>errors
    has kvm-clock out
    has 'Linux version' log
    has 'Hypervisor detected: KVM' log
    has 'Run /init' log
    [ ! -s errors ]
}

a_guest_that_kvm_cannot_run_ends() {
    run -- baffle 2>errors && exit 1
    has 'KVM cannot run this guest' errors
}

# /dev/null opens, but is no KVM.
a_failing_kvm_gives_way_to_emulation_unless_it_was_asked_for() {
    mount --bind /dev/null /dev/kvm
    run -- /proc/ukl >out 2>errors
    has 'mode shortcut' out
    has '^Emulating, which is slow: .*(kvm|KVM)' errors
    [ "$(wc -l <errors)" = 1 ]
    run --accel kvm -- /proc/ukl 2>errors && exit 1
    has 'KVM cannot start this guest' errors
    umount /dev/kvm
}

exchange() {
    exec 3<>/dev/tcp/192.168.77.2/7000
    for round in $(seq $ROUNDS); do
        echo "$round" >&3
        read -r -t 120 reply <&3
        [ "$reply" = "$round" ]
    done
}

two_queues_carry_flows_in_order_by_the_fast_paths() {
    ip tuntap add tap0 mode tap multi_queue
    ip address add 192.168.77.1/24 dev tap0
    ip link set tap0 up
    run --accel kvm --cpus 2 --tap tap0 --ip 192.168.77.2/24 -- echo >out & guest=$!
    until grep -qs listening out; do kill -0 $guest; sleep 0.5; done
    run --tap tap0 -- echo 2>errors && exit 1
    has 'another guest has the tap device' errors
    if [ -w /dev/vhost-net ] || [ -v UKL_IN_LAB ]; then
        [ "$(cat /proc/[0-9]*/task/*/comm 2>/dev/null | grep -c '^vhost-')" -ge 2 ]
    fi

    exchange & first=$!
    exchange
    exec 3>&-
    wait $first
    cmp - <(seq $STREAMED_LINES) </dev/tcp/192.168.77.2/7000
    wait $guest

    # Each flow has one CPU, and so one queue. Neither alone could account for these counts.
    for path in requests replies fast_sends; do
        [ "$(sed -n "s/^$path //p" out)" -gt $((ROUNDS * 3 / 2)) ] || has "more $path" out
    done
    for queue in 0 1; do
        has " [0-9]{3,} .*MSI.*-input\.$queue\$" out
    done
    nstat -asz TcpExtTCPOFOQueue >on_the_host
    has 'TCPOFOQueue +0 ' on_the_host
    grep ^TcpExt: out >netstat
    PROC_NET_NETSTAT=netstat nstat -asz TcpExtTCPOFOQueue >in_the_guest
    has 'TCPOFOQueue +0 ' in_the_guest
}

shift
for check in "$@"; do
    "$check"
    echo "passed: $check"
done
