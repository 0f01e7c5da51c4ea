# promtool test rules rules.test.yaml
#
# Each test has an instance that must alert, and others that must not.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'authprobe_result{instance="bad", credentials="held", class="broken", result="anonymous"}', values: 0 1x9}
      - {series: 'authprobe_result{instance="blip", credentials="held", class="broken", result="anonymous"}', values: 0 0 1 0x9}
      - {series: 'authprobe_result{instance="outage", credentials="held", class="unavailable", result="not-ready"}', values: 1x9}
      - {series: 'authprobe_result{instance="file", credentials="disk", class="broken", result="anonymous"}', values: 1x9}
    alert_rule_test:
      - {alertname: AuthprobeCredentialsBroken, eval_time: 2m}
      - alertname: AuthprobeCredentialsBroken
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, credentials: held}
            exp_annotations:
              summary: The client cannot work with the credentials that it holds, or soon will not.
              runbook: docs/runbook.md#authprobecredentialsbroken

  - interval: 1m
    input_series:
      # 29 days, 31 days, and 29 days for a file that nothing has loaded.
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="bad", credentials="held", certificate="client"}', values: 2505600x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="held", certificate="client"}', values: 2678400x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="disk", certificate="client"}', values: 2505600x20}
    alert_rule_test:
      - alertname: AuthprobeHeldCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, credentials: held, certificate: client}
            exp_annotations:
              summary: The client certificate that the running client depends on expires within 30 days.
              runbook: docs/runbook.md#authprobeheldcertificateexpiring

  - interval: 1m
    input_series:
      - {series: 'authprobe_disk_differs{instance="rewritten"}', values: 1x40}
      - {series: 'authprobe_disk_detached{instance="renamed"}', values: 1x40}
      - {series: 'authprobe_held_late{instance="late"}', values: 1x40}
      - {series: 'authprobe_disk_differs{instance="restarted"}', values: 1 1 0x40}
    alert_rule_test:
      - {alertname: AuthprobeRenewedButNotRestarted, eval_time: 29m}
      - alertname: AuthprobeRenewedButNotRestarted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: rewritten}
            exp_annotations: &renewed
              summary: The kubeconfig has changed, but the client still runs with the old one.
              runbook: docs/runbook.md#authproberenewedbutnotrestarted
          - {exp_labels: {severity: warning, instance: renamed}, exp_annotations: *renewed}
          - {exp_labels: {severity: warning, instance: late}, exp_annotations: *renewed}

  - interval: 1m
    input_series:
      - {series: 'authprobe_result{instance="cut", credentials="disk", class="unknown", result="kubeconfig-invalid"}', values: 1x9}
      - {series: 'authprobe_result{instance="wrong-ca", credentials="disk", class="broken", result="server-untrusted"}', values: 1x9}
      - {series: 'authprobe_disk_differs{instance="wrong-ca"}', values: 1x9}
      - {series: 'authprobe_result{instance="as-held", credentials="disk", class="broken", result="server-untrusted"}', values: 1x9}
      - {series: 'authprobe_disk_differs{instance="as-held"}', values: 0x9}
      - {series: 'authprobe_result{instance="renamed", credentials="disk", class="unknown", result="unreadable"}', values: 1x9}
      - {series: 'authprobe_disk_detached{instance="renamed"}', values: 1x9}
    alert_rule_test:
      - alertname: AuthprobeFileWouldNotLoad
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: cut}
            exp_annotations: &file
              summary: The client would not work after its next start.
              runbook: docs/runbook.md#authprobefilewouldnotload
          - {exp_labels: {severity: critical, instance: wrong-ca}, exp_annotations: *file}

  - interval: 1m
    input_series:
      # One restart every 5 minutes is kubelet's longest back-off.
      - {series: 'authprobe_target_restarts_total{instance="bad"}', values: 0+0.2x40}
      - {series: 'authprobe_target_restarts_total{instance="healed"}', values: 0x20 1x20}
    alert_rule_test:
      - alertname: AuthprobeRestartLoop
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The client is restarted again and again.
              runbook: docs/runbook.md#authproberestartloop

  - interval: 1m
    input_series:
      - {series: 'authprobe_target_tracked{instance="untracked"}', values: 0x20}
      - {series: 'authprobe_target_tracked{instance="good"}', values: 0 1x20}
      - {series: 'authprobe_held_unseen{instance="unseen"}', values: 1x20}
      - {series: 'authprobe_stalled{instance="stalled"}', values: 1x20}
      - {series: 'authprobe_result{instance="odd", credentials="held", class="unknown", result="unsupported"}', values: 1x20}
    alert_rule_test:
      - alertname: AuthprobeBlind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: untracked}
            exp_annotations: &blind
              summary: The sidecar cannot judge its client, and may miss a fault.
              runbook: docs/runbook.md#authprobeblind
          - {exp_labels: {severity: warning, instance: unseen}, exp_annotations: *blind}
          - {exp_labels: {severity: warning, instance: stalled}, exp_annotations: *blind}
          - {exp_labels: {severity: warning, instance: odd}, exp_annotations: *blind}

  - interval: 1m
    input_series:
      - {series: 'up{job="kube-authprobe", instance="bad"}', values: 0x9}
      - {series: 'up{job="kube-authprobe", instance="good"}', values: 1x9}
      - {series: 'up{job="other", instance="bad"}', values: 0x9}
    alert_rule_test:
      - alertname: AuthprobeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: kube-authprobe, instance: bad}
            exp_annotations: &down
              summary: The sidecar does not answer. While it is down, kubelet restarts its client.
              runbook: docs/runbook.md#authprobedown
      # By then the series have ended, as when no target is found at all.
      - alertname: AuthprobeDown
        eval_time: 25m
        exp_alerts:
          - {exp_labels: {severity: critical, job: kube-authprobe}, exp_annotations: *down}
