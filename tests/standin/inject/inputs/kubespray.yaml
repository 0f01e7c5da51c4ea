# The scheduler ignores --kubeconfig once it has a --config.
apiVersion: v1
kind: Pod
metadata: {name: kube-scheduler, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
    - name: kube-scheduler
      image: registry.k8s.io/kube-scheduler:v1.34.3
      command:
        - kube-scheduler
        - "--bind-address=::"
        - --config=/etc/kubernetes/kubescheduler-config.yaml
        - --kubeconfig=/etc/kubernetes/ignored.conf
      livenessProbe:
        httpGet: {path: /livez, port: 10259, scheme: HTTPS}
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf, readOnly: true}
        - {name: config, mountPath: /etc/kubernetes/kubescheduler-config.yaml, readOnly: true}
  volumes:
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/scheduler.conf, type: FileOrCreate}
    - name: config
      hostPath: {path: /etc/kubernetes/kubescheduler-config.yaml}
