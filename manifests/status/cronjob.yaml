# Runs `kube-authprobe status` every hour. Its Job fails if a node has a problem or has gone silent,
# which the alert AuthprobeStatusFailing reports. See docs/cluster.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-authprobe-status, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kube-authprobe-status}
rules:
  # Pods are listed only after `renew --extend-ca`, to find those that hold the old CA.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-authprobe-status}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-authprobe-status}
subjects: [{kind: ServiceAccount, name: kube-authprobe-status, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kube-authprobe-status, namespace: kube-public}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kube-authprobe-status, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-authprobe-status}
subjects: [{kind: ServiceAccount, name: kube-authprobe-status, namespace: kube-system}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: kube-authprobe-status, namespace: kube-system}
spec:
  schedule: "17 * * * *"
  # A run that hangs, as on a node that went away, must not hold up the next.
  concurrencyPolicy: Replace
  startingDeadlineSeconds: 1800
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: kube-authprobe-status
          restartPolicy: Never
          containers:
            - name: status
              image: localhost/kube-authprobe:0.4.0
              args: [status, --timeout=30s]
              resources:
                requests: {cpu: 10m, memory: 64Mi}
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
