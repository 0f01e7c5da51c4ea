# The pod has a fixed UID. The kubeconfig names three files, and each has a mount of its own.
apiVersion: v1
kind: Pod
metadata:
  name: kube-scheduler
  namespace: kube-system
  uid: 0b7d3c1e9a4f48e2b6d05c7a1f3e9d24
spec:
  hostNetwork: true
  containers:
    - name: kube-scheduler
      image: registry.example/hardened-kubernetes:v1.34.3
      command: [kube-scheduler]
      args:
        - --bind-address=127.0.0.1
        - --kubeconfig=/var/lib/rancher/rke2/server/cred/scheduler.kubeconfig
        - --secure-port=10259
      securityContext: {privileged: false}
      livenessProbe:
        httpGet: {host: localhost, path: /livez, port: 10259, scheme: HTTPS}
      volumeMounts:
        - {name: file0, mountPath: /var/lib/rancher/rke2/server/db/etcd/name}
        - {name: file1, mountPath: /var/lib/rancher/rke2/server/cred/scheduler.kubeconfig}
        - {name: file2, mountPath: /var/lib/rancher/rke2/server/tls/client-scheduler.crt}
        - {name: file3, mountPath: /var/lib/rancher/rke2/server/tls/client-scheduler.key}
        - {name: file4, mountPath: /var/lib/rancher/rke2/server/tls/server-ca.crt}
  volumes:
    - {name: file0, hostPath: {path: /var/lib/rancher/rke2/server/db/etcd/name}}
    - {name: file1, hostPath: {path: /var/lib/rancher/rke2/server/cred/scheduler.kubeconfig}}
    - {name: file2, hostPath: {path: /var/lib/rancher/rke2/server/tls/client-scheduler.crt}}
    - {name: file3, hostPath: {path: /var/lib/rancher/rke2/server/tls/client-scheduler.key}}
    - {name: file4, hostPath: {path: /var/lib/rancher/rke2/server/tls/server-ca.crt}}
