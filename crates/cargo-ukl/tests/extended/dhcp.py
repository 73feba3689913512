"""Prints the kind, source, destination and transaction id of each DHCP message from tap0's guest."""

import socket

ETH_P_ALL = 3
UDP = 17
SERVER_PORT = 67
KINDS = {1: "discover", 3: "request"}

tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
tap.bind(("tap0", ETH_P_ALL))
print("watching", flush=True)
while True:
    packet = tap.recv(65536)
    is_udp = packet[0] == 0x45 and packet[9] == UDP
    if is_udp and int.from_bytes(packet[22:24], "big") == SERVER_PORT:
        source = socket.inet_ntoa(packet[12:16])
        destination = socket.inet_ntoa(packet[16:20])
        message = packet[28:]
        # The client's first option is the kind.
        print(KINDS[message[242]], source, destination, message[4:8].hex(), flush=True)
