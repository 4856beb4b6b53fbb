version: 1
probe: {url: "http://controller.example/health", timeout: 30s, retry: 10m}
ports:
  - {name: wan, interface: eth0, management: true, dhcp: true, slaac: true, labels: [internet]}
  - name: plant
    interface: eth1
    cost: 5
    labels: [internet]
    addresses: [198.51.100.10/24, "2001:db8:1::10/64"]
    gateway: 198.51.100.1
    gateway6: 2001:db8:1::1
    dns: [198.51.100.53]
    ntp: [198.51.100.123]
    mtu: 1400
  - {name: field, mac: "02:00:00:00:02:02"}
  - {name: field-ovs, interface: eth3}
  - {name: theirs, interface: eth4, managed: false}
  - {name: tunnels, interface: eth5, addresses: [198.19.0.10/24]}
networks:
  - name: lan
    port: internet
    subnet: 10.1.0.0/24
    subnet6: fd00:1::/64
    pool: 10.1.0.100-10.1.0.200
    mtu: 1400
    domain: site.example
    ntp: [198.51.100.123]
    hosts: {historian: [198.51.100.20]}
    propagate_routes: true
    routes:
      - {to: 10.60.0.0/16, via: 198.51.100.254, port: plant}
      - {to: 10.61.0.0/16, via: 10.1.0.9}
      - {to: 10.62.0.0/16, port: internet, probe: {icmp: 198.18.0.1}}
      - {to: 0.0.0.0/0, port: internet, prefer_lower_cost: true, probe: {gateway: true, max_cost: 5, tcp: "198.18.0.1:80"}}
  - {name: lan-ovs, backend: ovs, port: wan, subnet: 10.2.0.0/24, gateway: 10.2.0.254, subnet6: "fd00:2::/64", dns: [198.18.0.53]}
  - {name: field, type: switch, port: field, subnet: 10.3.0.0/24, forward_lldp: true}
  - {name: field-ovs, type: switch, backend: ovs, port: field-ovs, subnet: 10.4.0.0/24}
  - {name: mesh, type: overlay, port: plant, vni: 5001, peers: [198.51.100.11], subnet: 10.5.0.0/24}
  - {name: mesh-ovs, type: overlay, backend: ovs, port: tunnels, vni: 5002, peers: [198.19.0.11], subnet: 10.6.0.0/24}
  - {name: spare, id: 6c0b0d1e-0000-4000-8000-000000000007, active: false, subnet: 10.7.0.0/24}
apps:
  - name: web
    interfaces:
      - network: lan
        name: front
        publish: [{protocol: tcp, port: 8080, to: 80}, {protocol: udp, port: 5353, via: plant, remote: 198.51.100.0/24}]
        acl:
          - {action: drop, protocol: tcp, published: 8080, remote: 203.0.113.0/24}
          - {action: allow, direction: in, protocol: udp, local_port: 5000-5010}
          - {action: allow, host: example.com}
          - {action: allow, remote: neighbours}
          - {action: allow, protocol: icmp, limit: 5/s, burst: 10}
          - {action: allow, direction: out, protocol: tcp, remote_port: 80}
  - name: router
    interfaces:
      - {network: lan, ip: 10.1.0.9, ip6: "fd00:1::9", mac: "02:00:00:00:00:09"}
      - {network: field, ip: 10.3.0.9}
      - {network: mesh, ip: 10.5.0.9}
  - name: other
    interfaces: [{network: lan-ovs, acl: [action: allow]}, {network: field-ovs, ip: 10.4.0.9}, {network: mesh-ovs, ip: 10.6.0.9}]
  - {name: vm, attach: tap, interfaces: [network: lan], devices: [{device: fec0, vf: 0}, {device: nic, vf: 0}]}
  - {name: idle, active: false, netns: /run/netns/idle, interfaces: [network: spare]}
devices:
  # The file must be on every machine that opens the sample.
  - {name: fec0, pci: "0000:4c:00.0", driver: vfio-pci, vfs: 1, vf_driver: vfio-pci, pf_bb_config: /proc/version}
  - {name: nic, pci: "0000:3b:00.0", vfs: 1, vf_driver: vfio-pci}
