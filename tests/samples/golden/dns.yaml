# Options for DNS and time servers, some of which give apps routes.
version: 1
ports:
  - {name: wan, interface: eth0, management: true, addresses: [192.0.2.10/24], gateway: 192.0.2.1, dns: [192.0.2.53], ntp: [192.0.2.123], search: [site.example]}
networks:
  - name: lan
    port: wan
    subnet: 10.1.0.0/24
    domain: plant.example
    dns: [10.1.0.1, 192.0.2.53, 198.18.0.53]
    ntp: [192.0.2.124]
    hosts: {historian: [198.51.100.20]}
    propagate_servers: true
apps:
  - name: web
    interfaces:
      - {network: lan, mac: "02:00:00:00:00:01", ip: 10.1.0.10, acl: [{action: allow, remote: neighbours}]}
