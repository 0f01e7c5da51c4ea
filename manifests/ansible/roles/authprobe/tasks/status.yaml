---
- name: Run kube-authprobe status
  ansible.builtin.command:
    argv: ["{{ authprobe_admin_paths.binary }}", status, "--kubeconfig={{ authprobe_admin_paths.admin_conf }}", --timeout=30s]
  register: authprobe_status
  delegate_to: "{{ authprobe_admin_host }}"
  run_once: true
  check_mode: false
  changed_when: false
  failed_when: false

- name: Show the status of the cluster
  ansible.builtin.debug:
    msg: "{{ authprobe_status.stdout_lines + authprobe_status.stderr_lines }}"
  run_once: true
