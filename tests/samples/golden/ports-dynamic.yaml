# The only config with addresses that are not static: a lease, and a port that another program manages.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, dhcp: true}
  - {name: other, interface: eth1, cost: 5, managed: false, dns: [198.51.100.53]}
networks:
  - {name: lan, port: all, subnet: 10.1.0.0/24, propagate_routes: true}
apps:
  - name: web
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:01", ip: 10.1.0.10, acl: [{action: allow}]}
