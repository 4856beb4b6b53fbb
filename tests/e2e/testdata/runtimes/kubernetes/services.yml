# Each Service has TCP and UDP port 80. Its cluster IP, node port and external address end in the same number.
apiVersion: v1
kind: Service
metadata: {name: cluster-ip}
spec:
  clusterIP: 10.96.0.10
  selector: {app: web}
  ports: [{name: tcp, port: 80}, {name: udp, protocol: UDP, port: 80}, {name: files, port: 8000}]
---
apiVersion: v1
kind: Service
metadata: {name: node-port}
spec:
  type: NodePort
  clusterIP: 10.96.0.11
  externalIPs: [203.0.113.11]
  selector: {app: web}
  ports: [{name: tcp, port: 80, nodePort: 30011}, {name: udp, protocol: UDP, port: 80, nodePort: 30011}]
---
apiVersion: v1
kind: Service
metadata: {name: node-port-local}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  clusterIP: 10.96.0.12
  externalIPs: [203.0.113.12]
  selector: {app: web}
  ports: [{name: tcp, port: 80, nodePort: 30012}, {name: udp, protocol: UDP, port: 80, nodePort: 30012}]
---
apiVersion: v1
kind: Service
metadata: {name: balancer}
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.13
  selector: {app: web}
  ports: [{name: tcp, port: 80, nodePort: 30013}, {name: udp, protocol: UDP, port: 80, nodePort: 30013}]
---
apiVersion: v1
kind: Service
metadata: {name: balancer-local}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  clusterIP: 10.96.0.14
  selector: {app: web}
  ports: [{name: tcp, port: 80, nodePort: 30014}, {name: udp, protocol: UDP, port: 80, nodePort: 30014}]
---
apiVersion: v1
kind: Service
metadata: {name: headless}
spec:
  clusterIP: None
  selector: {app: web}
  ports: [{name: tcp, port: 80}, {name: udp, protocol: UDP, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: empty}
spec:
  type: NodePort
  clusterIP: 10.96.0.15
  selector: {app: none}
  ports: [{name: tcp, port: 80, nodePort: 30015}, {name: udp, protocol: UDP, port: 80, nodePort: 30015}]
---
apiVersion: v1
kind: Service
metadata: {name: on-node}
spec:
  type: NodePort
  clusterIP: 10.96.0.16
  externalIPs: [203.0.113.16]
  ports: [{name: tcp, port: 80, nodePort: 30016}, {name: udp, protocol: UDP, port: 80, nodePort: 30016}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: on-node, labels: {kubernetes.io/service-name: on-node}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.10], nodeName: node}]
ports: [{name: tcp, port: 90}, {name: udp, protocol: UDP, port: 90}]
---
apiVersion: v1
kind: Service
metadata: {name: on-node-local}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  clusterIP: 10.96.0.17
  ports: [{name: tcp, port: 80, nodePort: 30017}, {name: udp, protocol: UDP, port: 80, nodePort: 30017}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: on-node-local, labels: {kubernetes.io/service-name: on-node-local}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.10], nodeName: node}]
ports: [{name: tcp, port: 90}, {name: udp, protocol: UDP, port: 90}]
---
apiVersion: v1
kind: Service
metadata: {name: outside}
spec:
  type: NodePort
  clusterIP: 10.96.0.18
  externalIPs: [203.0.113.18]
  ports: [{name: tcp, port: 80, nodePort: 30018}, {name: udp, protocol: UDP, port: 80, nodePort: 30018}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: outside, labels: {kubernetes.io/service-name: outside}}
addressType: IPv4
endpoints: [{addresses: [198.51.100.7]}]
ports: [{name: tcp, port: 90}, {name: udp, protocol: UDP, port: 90}]
---
apiVersion: v1
kind: Service
metadata: {name: outside-local}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  clusterIP: 10.96.0.19
  ports: [{name: tcp, port: 80, nodePort: 30019}, {name: udp, protocol: UDP, port: 80, nodePort: 30019}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: outside-local, labels: {kubernetes.io/service-name: outside-local}}
addressType: IPv4
endpoints: [{addresses: [198.51.100.7]}]
ports: [{name: tcp, port: 90}, {name: udp, protocol: UDP, port: 90}]
---
apiVersion: v1
kind: Service
metadata: {name: beyond-acl}
spec:
  type: NodePort
  clusterIP: 10.96.0.20
  ports: [{name: tcp, port: 80, nodePort: 30020}, {name: udp, protocol: UDP, port: 80, nodePort: 30020}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: beyond-acl, labels: {kubernetes.io/service-name: beyond-acl}}
addressType: IPv4
endpoints: [{addresses: [198.18.0.7]}]
ports: [{name: tcp, port: 90}, {name: udp, protocol: UDP, port: 90}]
