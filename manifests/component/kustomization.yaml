# Adds the sidecar to each Deployment of a kustomization, and points the first container's
# liveness probe at it. The sidecar uses the pod's service account. The variables suit a second
# scheduler; patch them for another client.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            shareProcessNamespace: true
            initContainers:
              - name: kube-authprobe
                image: localhost/kube-authprobe:0.1.0
                restartPolicy: Always
                env:
                  - {name: AUTHPROBE_TARGET_PROCESS, value: kube-scheduler}
                  - {name: AUTHPROBE_TARGET_HEALTH, value: "https://127.0.0.1:10259/healthz"}
                  - {name: AUTHPROBE_REQUIRE, value: create pods/binding}
                livenessProbe:
                  httpGet: {port: 10279, path: /livez}
                  timeoutSeconds: 15
                resources:
                  requests: {cpu: 5m, memory: 16Mi}
                securityContext:
                  runAsNonRoot: true
                  readOnlyRootFilesystem: true
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                  seccompProfile: {type: RuntimeDefault}
  - target: {kind: Deployment}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/livenessProbe
        value:
          httpGet: {port: 10279, path: /healthz}
          initialDelaySeconds: 10
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 4
