# A tenant's control plane. Its kubeconfigs reach the tenant's cluster, which does not have this pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: control-plane
  namespace: kube-system
spec:
  serviceName: control-plane
  selector:
    matchLabels: {tenant: blue}
  template:
    metadata:
      labels: {tenant: blue}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65534}
      containers:
      - name: manager
        image: registry.k8s.io/kube-controller-manager:v1.34.3
        command: [kube-controller-manager, --kubeconfig=/tenant/manager/config]
        resources:
          limits: {cpu: 500m, memory: 512Mi}
        volumeMounts:
        - {name: manager, mountPath: /tenant/manager}
      - name: scheduler
        image: registry.k8s.io/kube-scheduler:v1.34.3
        command: [kube-scheduler, --kubeconfig=/tenant/scheduler/config]
        resources:
          limits: {cpu: 250m, memory: 256Mi}
        volumeMounts:
        - {name: scheduler, mountPath: /tenant/scheduler}
      volumes:
      - {name: manager, secret: {secretName: blue-manager}}
      - {name: scheduler, secret: {secretName: blue-scheduler}}
