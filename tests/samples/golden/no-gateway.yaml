# A port without a gateway: the default route is withheld, with and without lan_routes, or forced.
version: 1
ports:
  - {name: plant, interface: eth0, addresses: [172.16.0.10/24]}
networks:
  - {name: told, port: plant, subnet: 10.1.0.0/24}
  - {name: untold, port: plant, subnet: 10.2.0.0/24, lan_routes: false}
  - {name: forced, port: plant, subnet: 10.3.0.0/24, routes: [{to: 0.0.0.0/0, via: 172.16.0.254}]}
apps:
  - name: a
    interfaces:
      - {network: told, mac: "02:00:00:00:00:01", ip: 10.1.0.10, acl: [{action: allow}]}
  - name: b
    interfaces:
      - {network: untold, mac: "02:00:00:00:00:02", ip: 10.2.0.10, acl: [{action: allow}]}
      - {network: forced, mac: "02:00:00:00:00:03", ip: 10.3.0.10, acl: [{action: allow}]}
