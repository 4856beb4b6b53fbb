# Ports alone: costs, two on one LAN, routes of the node, an MTU, selection by hardware address, and one for layer 2 only.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
  - name: plant
    mac: "02:aa:00:00:00:01"
    cost: 5
    mtu: 1400
    addresses: [198.51.100.10/24, 198.51.100.11/24, "2001:db8:2::10/64"]
    gateway: 198.51.100.1
    gateway6: "fe80::1"
    routes: [{to: 10.60.0.0/16, via: 198.51.100.254}, {to: 10.61.0.0/24}, {to: "2001:db8:60::/48", via: "2001:db8:2::fe"}]
  - {name: twin, interface: eth2, cost: 9, metered: true, addresses: [192.0.2.11/24], gateway: 192.0.2.1}
  - {name: stub, interface: eth3, addresses: [172.16.0.10/24]}
  - {name: bare, interface: eth4}
