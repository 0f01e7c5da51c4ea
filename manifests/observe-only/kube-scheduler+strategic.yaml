# For kubeadm --patches: a trial. The sidecar logs what it would do, and the component keeps its own
# probes, so it runs even if the sidecar crashes or its image is missing. A missing image leaves the
# pod Pending, though, and `kubeadm upgrade` waits for it. Load and pin the image on every node first.
spec:
  shareProcessNamespace: true
  containers:
    # Named, so that it stays the first container.
    - name: kube-scheduler
    - name: kube-authprobe
      image: localhost/kube-authprobe:0.2.0
      imagePullPolicy: IfNotPresent
      args:
        - --kubeconfig=/etc/kubernetes/scheduler.conf
        - --listen=127.0.0.1:10279
        - --restart-on=broken,renewed
        - --cooldown=15m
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
