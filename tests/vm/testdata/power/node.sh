# What a node's init does. It gives the services no config: they must find theirs on the disk.

# Only a sync takes anything to the disk, so neither a pass nor a failure is a timer's doing.
mount -o remount,commit=3600 /persist
echo 0 >/proc/sys/vm/dirty_writeback_centisecs

ip link add eth0 type veth peer name far0
ip link set far0 up
holdfast run >/run/node.log 2>&1 &
