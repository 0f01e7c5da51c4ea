---
# kubeadm points the scheduler's kubeconfig at the node's own apiserver.
- name: Test this node's apiserver
  ansible.builtin.command:
    argv: ["{{ authprobe_path }}", check, "--kubeconfig={{ authprobe_config_dir }}/scheduler.conf", --output=json]
  register: authprobe_probe
  check_mode: false
  changed_when: false
  failed_when: false
  when: authprobe_is_control_plane
