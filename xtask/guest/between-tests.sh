# Runs between tests that each have the guest to themselves. It makes sure that the next one is
# alone, and prints the counters. The argument is that test's name.

# The test's traffic must stay inside the guest.
read -r flags </sys/class/net/eth0/flags
if [ $((flags & 1)) = 1 ]; then
	ip link set eth0 down || exit
fi

# End what the last test left running. Kernel threads have no executable.
for process in /proc/[0-9]*; do
	pid=${process#/proc/}
	if [ "$pid" != 1 ] && [ "$pid" != $$ ] && [ -e "$process/exe" ] &&
		! [ "$process/exe" -ef /runner ]; then
		kill -KILL "$pid"
	fi
done 2>/dev/null

echo "next test: $1" >/dev/kmsg

if [ -e /proc/ukl ]; then
	while read -r line; do
		echo "$line"
	done </proc/ukl
fi
