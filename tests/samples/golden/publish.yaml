# Published ports with via and remote, ACL rules on them, and a second network that reaches them by hairpin NAT.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
  - {name: lte, interface: eth1, labels: [backup], cost: 10, addresses: [198.51.100.10/24], gateway: 198.51.100.1, dns: [198.51.100.53]}
networks:
  - {name: lan, backend: linux, port: all, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
  - {name: office, backend: linux, port: wan, subnet: 10.2.0.0/24}
apps:
  - name: web
    interfaces:
      - network: lan
        mac: "02:00:00:00:00:01"
        ip: 10.1.0.10
        publish:
          - {port: 8080, to: 80, localhost: true}
          - {protocol: sctp, port: 38412, via: wan}
          - {port: 8081, to: 80, via: wan}
          - {protocol: udp, port: 5353, via: backup}
          - {port: 2222, to: 22, remote: 203.0.113.0/24}
          - {port: 8443, to: 443, remote: "2001:db8:ffff::/48"}
        acl:
          - {action: drop, protocol: tcp, published: 8081, remote: 198.18.0.0/15}
          - {action: allow, protocol: tcp, published: 8080}
          - {action: drop, direction: in, protocol: tcp, local_port: 22, remote: 203.0.113.7}
          - {action: allow, direction: out}
  - name: ssh
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:02", ip: 10.1.0.11, publish: [{port: 2222, to: 22, remote: 198.18.0.0/15}]}
  - name: client
    interfaces:
      - {network: office, mac: "02:00:00:00:00:03", ip: 10.2.0.10, acl: [{action: drop, remote: 192.0.2.0/24}, {action: allow}]}
