# For kubeadm --patches. Load and pin the image on every node first: while the sidecar is down,
# kubelet restarts kube-scheduler again and again. See docs/patches.md.
metadata:
  labels:
    kube-authprobe/mode: probe
spec:
  # Lets the sidecar see when kube-scheduler starts, and so which credentials it holds.
  shareProcessNamespace: true
  containers:
    - name: kube-scheduler
      livenessProbe:
        # A number, as a port's name resolves only in the probed container.
        httpGet: {host: 127.0.0.1, port: 10279, path: /healthz, scheme: HTTP}
        periodSeconds: 10
        failureThreshold: 4
    - name: kube-authprobe
      image: localhost/kube-authprobe:0.4.0
      imagePullPolicy: IfNotPresent
      args:
        - --kubeconfig=/etc/kubernetes/scheduler.conf
        - --listen=127.0.0.1:10279
        - --events-for=$(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)
        - --target-process=kube-scheduler
        # Not /livez: only /healthz fails when the leader is deadlocked.
        - --target-health=https://127.0.0.1:10259/healthz
        - --require=create pods/binding
      env:
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 10279, path: /livez}
        timeoutSeconds: 15
      # The pod shows 1/2 while the credentials fail. An outage of the apiserver does not count.
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 10279, path: /readyz/credentials}
        periodSeconds: 5
        timeoutSeconds: 5
      resources:
        requests: {cpu: 5m, memory: 16Mi}
      securityContext:
        # kubeadm's kubeconfigs are mode 0600 and belong to root.
        runAsUser: 0
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The file alone: its folder holds the admin's credentials and the CA's key.
        - {name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf, readOnly: true}
