# An app that routes between an isolated network and one with a port.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
networks:
  - name: front
    backend: linux
    port: wan
    subnet: 10.1.0.0/24
    subnet6: "fd00:1::/64"
    routes: [{to: 10.2.0.0/24, via: 10.1.0.2}, {to: 10.99.0.0/24, via: 10.1.0.2}, {to: "fd00:2::/64", via: "fd00:1::2"}]
  - name: back
    backend: linux
    subnet: 10.2.0.0/24
    subnet6: "fd00:2::/64"
    routes: [{to: 0.0.0.0/0, via: 10.2.0.2}, {to: "::/0", via: "fd00:2::2"}]
apps:
  - name: router
    interfaces:
      - {network: front, mac: "02:00:00:00:00:01", ip: 10.1.0.2, ip6: "fd00:1::2", acl: [{action: drop, remote: 203.0.113.0/24}, {action: allow}]}
      - {network: back, mac: "02:00:00:00:00:02", ip: 10.2.0.2, ip6: "fd00:2::2", acl: [{action: allow}]}
  - name: inner
    interfaces:
      - {network: back, mac: "02:00:00:00:00:03", ip: 10.2.0.10, acl: [{action: allow}]}
  - name: outer
    interfaces:
      - {network: front, mac: "02:00:00:00:00:04", ip: 10.1.0.10, acl: [{action: allow}]}
