#!/bin/sh
# unpack-debian.sh DIR PACKAGE... unpacks Debian packages into DIR, unless DIR has just these packages already.
# Installing the packages would start their daemons on this machine's own network.
set -eu
directory=$1
shift
[ "$(cat "$directory/packages" 2>/dev/null)" != "$*" ] || exit 0

rm -rf "$directory"
mkdir -p "$directory"
cd "$directory"
# A new machine has no package lists, and old lists name files that the mirror has dropped.
apt-get download -qq "$@" 2>/dev/null || { $([ "$(id -u)" = 0 ] || echo sudo) apt-get update -qq && apt-get download -qq "$@"; }
for package in *.deb; do
	dpkg-deb --extract "$package" .
	rm "$package"
done
echo "$*" >packages
