# What a node's init does for the hardware of "boot -sriov", since the guest has no udev. Loading
# vfio-pci and pci-pf-stub is left to the node. Run this before node.sh, which needs the name eth0.

mount -t securityfs securityfs /sys/kernel/security
modprobe -a igb igbvf
ip link set "$(ls /sys/bus/pci/devices/0000:02:00.0/net)" name enp2s0

# The other end of the cable.
ip netns add far
ip link set "$(ls /sys/bus/pci/devices/0000:03:00.0/net)" netns far name enp3s0
ip -n far -batch - <<END
link set enp3s0 up
link add link enp3s0 name vlan100 up type vlan id 100
address add 192.0.2.1/24 dev vlan100
END
