#!/bin/sh
# Makes the outside route the pods' subnet, the cluster IPs and the Services' external addresses to the node.
set -eu
for subnet in 10.10.0.0/24 10.96.0.0/24 203.0.113.0/24; do
	ip route add table local $subnet via 192.0.2.10 dev far0 onlink
done
