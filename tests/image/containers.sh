#!/bin/sh
# containers.sh DIR VERSION builds both targets of the Dockerfile into DIR/containers, on the trees of
# debian.sh and with no registry. It needs root and a private mount namespace, at the top of the tree.
set -eu
dir=$1 version=$2
cache=$(go env GOCACHE)
mkdir -p "$cache"
rm -rf "$dir/containers"
# buildah writes here whatever its flags say.
resolvers=$(cat /etc/resolv.conf) resolver_file=$(readlink -f /etc/resolv.conf)
for private in /run /var/lib/containers; do mount --mkdir -t tmpfs private $private; done
[ -e "$resolver_file" ] || echo "$resolvers" | install -D -m 644 /dev/stdin "$resolver_file"
buildah() { command buildah --root "$dir/containers" --runroot /run/containers --storage-driver vfs "$@"; }

base=$(buildah from scratch)
buildah add --quiet "$base" "$dir/base" /
buildah add --quiet "$base" /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# With this machine's Go and its caches mounted, the same image stands in for Go's.
buildah config --env PATH=/usr/local/go/bin:/usr/sbin:/usr/bin:/sbin:/bin --env GOMODCACHE=/go/modules --env GOCACHE=/go/cache --env GOPROXY=off "$base"
buildah commit --quiet --rm "$base" base

for target in minimal ovs; do
	# The OCI format has no health check.
	buildah bud --format docker --isolation chroot --pull-never --target $target --tag holdfast:$target \
		--build-arg GO_IMAGE=base --build-arg OVS_IMAGE=base --build-arg VERSION="$version" \
		--volume "$(go env GOROOT):/usr/local/go:ro" --volume "$(go env GOMODCACHE):/go/modules:ro" --volume "$cache:/go/cache" .
done
