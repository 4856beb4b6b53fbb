# A switch network on two ports, with spanning tree and a BPDU guard.
version: 1
ports:
  - {name: floor, interface: eth0, labels: [lan]}
  - {name: desk, interface: eth1, labels: [lan]}
networks:
  - {name: field, backend: linux, type: switch, port: lan, stp: {bpdu_guard: [desk]}, mtu: 1400}
apps:
  - name: plc
    interfaces:
      - {network: field, mac: "02:00:00:00:00:01", acl: [{action: allow}]}
