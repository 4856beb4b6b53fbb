# One uplink, one network, and one app that may open any connection.
version: 1

ports:
  - name: eth0
    dhcp: true

networks:
  - name: lan
    port: eth0
    subnet: 10.10.0.0/24

apps:
  - name: client
    interfaces:
      - network: lan
        acl:
          - {action: allow, direction: out}
