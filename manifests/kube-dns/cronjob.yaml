# Deletes finished kube-dns pods that the Service still lists as ready. See docs/kube-dns.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-authprobe-endpoints, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kube-authprobe-endpoints, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [services, endpoints], resourceNames: [kube-dns], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  # RBAC cannot narrow this to a label, and the pods' names are not known ahead.
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kube-authprobe-endpoints, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-authprobe-endpoints}
subjects: [{kind: ServiceAccount, name: kube-authprobe-endpoints, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kube-authprobe-endpoints}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-authprobe-endpoints}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-authprobe-endpoints}
subjects: [{kind: ServiceAccount, name: kube-authprobe-endpoints, namespace: kube-system}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: kube-authprobe-endpoints, namespace: kube-system}
spec:
  schedule: "* * * * *"
  # A run that hangs, as on a node that went away, must not hold up the next.
  concurrencyPolicy: Replace
  startingDeadlineSeconds: 50
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: kube-authprobe-endpoints
          restartPolicy: Never
          # In-cluster credentials reach the apiserver by its address. Should a cluster give a name
          # instead, the node's resolver answers, not the DNS that this job mends.
          dnsPolicy: Default
          containers:
            - name: endpoints
              image: localhost/kube-authprobe:0.4.0
              args: [endpoints, kube-system/kube-dns, --delete-dead, --timeout=15s]
              resources:
                requests: {cpu: 10m, memory: 32Mi}
              securityContext:
                runAsNonRoot: true
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
