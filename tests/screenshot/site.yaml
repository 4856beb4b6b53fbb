# The node in the picture of top.
version: 1
ports:
  - {name: fibre, interface: eth0, management: true, dhcp: true}
  - {name: lte, interface: eth1, management: true, dhcp: true, cost: 10, metered: true, optional: true}
networks:
  - {name: video, port: uplink, subnet: 10.1.0.0/24}
  - {name: shop, port: uplink, subnet: 10.2.0.0/24}
apps:
  - {name: camera, interfaces: [{network: video, acl: [action: allow]}]}
  - {name: recorder, interfaces: [{network: video, ip: 10.1.0.9, acl: [action: allow]}]}
  - {name: archive, interfaces: [{network: shop, acl: [action: allow]}]}
  - {name: till, interfaces: [{network: shop, acl: [action: allow]}]}
  - {name: signage, interfaces: [{network: shop, acl: [{action: allow, protocol: icmp}]}]}
  - {name: printer, interfaces: [network: shop]}
