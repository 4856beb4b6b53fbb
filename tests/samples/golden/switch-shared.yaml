# A switch network that forwards LLDP, on the management port, which a local network uses too.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
networks:
  - {name: field, backend: linux, type: switch, port: wan, subnet: 192.0.2.0/24, forward_lldp: true}
  - {name: lan, backend: linux, port: wan, subnet: 10.1.0.0/24}
apps:
  - name: plc
    interfaces:
      - {network: field, mac: "02:00:00:00:00:01", ip: 192.0.2.20, acl: [{action: allow}]}
  - name: web
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:02", ip: 10.1.0.10, publish: [{port: 8080, to: 80}], acl: [{action: allow}]}
