# A second scheduler with a service account, and a neighbour that must stay as it is.
apiVersion: v1
kind: ConfigMap
metadata: {name: second, namespace: kube-system}
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles: [{schedulerName: second}]
    leaderElection: {leaderElect: false}
---
# Source: second/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: second, namespace: kube-system}
spec:
  selector:
    matchLabels: &labels {app: second}
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: second
      containers:
        - name: scheduler
          image: registry.k8s.io/kube-scheduler:v1.34.3
          command: [/usr/local/bin/kube-scheduler, --config, $(FOLDER)/scheduler.yaml]
          env:
            - {name: FOLDER, value: /etc/second}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          securityContext:
            runAsUser: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/second}
      volumes:
        - name: config
          configMap: {name: second, defaultMode: 0644}
---
apiVersion: apps/v1
kind: Deployment
metadata:   {name: web, namespace: kube-system}   # Odd spacing stays.
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: registry.example/web:1, args: [--watch, kube-scheduler]}]}
