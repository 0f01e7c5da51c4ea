# Takes a kube-dns pod out of its Service while port 53 does not answer. See docs/kube-dns.md.
#
# No liveness probe points at /healthz: a bad token would restart every replica at once.
spec:
  template:
    spec:
      # The sidecar goes last: kubeadm takes the first container's tag for CoreDNS's version, and
      # would refuse to upgrade. Names that the pod lacks are passed over.
      $setElementOrder/containers:
        - name: coredns
        - name: kubedns
        - name: dnsmasq
        - name: sidecar
        - name: kube-authprobe
      containers:
        # A plain container, as clusters before 1.29 have no native sidecars.
        - name: kube-authprobe
          image: localhost/kube-authprobe:0.4.0
          args:
            - --dns=127.0.0.1:53/kubernetes.default.svc.cluster.local
            - --timeout=2s
            - --target-process=none
            - --dry-run
          # Not /readyz: an apiserver outage would take every replica out at once.
          readinessProbe:
            httpGet: {port: 10279, path: /readyz/dns}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
