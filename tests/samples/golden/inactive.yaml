# An inactive network and an inactive app beside active ones.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24], gateway: 192.0.2.1, dns: [192.0.2.53]}
networks:
  - {name: idle, backend: linux, port: wan, subnet: 10.1.0.0/24, active: false}
  - {name: lan, backend: linux, port: wan, subnet: 10.2.0.0/24}
apps:
  - name: asleep
    active: false
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:01", ip: 10.2.0.10, publish: [{port: 8080}], acl: [{action: allow}]}
  - name: half
    interfaces:
      - {network: idle, mac: "02:00:00:00:00:02", ip: 10.1.0.11, acl: [{action: allow}]}
      - {network: lan, mac: "02:00:00:00:00:03", ip: 10.2.0.11, acl: [{action: allow, remote: neighbours}]}
