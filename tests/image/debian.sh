#!/bin/sh
# debian.sh DIR makes two Debian trees there: base, and system, which can boot. It needs root, and
# private mount and process namespaces. An interrupted run leaves nothing that passes for a tree.
set -eu
mkdir -p "$1"
cd "$1"

if [ ! -d base ]; then
	mirror=${MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 'Component: main' | head -n 1)}
	rm -rf partial
	debootstrap --variant=minbase bookworm partial "${mirror:?apt has no bookworm mirror; set MIRROR}"
	# As in Debian's container images, installing a package starts nothing.
	printf '#!/bin/sh\nexit 101\n' >partial/usr/sbin/policy-rc.d
	chmod 755 partial/usr/sbin/policy-rc.d
	cp /etc/hosts partial/etc/hosts
	rm -f partial/var/cache/apt/archives/*.deb
	mv partial base
fi

if [ ! -d system ]; then
	rm -rf partial
	cp -a base partial
	mount -t proc proc partial/proc
	chroot partial apt-get update
	DEBIAN_FRONTEND=noninteractive chroot partial apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
		systemd-sysv udev kmod iproute2 iputils-ping openvswitch-switch
	chroot partial apt-get clean
	umount partial/proc
	rm partial/usr/sbin/policy-rc.d
	mv partial system
fi
