#!/busybox sh
# The guest's first process. The kernel's command line sets $modules and $programs, to directories
# of the host. Any failure ends it, and so the machine.
set -eu

/busybox mkdir -p /bin /dev /proc /host /changes /new
/busybox mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /*.ko; do insmod "$module"; done

# The root is the host's, for its tools, with all changes kept in memory.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new

cd /new
mkdir -p host persist lib/modules
mount -t proc proc proc
mount -t sysfs sys sys
mount -t devtmpfs dev dev
mkdir dev/pts dev/shm
mount -t devpts pts dev/pts
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount -t tmpfs -o mode=755 run run
mount -t tmpfs tmp tmp
mount -t ext4 /dev/vda persist
# The host's files are all under /host, also those that these mounts hide.
mount -o bind /host host
mount -o bind "/host$modules" lib/modules

# As udev would, make the devices whose modules load when they are opened, such as net/tun.
grep -hv '^#' lib/modules/*/modules.devname | while read -r _ name numbers; do
	major=${numbers%:*}
	case $name in */*) mkdir -p "dev/${name%/*}" ;; esac
	mknod "dev/$name" "${numbers%%[0-9]*}" "${major#?}" "${numbers#*:}"
done

mkdir run/bin
cp "/host$programs"/* run/bin

# The port appears when the host has answered its driver.
until [ -e dev/vport*p1 ]; do usleep 10000; done

# Unlike chroot in a child, switch_root moves the kernel's own calls of modprobe too.
# The shell that the host talks to stays the first process, and so collects orphans.
export PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp
unset modules programs
exec /busybox switch_root /new /bin/sh -c 'exec <>"$0" >&0; echo ready; exec /bin/sh' /dev/vport*p1
