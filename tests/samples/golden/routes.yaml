# Routes by port, by label, by a router on a port, and by the gateway, in both IP versions.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
  - {name: lte, interface: eth1, cost: 10, addresses: [198.51.100.10/24, "2001:db8:2::10/64"], gateway: 198.51.100.1, gateway6: "fe80::1"}
networks:
  - name: lan
    backend: linux
    port: all
    subnet: 10.1.0.0/24
    subnet6: "fd00:1::/64"
    propagate_routes: true
    routes:
      - {to: 203.0.113.0/24, port: lte}
      - {to: 10.70.0.0/16, via: 198.51.100.254}
      - {to: 10.71.0.0/16, port: wan, via: 192.0.2.254}
      - {to: 10.72.0.0/16, via: 10.1.0.1}
      - {to: 10.73.0.7, port: uplink}
      - {to: "2001:db8:ffff::/48", port: lte}
      - {to: "2001:db8:eeee::/48", via: "2001:db8:1::fe"}
apps:
  - name: web
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:01", ip: 10.1.0.10, acl: [{action: allow}]}
