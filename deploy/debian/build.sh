#!/bin/sh
# build.sh PROGRAM ARCHITECTURE VERSION DIR makes the Debian package in DIR. Run it at the top of the tree.
set -eu
program=$1 architecture=$2 version=$3 dir=$4
umask 022
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

install -D "$program" "$root/usr/bin/holdfast"
install -D -m 644 -t "$root/usr/lib/systemd/system" deploy/systemd/*
install -D -m 644 deploy/modules.conf "$root/usr/lib/modules-load.d/holdfast.conf"
install -D -m 644 deploy/default "$root/etc/default/holdfast"
install -D -m 644 -t "$root/usr/share/doc/holdfast" README.md
install -D -m 644 -t "$root/usr/share/doc/holdfast/docs" docs/*.md
install -D -m 644 -t "$root/usr/share/doc/holdfast/examples" examples/*
install -D -m 644 -t "$root/usr/share/holdfast" deploy/holdfast.schema.json deploy/alerts.yaml
# Upstream's runtimes look in the first, and Debian's in the second.
for plugins in opt/cni/bin usr/lib/cni; do
	mkdir -p "$root/$plugins"
	ln -s /usr/bin/holdfast "$root/$plugins/holdfast"
done
install -D -t "$root/usr/libexec/netavark" deploy/netavark/holdfast
# A read-only root cannot be given the mount point later.
mkdir "$root/persist"

size=$(du -sk --apparent-size "$root" | cut -f 1)
install -D -t "$root/DEBIAN" deploy/debian/postinst deploy/debian/prerm deploy/debian/postrm
sed -i "s/@UNITS@/$(sed -n 's/^Wants=//p' deploy/systemd/holdfast.target)/" "$root/DEBIAN/postinst" "$root/DEBIAN/prerm"
install -m 644 deploy/debian/conffiles "$root/DEBIAN"
sed "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$size/" deploy/debian/control >"$root/DEBIAN/control"
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$dir/holdfast_${version}_$architecture.deb"
