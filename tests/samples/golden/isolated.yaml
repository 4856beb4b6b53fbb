# Networks without a port, on a node without one.
version: 1
networks:
  - {name: inner, backend: linux, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64", gateway: 10.1.0.254, pool: 10.1.0.100-10.1.0.200}
  - {name: wire, backend: linux, type: switch, subnet: 172.20.0.0/24}
apps:
  - name: a
    interfaces:
      - {network: inner, mac: "02:00:00:00:00:01", acl: [{action: allow}]}
      - {network: wire, mac: "02:00:00:00:00:02", ip: 172.20.0.2, acl: [{action: allow}]}
  - name: b
    interfaces:
      - {network: wire, mac: "02:00:00:00:00:03", acl: [{action: allow}]}
