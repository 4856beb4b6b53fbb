# Each ACL condition that both back ends have, on a switch network.
version: 1
ports:
  - {name: plant, interface: eth0}
networks:
  - {name: field, backend: linux, type: switch, port: plant, subnet: 172.20.0.0/24, subnet6: "fd00:20::/64"}
apps:
  - name: plc
    interfaces:
      - network: field
        mac: "02:00:00:00:00:01"
        ip: 172.20.0.10
        ip6: "fd00:20::10"
        acl:
          - {action: drop, remote: 203.0.113.0/24}
          - {action: drop, direction: in, remote: 198.18.0.1}
          - {action: allow, direction: out, protocol: tcp, remote_port: 443}
          - {action: allow, direction: in, protocol: tcp, local_port: 22, remote: 198.18.0.0/15}
          - {action: allow, protocol: udp, local_port: 5000-5010, remote_port: 1024-65535}
          - {action: drop, direction: out, protocol: sctp, remote_port: 2905}
          - {action: allow, protocol: icmp}
          - {action: allow, protocol: 47}
          - {action: drop, protocol: tcp, remote: neighbours, local_port: 23}
          - {action: allow, remote: neighbours}
          - {action: allow, direction: out, remote: "2001:db8:ffff::/48"}
          - {action: allow, direction: out, remote: 0.0.0.0/0}
  - name: peer
    interfaces:
      - {network: field, mac: "02:00:00:00:00:02", ip: 172.20.0.11, acl: [{action: allow, protocol: tcp}, {action: drop}, {action: allow}]}
  - name: mute
    interfaces:
      - {network: field, mac: "02:00:00:00:00:03"}
