# Rules on DNS names, which only the Linux back end has.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24, "2001:db8:1::10/64"], gateway: 192.0.2.1, gateway6: "2001:db8:1::1", dns: [192.0.2.53]}
networks:
  - {name: lan, port: wan, subnet: 10.1.0.0/24, subnet6: "fd00:1::/64"}
apps:
  - name: web
    interfaces:
      - network: lan
        mac: "02:00:00:00:00:01"
        ip: 10.1.0.10
        acl:
          - {action: drop, host: ads.example.com}
          - {action: allow, direction: out, protocol: tcp, remote_port: 443, host: example.com}
          - {action: allow, direction: in, host: example.org}
          - {action: allow, host: example.net, limit: 10/s}
  - name: peer
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:02", ip: 10.1.0.11, acl: [{action: allow, host: example.com}]}
