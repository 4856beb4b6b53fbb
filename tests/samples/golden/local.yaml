# A local network with NAT. One app has a static address and allows everything; the other has no ACL.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24], gateway: 192.0.2.1, dns: [192.0.2.53]}
networks:
  - {name: lan, backend: linux, port: wan, subnet: 10.1.0.0/24}
apps:
  - name: web
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:01", ip: 10.1.0.10, acl: [{action: allow}]}
  - name: mute
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:02"}
