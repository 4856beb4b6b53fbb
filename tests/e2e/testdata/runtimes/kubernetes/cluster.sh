#!/bin/sh
# A Kubernetes cluster of one node, for the script command "kubernetes". It runs under boot-os, in the scenario's directory.
#
#   start            Start the cluster, except for kube-proxy and the scheduler. The CNI config is the file pods.conflist.
#   scheduler        Start the scheduler, for pods without a nodeName.
#   services         Create the Services of services.yml.
#   proxy MODE       Start kube-proxy in iptables or nftables mode, in place of the running one, and wait for its rules for those Services.
#   restart-kubelet  Kill the kubelet and start it again.
set -eu
here=$PWD/kubernetes
node_ip=192.0.2.10
pki=/var/lib/kubernetes
export PATH="$RUNTIMES/debian/usr/bin:$PATH"
# Start-up takes less CPU with fewer garbage collections.
export GOGC=400

# daemon NAME COMMAND... starts a program in the background, with the log /var/log/NAME.log.
daemon() {
	name=$1
	shift
	# Empty the log before the fork, so that await never reads the log of an earlier run.
	: >"/var/log/$name.log"
	"$@" >>"/var/log/$name.log" 2>&1 &
	echo $! >"/run/$name.pid"
}

stop() {
	[ -e "/run/$1.pid" ] || return 0
	kill -KILL "$(cat "/run/$1.pid")"
	while [ -e "/proc/$(cat "/run/$1.pid")" ]; do sleep 0.05; done
}

# await NAME COMMAND... repeats a command until it succeeds, and fails with the daemon's log if the daemon ends or a minute passes.
await() {
	name=$1 deadline=$(($(date +%s) + 60))
	shift
	until "$@" >/dev/null 2>&1; do
		if ! [ -e "/proc/$(cat "/run/$name.pid")" ] || [ "$(date +%s)" -gt $deadline ]; then
			tail -n 20 "/var/log/$name.log" >&2
			echo "$name: gave up waiting for: $*" >&2
			exit 1
		fi
		sleep 0.3
	done
}

# One key serves every purpose. The daemons would each spend seconds on RSA keys of their own.
make_credentials() {
	mkdir -p $pki
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $pki/key.pem -out "$here/cert.pem" -subj /CN=cluster \
		-addext "subjectAltName=IP:$node_ip,IP:10.96.0.1" 2>/dev/null
	echo 'lab,admin,1,system:masters' >$pki/tokens.csv
}

# The image of all containers, the sandboxes too, is the machine's static busybox.
import_image() (
	mkdir -p /tmp/image/root/bin
	cd /tmp/image
	cp "$(command -v busybox)" root/bin
	for applet in sh sleep httpd wget nslookup cmp; do ln -s busybox root/bin/$applet; done
	tar -C root -cf layer.tar .
	printf '{"architecture": "%s", "os": "linux", "config": {"Cmd": ["sleep", "86400"], "Env": ["PATH=/bin"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
		"$(dpkg --print-architecture)" "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
	echo '[{"Config": "config.json", "RepoTags": ["busybox:1"], "Layers": ["layer.tar"]}]' >manifest.json
	tar -cf - manifest.json config.json layer.tar | ctr --namespace k8s.io images import --snapshotter native - >/dev/null
)

start_containerd() {
	mkdir -p /run/cni/bin /run/cni/net.d
	ln -s /usr/lib/cni/* "$PWD/plugins/holdfast" /run/cni/bin
	cp pods.conflist /run/cni/net.d
	printf '#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n' >/run/crun-without-cgroups
	chmod +x /run/crun-without-cgroups
	daemon containerd containerd --config "$here/containerd.toml"
	await containerd test -S /run/containerd/containerd.sock
	import_image
}

start_control_plane() {
	daemon etcd etcd --data-dir /var/lib/etcd --logger zap --election-timeout 100 --heartbeat-interval 20 \
		--listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
	await etcd grep 'serving client traffic' /var/log/etcd.log
	daemon apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node_ip --service-cluster-ip-range 10.96.0.0/24 \
		--tls-cert-file "$here/cert.pem" --tls-private-key-file $pki/key.pem --token-auth-file $pki/tokens.csv --authorization-mode AlwaysAllow \
		--service-account-issuer lab --service-account-key-file "$here/cert.pem" --service-account-signing-key-file $pki/key.pem \
		--disable-admission-plugins ServiceAccount,TaintNodesByCondition --enable-priority-and-fairness=false --watch-cache=false \
		--kubelet-preferred-address-types InternalIP
}

# The kubelet reads the machine's cgroups, and insists on some global sysctls. It gets the cgroups read-only, and plain files for the sysctls.
exec_kubelet() {
	mount --make-rslave /sys
	mount --make-rslave /proc
	mount --rbind /run/cgroups /sys/fs/cgroup
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		file=$(mktemp)
		echo "${setting#*=}" >"$file"
		mount --bind "$file" "/proc/sys/${setting%=*}"
	done
	exec kubelet --config "$here/kubelet.conf" --kubeconfig "$KUBECONFIG" --hostname-override node --node-ip $node_ip --v 2 \
		--tls-cert-file "$here/cert.pem" --tls-private-key-file $pki/key.pem
}

start_kubelet() {
	daemon kubelet unshare --mount --propagation unchanged sh "$0" exec-kubelet
	await kubelet grep -E 'Successfully registered node|Node was previously registered' /var/log/kubelet.log
}

# The load balancers get their addresses as from a provider.
create_services() {
	kubectl create --validate=false -f "$here/services.yml" >/dev/null
	for balancer in balancer=203.0.113.13 balancer-local=203.0.113.14; do
		kubectl patch service "${balancer%=*}" --subresource status -p '{"status": {"loadBalancer": {"ingress": [{"ip": "'"${balancer#*=}"'"}]}}}'
	done
}

# Six Services select the pod web.
web_is_endpoint() {
	address=$(kubectl get pod web -o 'jsonpath={.status.podIP}')
	endpoints=$(kubectl get endpointslices -o 'jsonpath={range .items[*].endpoints[*]}{.addresses[0]} {.conditions.ready}{"\n"}{end}')
	[ "$(echo "$endpoints" | grep -cxF "$address true")" = 6 ]
}

case $1 in
start)
	[ -e $pki/key.pem ] || make_credentials
	# Many probes at once expect an ICMP error. This sysctl belongs to the node's network namespace.
	echo 0 >/proc/sys/net/ipv4/icmp_ratelimit
	start_control_plane
	start_containerd
	await apiserver grep 'Serving securely' /var/log/apiserver.log
	await apiserver kubectl get --raw /readyz
	daemon controllers kube-controller-manager --kubeconfig "$KUBECONFIG" --controllers endpointslice-controller --leader-elect=false --secure-port 0
	start_kubelet
	;;
scheduler) daemon scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 ;;
services) create_services ;;
proxy)
	stop proxy
	await controllers web_is_endpoint
	# With a conntrack-max-per-core of 0, kube-proxy leaves the global size of the conntrack table alone.
	daemon proxy kube-proxy --kubeconfig "$KUBECONFIG" --hostname-override node --proxy-mode "$2" --cluster-cidr 10.10.0.0/24 --conntrack-max-per-core 0 --v 2
	await proxy grep 'SyncProxyRules complete.*IPv4' /var/log/proxy.log
	;;
restart-kubelet)
	stop kubelet
	start_kubelet
	;;
exec-kubelet) exec_kubelet ;;
*)
	echo "unknown verb $1" >&2
	exit 2
	;;
esac
