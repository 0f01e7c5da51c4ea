# promtool test rules *.test.yaml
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
      - {series: 'authprobe_result{instance="assumed", credentials="held", class="broken", result="anonymous"}', values: 1x9}
      - {series: 'authprobe_held_unseen{instance="assumed"}', values: 1x9}
      - {series: 'authprobe_target_answer{instance="assumed", result="ok"}', values: 1x9}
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
      # 24 days, 26 days, and 24 days for a file that nothing has loaded. 
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="bad", credentials="held", certificate="client"}', values: 2073600x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="held", certificate="client"}', values: 2246400x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="disk", certificate="client"}', values: 2073600x20}
    alert_rule_test:
      - alertname: AuthprobeHeldCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, credentials: held, certificate: client}
            exp_annotations:
              summary: The client certificate that the running client depends on expires within 25 days.
              runbook: docs/runbook.md#authprobeheldcertificateexpiring

  - interval: 1m
    input_series:
      - {series: 'authprobe_disk_differs{instance="rewritten"}', values: 1x40}
      - {series: 'authprobe_disk_detached{instance="renamed"}', values: 1x40}
      - {series: 'authprobe_held_late{instance="late"}', values: 1x40}
      - {series: 'authprobe_dry_run{instance="rewritten"}', values: 1x40}
      - {series: 'authprobe_dry_run{instance="renamed"}', values: 1x40}
      - {series: 'authprobe_disk_differs{instance="guarded"}', values: 1x40}
      - {series: 'authprobe_dry_run{instance="guarded"}', values: 0x40}
    alert_rule_test:
      - {alertname: AuthprobeRenewedButNotRestarted, eval_time: 29m}
      - alertname: AuthprobeRenewedButNotRestarted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: rewritten}
            exp_annotations: &renewed
              summary: The client runs with an old kubeconfig, and nothing will restart it before that expires.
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
      - {series: 'authprobe_signal_blocked{instance="blocked"}', values: 1x20}
      - {series: 'authprobe_result{instance="odd", credentials="held", class="unknown", result="unsupported"}', values: 1x20}
    alert_rule_test:
      - alertname: AuthprobeBlind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: untracked}
            exp_annotations: &blind
              summary: The sidecar cannot judge or restart its client, and may miss a fault.
              runbook: docs/runbook.md#authprobeblind
          - {exp_labels: {severity: warning, instance: stalled}, exp_annotations: *blind}
          - {exp_labels: {severity: warning, instance: blocked}, exp_annotations: *blind}
          - {exp_labels: {severity: warning, instance: odd}, exp_annotations: *blind}

  - interval: 1m
    input_series:
      - {series: 'up{job="kube-authprobe", instance="bad"}', values: 0x9}
      - {series: 'up{job="kube-authprobe", instance="good"}', values: 1x9}
      - {series: 'up{job="other", instance="bad"}', values: 0x9}
      - {series: 'up{job="kube-authprobe", instance="new", kube_authprobe_mode="signal"}', values: 0x9}
      - {series: 'authprobe_mode{job="kube-authprobe", instance="bad", mode="probe"}', values: 1 stale}
      - {series: 'authprobe_mode{job="kube-authprobe", instance="bad", mode="signal"}', values: 0 stale}
      - {series: 'up{job="kube-authprobe", instance="signal"}', values: 0x9}
      - {series: 'authprobe_mode{job="kube-authprobe", instance="signal", mode="signal"}', values: 1 stale}
    alert_rule_test:
      - alertname: AuthprobeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: kube-authprobe, instance: bad}
            exp_annotations:
              summary: The sidecar does not answer. In mode probe, kubelet restarts its client meanwhile.
              runbook: docs/runbook.md#authprobedown

  - interval: 1m
    input_series:
      # One of three leaves the targets after an hour, and the others after three.
      - {series: 'up{job="kube-authprobe", instance="a"}', values: 1x180}
      - {series: 'up{job="kube-authprobe", instance="b"}', values: 1x180}
      - {series: 'up{job="kube-authprobe", instance="c"}', values: 1x60 stale}
    alert_rule_test:
      - {alertname: AuthprobeMissing, eval_time: 119m}
      - alertname: AuthprobeMissing
        eval_time: 125m
        exp_alerts: &missing
          - exp_labels: {severity: warning, job: kube-authprobe}
            exp_annotations:
              summary: A client has lost its sidecar, and is not guarded.
              runbook: docs/runbook.md#authprobemissing
      - {alertname: AuthprobeMissing, eval_time: 260m, exp_alerts: *missing}

  - interval: 1m
    input_series:
      # A healthy node. Its file is renewed with 20 days left, and its client is left running. After an
      # hour, an upgrade restarts the apiserver and takes the sidecar away for 20 minutes.
      - {series: 'up{job="kube-authprobe", instance="a"}', values: 1x59 0x19 1x99}
      - {series: 'up{job="kube-authprobe", instance="b"}', values: 1x179}
      - {series: 'authprobe_mode{job="kube-authprobe", instance="a", mode="signal"}', values: 1x59 stale _x19 1x99}
      - {series: 'authprobe_dry_run{job="kube-authprobe", instance="a"}', values: 0x179}
      - {series: 'authprobe_held_unseen{job="kube-authprobe", instance="a"}', values: 1x179}
      - {series: 'authprobe_disk_differs{job="kube-authprobe", instance="a"}', values: 1x59 0x119}
      - {series: 'authprobe_target_restarts_total{job="kube-authprobe", instance="a"}', values: 0x54 1 2 3x2 stale _x19 0x99}
      - {series: 'authprobe_result{job="kube-authprobe", instance="a", credentials="disk", class="ok", result="ok"}', values: 1x54 0x2 1x121}
      - {series: 'authprobe_result{job="kube-authprobe", instance="a", credentials="held", class="unavailable", result="unreachable"}', values: 0x54 1x2 0x121}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{job="kube-authprobe", instance="a", credentials="held", certificate="client"}', values: 1728000x59 31536000x119}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{job="kube-authprobe", instance="a", credentials="disk", certificate="client"}', values: 31536000x179}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: []}
      - expr: count(count_over_time(ALERTS{alertname="AuthprobeMissing"}[3h]))
        eval_time: 3h
        exp_samples: [{labels: "{}", value: 1}]

  - interval: 1m
    input_series:
      # Both certificates of "bad" expire in the fifth minute.
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="bad", credentials="held", certificate="client"}', values: 290x9}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="bad", credentials="held", certificate="serving"}', values: 290x9}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="held", certificate="client"}', values: 3600x9}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="disk", certificate="client"}', values: 290x9}
    alert_rule_test:
      - {alertname: AuthprobeCertificateExpired, eval_time: 5m}
      - alertname: AuthprobeCertificateExpired
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, credentials: held, certificate: client}
            exp_annotations:
              summary: The client certificate that the running client depends on has expired.
              runbook: docs/runbook.md#authprobecertificateexpired
          - exp_labels: {severity: critical, instance: bad, credentials: held, certificate: serving}
            exp_annotations:
              summary: The serving certificate that the running client depends on has expired.
              runbook: docs/runbook.md#authprobecertificateexpired

  - interval: 1m
    input_series:
      # 24 days are left of a year, 7 of 30 days, and 8 of 30 days.
      - {series: 'authprobe_certificate_start_timestamp_seconds{instance="year", credentials="held", certificate="client"}', values: -29030400x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="year", credentials="held", certificate="client"}', values: 2073600x20}
      - {series: 'authprobe_certificate_start_timestamp_seconds{instance="month", credentials="held", certificate="client"}', values: -1987200x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="month", credentials="held", certificate="client"}', values: 604800x20}
      - {series: 'authprobe_certificate_start_timestamp_seconds{instance="good", credentials="held", certificate="client"}', values: -1900800x20}
      - {series: 'authprobe_certificate_expiry_timestamp_seconds{instance="good", credentials="held", certificate="client"}', values: 691200x20}
    alert_rule_test:
      - alertname: AuthprobeHeldCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: year, credentials: held, certificate: client}
            exp_annotations:
              summary: The client certificate that the running client depends on expires within 25 days.
              runbook: docs/runbook.md#authprobeheldcertificateexpiring
          - exp_labels: {severity: warning, instance: month, credentials: held, certificate: client}
            exp_annotations:
              summary: The client certificate that the running client depends on expires within 25 days.
              runbook: docs/runbook.md#authprobeheldcertificateexpiring

  - interval: 1m
    input_series:
      # 24 days are left of a year, 26 days of a year, and 24 of 25 days.
      - {series: 'authprobe_target_certificate_start_timestamp_seconds{instance="bad"}', values: -29030400x20}
      - {series: 'authprobe_target_certificate_expiry_timestamp_seconds{instance="bad"}', values: 2073600x20}
      - {series: 'authprobe_target_certificate_start_timestamp_seconds{instance="good"}', values: -28857600x20}
      - {series: 'authprobe_target_certificate_expiry_timestamp_seconds{instance="good"}', values: 2246400x20}
      - {series: 'authprobe_target_certificate_start_timestamp_seconds{instance="short"}', values: -86400x20}
      - {series: 'authprobe_target_certificate_expiry_timestamp_seconds{instance="short"}', values: 2073600x20}
    alert_rule_test:
      - alertname: AuthprobeTargetCertificateExpiring
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The certificate on the client's own secure port expires within 25 days, or has expired.
              runbook: docs/runbook.md#authprobetargetcertificateexpiring

  - interval: 1m
    input_series:
      # Tokens that last an hour. kubelet replaces them after 48 minutes, and a plugin after 60.
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="bad", credentials="held"}', values: 3600x47 6480x47 9360x70}
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="kubelet", credentials="held"}', values: 3600x47 6480x47 9360x47 12240x20}
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="kubelet", credentials="disk"}', values: 3600x47 6480x47 9360x70}
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="plugin", credentials="held"}', values: 2100x34 5700x59 9300x59 12900x9}
      # A plugin's first token.
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="first", credentials="held"}', values: 9360x160}
    alert_rule_test:
      - {alertname: AuthprobeTokenNotRefreshed, eval_time: 149m}
      - alertname: AuthprobeTokenNotRefreshed
        eval_time: 154m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, credentials: held}
            exp_annotations:
              summary: The client's token is near its end, and nothing has replaced it.
              runbook: docs/runbook.md#authprobetokennotrefreshed

  - interval: 1m
    input_series:
      # This token had expired before Prometheus first saw it.
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="bad", credentials="held"}', values: -3600x9}
    alert_rule_test:
      - alertname: AuthprobeTokenNotRefreshed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, credentials: held}
            exp_annotations:
              summary: The client's token is near its end, and nothing has replaced it.
              runbook: docs/runbook.md#authprobetokennotrefreshed

  - interval: 1m
    input_series:
      - {series: 'authprobe_cooldown{instance="bad"}', values: 1x9}
      - {series: 'authprobe_cooldown{instance="cured"}', values: 1x9}
      - {series: 'authprobe_result{instance="bad", credentials="held", class="ok", result="ok"}', values: 0x9}
      - {series: 'authprobe_result{instance="cured", credentials="held", class="ok", result="ok"}', values: 1x9}
    alert_rule_test:
      - {alertname: AuthprobeCoolingDown, eval_time: 4m}
      - alertname: AuthprobeCoolingDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: A restart did not cure the client, and the next one is held back.
              runbook: docs/runbook.md#authprobecoolingdown

  - interval: 1m
    input_series:
      - {series: 'authprobe_target_kubeconfig_differs{instance="bad"}', values: 1x20}
      - {series: 'authprobe_target_kubeconfig_differs{instance="good"}', values: 0x20}
    alert_rule_test:
      - alertname: AuthprobeKubeconfigDiffers
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The client loads another kubeconfig than the one that the sidecar watches.
              runbook: docs/runbook.md#authprobekubeconfigdiffers

  - interval: 1m
    input_series:
      # They started 7, 6 and 7 days ago.
      - {series: 'authprobe_dry_run{instance="bad"}', values: 1x20}
      - {series: 'authprobe_start_timestamp_seconds{instance="bad"}', values: -604800x20}
      - {series: 'authprobe_dry_run{instance="new"}', values: 1x20}
      - {series: 'authprobe_start_timestamp_seconds{instance="new"}', values: -518400x20}
      - {series: 'authprobe_dry_run{instance="protecting"}', values: 0x20}
      - {series: 'authprobe_start_timestamp_seconds{instance="protecting"}', values: -604800x20}
    alert_rule_test:
      - alertname: AuthprobeStillInDryRun
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: The sidecar has only observed for a week, and would restart nothing.
              runbook: docs/runbook.md#authprobestillindryrun

  # Scrapes that do not fall on the window's edges make increase() extrapolate.
  - interval: 47s
    input_series:
      - {series: 'authprobe_target_restarts_total{instance="planned"}', values: 1x25 2x6 3x6 4x20}
    alert_rule_test:
      - {alertname: AuthprobeRestartLoop, eval_time: 35m}
    promql_expr_test:
      - expr: increase(authprobe_target_restarts_total[30m]) > bool 3
        eval_time: 35m
        exp_samples: [{labels: '{instance="planned"}', value: 1}]

  # kube-state-metrics exports three series for each condition, and may run with two replicas.
  - interval: 1m
    input_series:
      - {series: 'kube_node_status_condition{instance="a", node="bad", condition="CredentialProblem", status="true"}', values: 1x200}
      - {series: 'kube_node_status_condition{instance="b", node="bad", condition="CredentialProblem", status="true"}', values: 1x200}
      - {series: 'kube_node_status_condition{node="well", condition="CredentialProblem", status="true"}', values: 0x200}
      - {series: 'kube_node_status_condition{node="well", condition="CredentialProblem", status="false"}', values: 1x200}
      - {series: 'kube_node_status_condition{node="well", condition="CredentialProblem", status="unknown"}', values: 0x200}
      - {series: 'kube_node_status_condition{node="well", condition="Ready", status="true"}', values: 1x200}
      - {series: 'kube_node_status_condition{node="blind", condition="CredentialProblem", status="unknown"}', values: 1x200}
      - {series: 'kube_node_status_condition{node="once", condition="CredentialProblem", status="unknown"}', values: 0x130 1x60 0x10}
    alert_rule_test:
      - {alertname: AuthprobeNodeCredentialProblem, eval_time: 14m}
      - alertname: AuthprobeNodeCredentialProblem
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations:
              summary: Node bad reports credentials that are broken or due for renewal.
              runbook: docs/runbook.md#authprobenodecredentialproblem
      - alertname: AuthprobeNodeCredentialsUnknown
        eval_time: 185m
        exp_alerts:
          - exp_labels: {severity: warning, node: blind}
            exp_annotations:
              summary: Node blind cannot tell whether its credentials work.
              runbook: docs/runbook.md#authprobenodecredentialsunknown

  - interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{namespace="never", cronjob="kube-authprobe-status"}', values: 0x200}
      - {series: 'kube_cronjob_created{namespace="stopped", cronjob="kube-authprobe-status"}', values: -86400x200}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="stopped", cronjob="kube-authprobe-status"}', values: 0x200}
      - {series: 'kube_cronjob_created{namespace="well", cronjob="kube-authprobe-status"}', values: -86400x200}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="well", cronjob="kube-authprobe-status"}', values: 0x59 3600x59 7200x59 10800x20}
      - {series: 'kube_cronjob_created{namespace="other", cronjob="backup"}', values: 0x200}
    alert_rule_test:
      - {alertname: AuthprobeStatusFailing, eval_time: 190m}
      - alertname: AuthprobeStatusFailing
        eval_time: 198m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: never}
            exp_annotations:
              summary: The CronJob that checks the reports of all nodes has not succeeded for 3 hours.
              runbook: docs/runbook.md#authprobestatusfailing
          - exp_labels: {severity: warning, namespace: stopped}
            exp_annotations:
              summary: The CronJob that checks the reports of all nodes has not succeeded for 3 hours.
              runbook: docs/runbook.md#authprobestatusfailing
