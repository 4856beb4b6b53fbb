# holdfast's part of a LinuxKit image. Something in onboot must mount a disk on /var/persist.
onboot:
  - name: holdfast-modules
    image: holdfast:ovs
    command: [/sbin/modprobe, br_netfilter]
    capabilities: [CAP_SYS_MODULE]
    binds: [/lib/modules:/lib/modules:ro]
services:
  - name: holdfast
    image: holdfast:ovs
    net: host
    pid: host
    capabilities: [all]
    readonly: true
    # Apps' namespaces are mounts, which must reach the host to outlive the service.
    rootfsPropagation: shared
    binds:
      - /run:/run:rbind,rshared
      - /var/persist:/persist
      - /dev:/dev
      - /sys:/sys
      - /lib/modules:/lib/modules:ro
    runtime:
      mkdir: [/var/persist]
