version: 1
ports:
  - {name: wan, interface: eth0, dhcp: true, dhcp6: true, search: [own.example], dhcp_options: {hostname: shop-17, vendor_class: till, ignore: [ntp]}}
