# Two overlays, and a local network whose apps must not reach their peers.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24], gateway: 192.0.2.1, dns: [192.0.2.53]}
networks:
  - {name: mesh, backend: linux, type: overlay, port: wan, vni: 5001, peers: [192.0.2.10, 192.0.2.11, 198.18.0.1], subnet: 10.20.0.0/24, subnet6: "fd00:20::/64"}
  - {name: alone, backend: linux, type: overlay, port: wan, vni: 5002, mtu: 1300}
  - {name: lan, backend: linux, port: wan, subnet: 10.1.0.0/24}
apps:
  - name: db
    interfaces:
      - {network: mesh, mac: "02:00:00:00:00:01", ip: 10.20.0.10, ip6: "fd00:20::10", acl: [{action: drop, protocol: tcp, local_port: 23}, {action: allow, remote: neighbours}]}
      - {network: alone, mac: "02:00:00:00:00:02", acl: [{action: allow}]}
  - name: web
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:03", ip: 10.1.0.10, acl: [{action: allow}]}
