#!/bin/sh
# Stands in for the selftests' script of this name, which runs a command in a new network
# namespace. This kernel has only one, so put back what the tests change in it.
set -e

ip -batch - <<END
link set lo down
address flush dev lo
link set lo mtu 65536 up
END

SETTINGS="ipv4/conf/lo/accept_local ipv4/ip_autobind_reuse ipv4/ip_local_port_range
	ipv4/ping_group_range ipv4/tcp_fastopen ipv4/tcp_tw_reuse ipv6/auto_flowlabels
	ipv6/flowlabel_reflect ipv6/ip_nonlocal_bind"
DEFAULTS=/run/network-defaults

if [ ! -e $DEFAULTS ]; then
	sysctl $(printf 'net/%s ' $SETTINGS) >$DEFAULTS
fi
sysctl -q -p $DEFAULTS

exec "$@"
