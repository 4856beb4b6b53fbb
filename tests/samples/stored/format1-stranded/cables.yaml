version: 1
ports: [{name: eth0, dhcp: true, addresses: [192.0.2.20/24, 192.0.2.21/24]}, {name: eth1, dhcp: true}]
