# A VM with a tap on a local and on a switch network.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
  - {name: plant, interface: eth1}
networks:
  - {name: lan, backend: linux, port: wan, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
  - {name: field, backend: linux, type: switch, port: plant}
apps:
  - name: vm
    attach: tap
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:01", ip: 10.1.0.10, publish: [{port: 2222, to: 22}], acl: [{action: allow}]}
      - {network: field, mac: "02:00:00:00:00:02", acl: [{action: allow}]}
