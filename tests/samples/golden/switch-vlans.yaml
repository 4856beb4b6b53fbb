# Tagged networks on one port, and an access port on a trunk. On OVS they need no VLANs in the kernel.
version: 1
ports:
  - {name: plant, interface: eth0}
  - {name: floor, interface: eth1}
networks:
  - {name: red, backend: ovs, type: switch, port: plant, vlan: 100}
  - {name: blue, backend: ovs, type: switch, port: plant, vlan: 200}
  - {name: trunk, backend: ovs, type: switch, port: floor}
apps:
  - name: a
    interfaces:
      - {network: red, mac: "02:00:00:00:00:01", acl: [{action: allow}]}
      - {network: blue, mac: "02:00:00:00:00:02", acl: [{action: allow}]}
  - name: b
    interfaces:
      - {network: trunk, mac: "02:00:00:00:00:03", vlan: 7, acl: [{action: allow}]}
  - name: c
    interfaces:
      - {network: trunk, mac: "02:00:00:00:00:04", acl: [{action: allow}]}
