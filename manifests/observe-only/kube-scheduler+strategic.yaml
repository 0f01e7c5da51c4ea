# For kubeadm --patches: a trial. The sidecar logs what it would do, and the scheduler keeps its
# own probes. As a plain container, it holds nothing up if its image is missing or it crashes.
spec:
  shareProcessNamespace: true
  containers:
    # Named, so that it stays the first container.
    - name: kube-scheduler
    - name: kube-authprobe
      image: localhost/kube-authprobe:0.1.0
      imagePullPolicy: IfNotPresent
      args:
        - --kubeconfig=/etc/kubernetes/scheduler.conf
        - --listen=127.0.0.1:10279
        - --restart-on=broken,renewed
        - --dry-run
        - --target-process=kube-scheduler
        # Before Kubernetes 1.31, the route is /healthz.
        - --target-health=https://127.0.0.1:10259/livez
        - --require=create pods/binding
      resources:
        requests: {cpu: 5m, memory: 16Mi}
      securityContext:
        # kubeadm's kubeconfigs are mode 0600 and belong to root.
        runAsUser: 0
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf, readOnly: true}
