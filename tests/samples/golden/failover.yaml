# Several ports with probes that pass, a network on each port, and an app on all of them.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24], gateway: 192.0.2.1, dns: [192.0.2.53], health: {icmp: 198.18.0.1}}
  - {name: lte, interface: eth1, management: true, metered: true, cost: 10, addresses: [198.51.100.10/24], gateway: 198.51.100.1, dns: [198.51.100.53]}
networks:
  - name: any
    port: all
    subnet: 10.1.0.0/24
    routes: [{to: 0.0.0.0/0, port: all, prefer_lower_cost: true, probe: {gateway: true, icmp: 198.18.0.1}}]
  - {name: fixed, port: wan, subnet: 10.2.0.0/24, probe: {gateway: true}}
  - {name: mobile, port: lte, subnet: 10.3.0.0/24}
apps:
  - name: web
    interfaces:
      - {network: mobile, mac: "02:00:00:00:00:01", ip: 10.3.0.10, acl: [{action: allow}]}
      - {network: any, mac: "02:00:00:00:00:02", ip: 10.1.0.10, acl: [{action: allow}]}
      - {network: fixed, mac: "02:00:00:00:00:03", ip: 10.2.0.10, acl: [{action: allow}]}
