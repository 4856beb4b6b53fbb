#!/bin/sh
# install.sh DIR unpacks the container runtimes that "make test-runtimes" runs. It installs nothing on the machine, and starts no daemon.
set -eu
unpack=$(realpath "$(dirname "$0")/../unpack-debian.sh")
mkdir -p "$1"
# What another version of this script has unpacked may lack packages.
cmp -s "$0" "$1/install.sh" || { rm -f "$1"/*.done && cp "$0" "$1/install.sh"; }
cd "$1"
command -v micromamba >/dev/null || { echo "install micromamba first, for Kubernetes and podman 5 from conda-forge" >&2; exit 1; }

from_conda_forge() {
	name=$1
	shift
	[ -e "$name.done" ] || { rm -rf "$name" && micromamba create --quiet --yes --prefix "$PWD/$name" --override-channels --channel conda-forge "$@" && touch "$name.done"; }
}
from_conda_forge kubernetes kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
from_conda_forge podman podman=5.8 netavark=1.17
# Debian 12 has a crun that is too old for podman 5, and runc cannot run without cgroups.
from_conda_forge crun crun=1.27

"$unpack" debian docker.io containerd runc tini
"$unpack" firewalls ufw firewalld python3-firewall python3-nftables python3-dbus python3-gi gir1.2-glib-2.0 libgirepository-1.0-1 \
	dbus-daemon dbus-session-bus-common libdbus-1-3

# A kernel for QEMU's guests.
if [ ! -e guest.done ]; then
	rm -rf guest
	mkdir guest
	(cd guest && apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')" &&
		dpkg-deb --fsys-tarfile ./*.deb | tar --extract --wildcards --transform 's|.*/||' '*/vmlinuz-*' '*/virtio*.ko' '*failover.ko' &&
		mv vmlinuz-* vmlinuz && rm ./*.deb)
	touch guest.done
fi
