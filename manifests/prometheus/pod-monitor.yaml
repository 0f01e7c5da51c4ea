# Has the Prometheus Operator scrape the control plane's sidecars. See docs/monitoring.md.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: kube-authprobe, namespace: kube-system}
spec:
  selector:
    matchExpressions:
      - {key: component, operator: In, values: [kube-scheduler, kube-controller-manager]}
  podMetricsEndpoints:
    # `inject` and `install` give this name to the port of --metrics-listen.
    - port: authprobe
      relabelings:
        # The alerts and the dashboard look for this job.
        - {action: replace, targetLabel: job, replacement: kube-authprobe}
