---
# Exit code 1 means that something is left to do, which a later pass may finish. The last play fails for what remains.
- name: Run kube-authprobe renew
  ansible.builtin.command:
    argv: "{{ [authprobe_path, 'renew'] + authprobe_common_args + authprobe_renew_args | default(authprobe_signing_args) }}"
  register: authprobe_attempt
  until: authprobe_busy not in authprobe_attempt.stderr
  retries: 60
  delay: 5
  check_mode: false
  changed_when: ((authprobe_attempt.stdout or '{}') | from_json).changed | default(false)
  failed_when: authprobe_attempt.rc not in [0, 1]

# A skipped task would overwrite a registered variable, but leaves a fact alone.
- name: Remember the outcome
  ansible.builtin.set_fact:
    authprobe_renewal: "{{ {'rc': authprobe_attempt.rc, 'log': authprobe_attempt.stderr_lines} }}"
