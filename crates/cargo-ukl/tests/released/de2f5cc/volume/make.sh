# Makes the volume `disk` as the release's `volume create --size 16M` did, and fills it.
truncate -s 16M disk
mke2fs -q -F -t ext4 -T default -m 0 -E root_owner=0:0 disk

echo 'an old entry' >journal
seq 200000 >numbers
debugfs -w -f - disk <<END
write journal journal
mkdir folder
cd folder
write numbers numbers
cd /
symlink link folder/numbers
END
