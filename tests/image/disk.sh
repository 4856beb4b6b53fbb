#!/bin/sh
# disk.sh ROOT KERNEL DIR makes DIR/root.img, persist.img and initramfs from a Debian tree that has
# the package, and an unpacked kernel. Run it in its own directory.
set -eu
root=$1 kernel=$2 dir=$3

cp -r --no-preserve=ownership testdata/root/. "$root"
# Without its driver, the NVMe card is unbound at boot, as an accelerator is.
tar -C "$kernel/lib" -c --exclude nvme --exclude gpu --exclude media --exclude sound --exclude wireless --exclude scsi \
	--exclude infiniband --exclude usb --exclude staging modules | tar -C "$root/usr/lib" -x --no-same-owner
depmod -b "$root" "$(ls "$kernel/lib/modules")"
systemctl --quiet --root "$root" enable shell.service workload.service
systemctl --quiet --root "$root" mask getty.target timers.target e2scrub_reap.service
: >"$root/etc/machine-id"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
ln -sf /run/holdfast/resolv.conf "$root/etc/resolv.conf"
cat /proc/sys/kernel/random/uuid >"$root/etc/openvswitch/system-id.conf"
mkfs.ext4 -q -O ^has_journal -d "$root" "$dir/root.img" 1500M
mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 "$dir/persist.img" 128M

staging=$dir/staging
mkdir "$staging"
cp "$(command -v busybox)" "$staging"
install testdata/init "$staging"
(cd "$kernel" && grep -E '/(virtio_(pci|blk|net)|crc32c_generic|ext4)\.ko:' lib/modules/*/modules.dep | tr ': ' '\n' | grep . | sort -u |
	sed "s|^|$(echo lib/modules/*)/|" | xargs cp --parents -t "$staging" lib/modules/*/modules.dep)
(cd "$staging" && find . | cpio --quiet --create --format=newc --owner=0:0) >"$dir/initramfs"
