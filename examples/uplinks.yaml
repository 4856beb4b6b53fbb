# Two uplinks with failover, a probe that guards them, and a plant LAN that apps are switched onto.
version: 1

probe: {url: "http://fleet.example/health"}

ports:
  - name: fibre
    interface: eth0
    management: true
    dhcp: true
    slaac: true
    health: {tcp: "fleet.example:80"}
    labels: [internet]
  - name: modem
    mac: "02:00:5e:10:00:01"
    management: true
    cost: 10
    metered: true
    optional: true
    addresses: [198.51.100.10/24]
    gateway: 198.51.100.1
    dns: [198.51.100.53]
    labels: [internet]
  - name: plant
    interface: eth2

networks:
  - name: office
    port: internet
    subnet: 10.10.1.0/24
    subnet6: fd00:10:1::/64
    routes:
      - to: 0.0.0.0/0
        port: internet
        prefer_lower_cost: true
        probe: {gateway: true, tcp: "fleet.example:80"}
  - name: field
    type: switch
    port: plant
    subnet: 172.16.0.0/24

apps:
  - name: collector
    interfaces:
      - network: office
        acl:
          - {action: allow, direction: out}
      - network: field
        ip: 172.16.0.20
        acl:
          - {action: allow, direction: out, protocol: tcp, remote_port: 502}
