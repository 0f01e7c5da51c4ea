# Alerts for a scrape job named kube-authprobe. Each runbook is a page of this project's docs.
groups:
  - name: kube-authprobe
    rules:
      - alert: AuthprobeCredentialsBroken
        expr: max without (result, class) (authprobe_result{credentials="held", class=~"broken|denied"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The client cannot work with the credentials that it holds, or soon will not.
          runbook: docs/runbook.md#authprobecredentialsbroken

      - alert: AuthprobeHeldCertificateExpiring
        expr: authprobe_certificate_expiry_timestamp_seconds{credentials="held"} - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate that the running client depends on expires within 30 days.
          runbook: docs/runbook.md#authprobeheldcertificateexpiring

      - alert: AuthprobeRenewedButNotRestarted
        expr: authprobe_disk_differs == 1 or authprobe_held_late == 1 or authprobe_disk_detached == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The kubeconfig has changed, but the client still runs with the old one.
          runbook: docs/runbook.md#authproberenewedbutnotrestarted

      - alert: AuthprobeFileWouldNotLoad
        # A detached mount is unreadable too, but nothing is known against the host's file.
        expr: >-
          max without (result, class, credentials) (
            authprobe_result{credentials="disk", result=~"kubeconfig-invalid|unreadable"}
            or (
              authprobe_result{credentials="disk", class=~"broken|denied"}
              and ignoring (result, class, credentials) (authprobe_disk_differs == 1)
            )
          ) == 1
          unless authprobe_disk_detached == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The client would not work after its next start.
          runbook: docs/runbook.md#authprobefilewouldnotload

      - alert: AuthprobeRestartLoop
        expr: increase(authprobe_target_restarts_total[30m]) > 3
        labels: {severity: critical}
        annotations:
          summary: The client is restarted again and again.
          runbook: docs/runbook.md#authproberestartloop

      - alert: AuthprobeBlind
        expr: >-
          authprobe_target_tracked == 0
          or authprobe_held_unseen == 1
          or authprobe_stalled == 1
          or max without (result, class, credentials) (authprobe_result{credentials="held", result="unsupported"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The sidecar cannot judge its client, and may miss a fault.
          runbook: docs/runbook.md#authprobeblind

      - alert: AuthprobeDown
        expr: up{job="kube-authprobe"} == 0 or absent(up{job="kube-authprobe"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sidecar does not answer. While it is down, kubelet restarts its client.
          runbook: docs/runbook.md#authprobedown
