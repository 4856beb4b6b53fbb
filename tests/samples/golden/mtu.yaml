# MSS clamping behind a narrow port, and networks that set, fit or do not clamp their MTU.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
  - {name: lte, interface: eth1, mtu: 1400, cost: 10, addresses: [198.51.100.10/24], gateway: 198.51.100.1, dns: [198.51.100.53]}
networks:
  - {name: both, backend: linux, port: all, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
  - {name: small, backend: linux, port: wan, subnet: 10.2.0.0/24, mtu: 1300}
  - {name: fitted, backend: linux, port: lte, subnet: 10.3.0.0/24, mtu: 9000, fit_mtu: true}
  - {name: unclamped, backend: linux, port: lte, subnet: 10.4.0.0/24, mtu: 1500, clamp_mss: false}
apps:
  - name: web
    interfaces:
      - {network: both, mac: "02:00:00:00:00:01", ip: 10.1.0.10, acl: [{action: allow}]}
      - {network: small, mac: "02:00:00:00:00:02", ip: 10.2.0.10, acl: [{action: allow}]}
