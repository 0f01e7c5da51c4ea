# Adds the sidecar to each Deployment that has the label kube-authprobe/inject: "true", and points
# its first container's liveness probe at the sidecar. The sidecar uses the pod's service account.
# The variables suit a second scheduler; patch them for another client.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: kube-authprobe/inject=true}
    patch: |-
      - {op: add, path: /spec/template/metadata/labels/kube-authprobe~1mode, value: probe}
      - {op: add, path: /spec/template/spec/shareProcessNamespace, value: true}
      - op: add
        path: /spec/template/spec/containers/0/livenessProbe
        value:
          httpGet: {port: 10279, path: /healthz}
          initialDelaySeconds: 10
          periodSeconds: 10
          timeoutSeconds: 15
          failureThreshold: 4
      - op: add
        path: /spec/template/spec/containers/-
        value:
          name: kube-authprobe
          image: localhost/kube-authprobe:0.4.0
          env:
            - {name: AUTHPROBE_TARGET_PROCESS, value: kube-scheduler}
            - {name: AUTHPROBE_TARGET_HEALTH, value: "https://127.0.0.1:10259/healthz"}
            - {name: AUTHPROBE_REQUIRE, value: create pods/binding}
            # The replicas share their credentials, so `broken` would restart them all together.
            - {name: AUTHPROBE_RESTART_ON, value: curable}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: AUTHPROBE_EVENTS_FOR, value: $(POD_NAMESPACE)/$(POD_NAME)/$(POD_UID)}
          ports:
            - {name: authprobe, containerPort: 10279}
          livenessProbe:
            httpGet: {port: 10279, path: /livez}
            timeoutSeconds: 15
          readinessProbe:
            httpGet: {port: 10279, path: /readyz/credentials}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
