# Only the image knows the program, and only the program knows where its kubeconfig is.
apiVersion: v1
kind: Pod
metadata:
  name: kube-vip
  namespace: kube-system
spec:
  hostNetwork: true
  containers:
  - name: kube-vip
    image: registry.example/kube-vip:1
    args:
    - manager
    env:
    - name: address
      value: 192.0.2.100
    resources: {}
    securityContext:
      capabilities:
        add: [NET_ADMIN, NET_RAW]
    volumeMounts:
    - name: kubeconfig
      mountPath: /etc/kubernetes/admin.conf
  volumes:
  - name: kubeconfig
    hostPath:
      path: /etc/kubernetes/admin.conf
