# Each ACL condition that both back ends have, on a dual-stack local network.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
networks:
  - {name: lan, backend: linux, port: wan, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64", hosts: {historian: [198.51.100.20, "2001:db8:20::20"]}}
apps:
  - name: web
    interfaces:
      - network: lan
        mac: "02:00:00:00:00:01"
        ip: 10.1.0.10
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
      - {network: lan, mac: "02:00:00:00:00:02", ip: 10.1.0.11, acl: [{action: allow, direction: in, remote: neighbours}, {action: drop}]}
