# Rate limits, which only the Linux back end has, on a local and a switch network.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
  - {name: plant, interface: eth1}
networks:
  - {name: lan, port: wan, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
  - {name: field, type: switch, port: plant, subnet: 172.20.0.0/24}
apps:
  - name: web
    interfaces:
      - network: lan
        mac: "02:00:00:00:00:01"
        ip: 10.1.0.10
        publish:
          - {port: 8080, to: 80}
        acl:
          - {action: allow, protocol: icmp, limit: 5/s}
          - {action: allow, direction: in, protocol: tcp, local_port: 80, limit: 100/m, burst: 20}
          - {action: allow, direction: out, remote: 203.0.113.0/24, limit: 1000/h}
          - {action: allow, limit: 5000/d}
  - name: plc
    interfaces:
      - network: field
        mac: "02:00:00:00:00:02"
        ip: 172.20.0.10
        acl:
          - {action: allow, protocol: icmp, limit: 5/s}
          - {action: allow, direction: in, protocol: tcp, local_port: 80, limit: 100/m, burst: 20}
          - {action: allow, direction: out, remote: 203.0.113.0/24, limit: 1000/h}
          - {action: allow, limit: 5000/d}
