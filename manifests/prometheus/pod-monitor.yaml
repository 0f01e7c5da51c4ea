# Has the Prometheus Operator scrape the sidecars. See docs/monitoring.md.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: kube-authprobe, namespace: kube-system}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: kube-authprobe/mode, operator: Exists}
  # So that the alerts know the mode of a sidecar that has never answered.
  podTargetLabels: [kube-authprobe/mode]
  podMetricsEndpoints:
    # `inject` and `install` give this name to the port that serves /metrics.
    - port: authprobe
      relabelings:
        # The alerts and the dashboard look for this job.
        - {action: replace, targetLabel: job, replacement: kube-authprobe}
