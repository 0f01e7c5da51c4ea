# This test spans a week, which would be slow at the interval of rules.test.yaml.
rule_files: [rules.yaml]
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      # Tokens of 8 and of 9 days, which nothing replaces.
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="bad", credentials="held"}', values: 691200x170}
      - {series: 'authprobe_token_expiry_timestamp_seconds{instance="good", credentials="held"}', values: 777600x170}
    alert_rule_test:
      - alertname: AuthprobeTokenNotRefreshed
        eval_time: 7d2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, credentials: held}
            exp_annotations:
              summary: The client's token is near its end, and nothing has replaced it.
              runbook: docs/runbook.md#authprobetokennotrefreshed
