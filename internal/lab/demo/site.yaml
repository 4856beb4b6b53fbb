# The site that the demo tours.
version: 1

ports:
  - name: wan
    interface: eth0
    management: true
    dhcp: true
    health: {tcp: "example.org:80", interval: 1s}
  - name: lte
    interface: eth2
    management: true
    dhcp: true
    cost: 10
    metered: true
    optional: true
  - name: plant
    interface: eth1
    addresses: [198.51.100.10/24]
    gateway: 198.51.100.1
    dns: [198.51.100.53]

networks:
  - name: office
    port: uplink
    subnet: 10.10.1.0/24
    pool: 10.10.1.100-10.10.1.200
    domain: site.example
  - name: machines
    port: plant
    subnet: 10.10.2.0/24
    hosts: {historian: [198.51.100.20]}

apps:
  - name: web
    interfaces:
      - network: office
        ip: 10.10.1.10
        publish:
          - {protocol: tcp, port: 8080, to: 80}
        acl:
          - {action: drop, remote: 203.0.113.0/24}
          - {action: allow}
  - name: updater
    interfaces:
      - network: office
        acl:
          - {action: allow, remote: neighbours}
          - {action: allow, direction: out, host: example.com}
  - name: sensor
    interfaces:
      - network: machines
        acl:
          - {action: allow, direction: out, remote: neighbours}
          - {action: allow, direction: in, protocol: tcp, local_port: 80}
          - {action: allow, protocol: icmp, limit: 5/s, burst: 10}
