# The scenarios serve port 80 in the namespace of the pod web. Its own process serves port 8000, for probes and downloads.
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: node
  terminationGracePeriodSeconds: 1
  containers:
    - name: web
      image: busybox:1
      command: [httpd, -f, -p, "8000", -h, /]
      ports:
        - {containerPort: 80, hostPort: 8080}
        - {containerPort: 80, hostPort: 8080, protocol: UDP}
        - {containerPort: 80, hostPort: 8081, hostIP: 127.0.0.1}
        - {containerPort: 80, hostPort: 8081, hostIP: 127.0.0.1, protocol: UDP}
        - {containerPort: 8000, hostPort: 8000}
      startupProbe: {tcpSocket: {port: 8000}, periodSeconds: 1, failureThreshold: 30}
      readinessProbe: {httpGet: {port: 8000, path: /etc/hostname}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeName: node
  terminationGracePeriodSeconds: 1
  containers: [{name: client, image: "busybox:1"}]
