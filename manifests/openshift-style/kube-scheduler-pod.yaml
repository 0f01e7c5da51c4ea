# A static scheduler pod whose credentials are separate files in one folder. Put the kubeconfig
# beside this file into that folder, with ca-bundle.crt, tls.crt and tls.key.
apiVersion: v1
kind: Pod
metadata:
  name: kube-scheduler
  namespace: kube-system
  labels:
    kube-authprobe/mode: probe
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  shareProcessNamespace: true
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    # The gate: the scheduler reads its CA bundle once, so it must not start before that is whole.
    - name: wait-for-credentials
      image: localhost/kube-authprobe:0.4.0
      args: [check, --kubeconfig=/etc/kubernetes/scheduler/kubeconfig, --wait=30m]
      resources: &small
        requests: {cpu: 5m, memory: 16Mi}
      securityContext: &confined
        runAsUser: 0
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts: &credentials
        - {name: credentials, mountPath: /etc/kubernetes/scheduler, readOnly: true}
  containers:
    # First, so that it sees the files as the scheduler loads them.
    - name: kube-authprobe
      image: localhost/kube-authprobe:0.4.0
      args:
        - --kubeconfig=/etc/kubernetes/scheduler/kubeconfig
        - --listen=127.0.0.1:10279
        - --target-process=kube-scheduler
        - --target-health=https://127.0.0.1:10259/healthz
        - --require=create pods/binding
        - --events-for=$(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)
      env:
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 10279, path: /livez}
        timeoutSeconds: 15
      # A pod with wrong credentials is not Ready, so a rollout stops at the first node.
      readinessProbe:
        httpGet: {host: 127.0.0.1, port: 10279, path: /readyz/credentials}
        periodSeconds: 5
        timeoutSeconds: 5
      resources: *small
      securityContext: *confined
      volumeMounts: *credentials
    - name: kube-scheduler
      image: registry.k8s.io/kube-scheduler:v1.34.3
      command:
        - kube-scheduler
        - --kubeconfig=/etc/kubernetes/scheduler/kubeconfig
        - --authentication-kubeconfig=/etc/kubernetes/scheduler/kubeconfig
        - --authorization-kubeconfig=/etc/kubernetes/scheduler/kubeconfig
        - --bind-address=127.0.0.1
      livenessProbe:
        httpGet: {host: 127.0.0.1, port: 10279, path: /healthz}
        initialDelaySeconds: 10
        periodSeconds: 10
        timeoutSeconds: 15
        failureThreshold: 4
      resources:
        requests: {cpu: 100m}
      volumeMounts: *credentials
  volumes:
    - name: credentials
      hostPath: {path: /etc/kubernetes/scheduler, type: DirectoryOrCreate}
