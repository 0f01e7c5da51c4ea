# For kubeadm --patches: a trial. The sidecar logs what it would do, and the component keeps its own
# probes, so it runs even if the sidecar crashes or its image is missing. A missing image leaves the
# pod Pending, though, and `kubeadm upgrade` waits for it. Load and pin the image on every node first.
spec:
  shareProcessNamespace: true
  containers:
    # Named, so that it stays the first container.
    - name: kube-controller-manager
    - name: kube-authprobe
      image: localhost/kube-authprobe:0.2.0
      imagePullPolicy: IfNotPresent
      args:
        - --kubeconfig=/etc/kubernetes/controller-manager.conf
        - --listen=127.0.0.1:10277
        - --restart-on=broken,renewed
        - --cooldown=15m
        - --dry-run
        - --target-process=kube-controller-manager
        - --target-health=https://127.0.0.1:10257/healthz
        - --require=update leases.coordination.k8s.io namespace=kube-system name=kube-controller-manager
      resources:
        requests: {cpu: 5m, memory: 16Mi}
      securityContext:
        # kubeadm's kubeconfigs are mode 0600 and belong to root.
        runAsUser: 0
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/controller-manager.conf, readOnly: true}
