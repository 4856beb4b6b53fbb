version: 1
ports: [{name: eth0, addresses: [192.0.2.10/24]}]
apps: [name: web]
