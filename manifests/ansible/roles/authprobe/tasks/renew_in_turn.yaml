---
- name: Find out whether this node works before the renewal
  ansible.builtin.import_tasks: probe.yaml

- name: Renew this node
  ansible.builtin.import_tasks: renew.yaml

- name: Stop here if this node's apiserver worked before and has not come back
  ansible.builtin.command:
    argv: ["{{ authprobe_path }}", check, "--kubeconfig={{ authprobe_config_dir }}/scheduler.conf", --wait=2m]
  changed_when: false
  when: authprobe_is_control_plane and authprobe_probe.rc == 0 and authprobe_attempt is changed
