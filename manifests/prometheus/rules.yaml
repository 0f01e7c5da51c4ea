# Alerts for a scrape job named kube-authprobe. Each runbook is a page of this project's docs.
# After a change, run scripts/prometheus-rule to make prometheus-rule.yaml again.
groups:
  - name: kube-authprobe
    rules:
      - alert: AuthprobeCredentialsBroken
        # An assumed held that fails while the client says that it works is only a wrong file.
        expr: >-
          max without (result, class) (authprobe_result{credentials="held", class=~"broken|denied"}) == 1
          unless on (job, instance) (
            authprobe_held_unseen == 1 and on (job, instance) authprobe_target_answer{result="ok"} == 1
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The client cannot work with the credentials that it holds, or soon will not.
          runbook: docs/runbook.md#authprobecredentialsbroken

      - alert: AuthprobeCertificateExpired
        # When the apiserver's certificate has expired too, the result is an outage and not "broken".
        expr: authprobe_certificate_expiry_timestamp_seconds{credentials="held"} - time() < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} certificate that the running client depends on has expired.
          runbook: docs/runbook.md#authprobecertificateexpired

      - alert: AuthprobeHeldCertificateExpiring
        # `renew` acts at 30 days or a third of the life, so this leaves it time. A renewed file needs
        # nobody either: the sidecar restarts the client just before the expiry.
        expr: >-
          authprobe_certificate_expiry_timestamp_seconds{credentials="held"} - time() < 25 * 86400
          unless
            (authprobe_certificate_expiry_timestamp_seconds - time())
            / (authprobe_certificate_expiry_timestamp_seconds - authprobe_certificate_start_timestamp_seconds)
            > 0.25
          unless ignoring (credentials) (
            authprobe_certificate_expiry_timestamp_seconds{credentials="disk"}
              > ignoring (credentials) authprobe_certificate_expiry_timestamp_seconds{credentials="held"}
            and on (job, instance) authprobe_result{credentials="disk", result="ok"} == 1
            and on (job, instance) authprobe_dry_run == 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate that the running client depends on expires within 25 days.
          runbook: docs/runbook.md#authprobeheldcertificateexpiring

      - alert: AuthprobeTargetCertificateExpiring
        expr: >-
          authprobe_target_certificate_expiry_timestamp_seconds - time() < 25 * 86400
          unless
            (authprobe_target_certificate_expiry_timestamp_seconds - time())
            / (authprobe_target_certificate_expiry_timestamp_seconds - authprobe_target_certificate_start_timestamp_seconds)
            > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate on the client's own secure port expires within 25 days, or has expired.
          runbook: docs/runbook.md#authprobetargetcertificateexpiring

      - alert: AuthprobeTokenNotRefreshed
        # kubelet replaces a token early, and an exec plugin only at its end. So this fires for a token
        # that has expired, that has half as much time left as the last day's tokens ever had, or that
        # is a week old and in its last day.
        expr: >-
          authprobe_token_expiry_timestamp_seconds{credentials="held"} - time() < 0
          or (
            authprobe_token_expiry_timestamp_seconds{credentials="held"} - time()
              < min_over_time((authprobe_token_expiry_timestamp_seconds - time())[1d:1m] offset 1h) / 2
            and changes(authprobe_token_expiry_timestamp_seconds[1d] offset 1h) > 0
          ) or (
            authprobe_token_expiry_timestamp_seconds{credentials="held"} - time() < 86400
            and authprobe_token_expiry_timestamp_seconds == authprobe_token_expiry_timestamp_seconds offset 7d
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The client's token is near its end, and nothing has replaced it.
          runbook: docs/runbook.md#authprobetokennotrefreshed

      - alert: AuthprobeRenewedButNotRestarted
        # A sidecar restarts the client in time, unless it came too late to know the expiry or only observes.
        expr: >-
          authprobe_held_late == 1
          or (authprobe_disk_differs == 1 or authprobe_disk_detached == 1) and authprobe_dry_run == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The client runs with an old kubeconfig, and nothing will restart it before that expires.
          runbook: docs/runbook.md#authproberenewedbutnotrestarted

      - alert: AuthprobeFileWouldNotLoad
        # A detached mount is unreadable too, but nothing is known against the host's file.
        expr: >-
          max without (result, class, credentials) (
            authprobe_result{credentials="disk", result=~"kubeconfig-invalid|unreadable"}
            or (
              authprobe_result{credentials="disk", class=~"broken|denied"}
              and ignoring (result, class, credentials) (authprobe_disk_differs == 1 or authprobe_held_unseen == 1)
            )
          ) == 1
          unless authprobe_disk_detached == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The client would not work after its next start.
          runbook: docs/runbook.md#authprobefilewouldnotload

      - alert: AuthprobeRestartLoop
        # increase() extrapolates, so three restarts can give 3.02.
        expr: round(increase(authprobe_target_restarts_total[30m])) > 3
        labels: {severity: critical}
        annotations:
          summary: The client is restarted again and again.
          runbook: docs/runbook.md#authproberestartloop

      - alert: AuthprobeCoolingDown
        # With no target in view, the cooldown also runs on after a restart that cured the client.
        expr: >-
          authprobe_cooldown == 1
          unless ignoring (result, class, credentials) authprobe_result{credentials="held", result="ok"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A restart did not cure the client, and the next one is held back.
          runbook: docs/runbook.md#authprobecoolingdown

      - alert: AuthprobeKubeconfigDiffers
        expr: authprobe_target_kubeconfig_differs == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The client loads another kubeconfig than the one that the sidecar watches.
          runbook: docs/runbook.md#authprobekubeconfigdiffers

      - alert: AuthprobeStillInDryRun
        expr: authprobe_dry_run == 1 and time() - authprobe_start_timestamp_seconds > 7 * 86400
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The sidecar has only observed for a week, and would restart nothing.
          runbook: docs/runbook.md#authprobestillindryrun

      - alert: AuthprobeBlind
        expr: >-
          authprobe_target_tracked == 0
          or authprobe_stalled == 1
          or authprobe_signal_blocked == 1
          or max without (result, class, credentials) (authprobe_result{credentials="held", result="unsupported"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The sidecar cannot judge or restart its client, and may miss a fault.
          runbook: docs/runbook.md#authprobeblind

      - alert: AuthprobeDown
        # In the other modes, a sidecar that is down costs nothing. That is AuthprobeMissing.
        expr: >-
          up{job="kube-authprobe", kube_authprobe_mode!~"signal|observe"} == 0
          unless on (job, instance) last_over_time(authprobe_mode{mode!="probe"}[7d]) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sidecar does not answer. In mode probe, kubelet restarts its client meanwhile.
          runbook: docs/runbook.md#authprobedown

      - alert: AuthprobeMissing
        # A pod that loses its sidecar leaves the PodMonitor's targets, so this also compares their
        # number with what was usual in the last week.
        expr: >-
          count by (job) (up{job="kube-authprobe"} == 1)
            < floor(quantile_over_time(0.9, count by (job) (up{job="kube-authprobe"})[7d:10m]))
          or absent(up{job="kube-authprobe"})
          or max by (job) (up{job="kube-authprobe"}) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A client has lost its sidecar, and is not guarded.
          runbook: docs/runbook.md#authprobemissing

  # These need kube-state-metrics. See docs/cluster.md.
  - name: kube-authprobe-nodes
    rules:
      - alert: AuthprobeNodeCredentialProblem
        expr: max by (node) (kube_node_status_condition{condition="CredentialProblem", status="true"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} reports credentials that are broken or due for renewal.
          runbook: docs/runbook.md#authprobenodecredentialproblem

      - alert: AuthprobeNodeCredentialsUnknown
        # A node reports every hour, and one report can fall into a restart of its apiserver.
        expr: max by (node) (kube_node_status_condition{condition="CredentialProblem", status="unknown"}) == 1
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} cannot tell whether its credentials work.
          runbook: docs/runbook.md#authprobenodecredentialsunknown

      - alert: AuthprobeStatusFailing
        # A silent node keeps its last condition, so only `status` notices it. A CronJob that has never
        # succeeded has no time of success, and counts from its creation.
        expr: >-
          time() - (
            max by (namespace) (kube_cronjob_status_last_successful_time{cronjob="kube-authprobe-status"})
            or max by (namespace) (kube_cronjob_created{cronjob="kube-authprobe-status"})
          ) > 3 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The CronJob that checks the reports of all nodes has not succeeded for 3 hours.
          runbook: docs/runbook.md#authprobestatusfailing
