# A dual-stack network and one with only IPv6.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
networks:
  - {name: dual, backend: linux, port: wan, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
  - {name: six, backend: linux, port: wan, subnet6: "fd00:2::/64"}
apps:
  - name: a
    interfaces:
      - {network: dual, mac: "02:00:00:00:00:01", ip: 10.1.0.10, ip6: "fd00:1::10", acl: [{action: allow}]}
  - name: b
    interfaces:
      - {network: six, mac: "02:00:00:00:00:02", publish: [{port: 8080, to: 80}], acl: [{action: allow}]}
