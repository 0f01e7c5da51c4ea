---
- name: Find out whether the cluster is down
  ansible.builtin.import_tasks: probe.yaml

# A node that was renewed alone would only wait in vain for etcd's quorum. With no apiserver up, there is nothing to lose.
- name: Renew all nodes at once if no apiserver answers
  vars:
    authprobe_results: >-
      {{ groups['kube_control_plane'] | map('extract', hostvars) | selectattr('authprobe_probe.stdout', 'defined')
         | map(attribute='authprobe_probe.stdout') | map('default', '{}', true) | map('from_json')
         | map(attribute='result', default='unknown') | list }}
  ansible.builtin.include_tasks: renew.yaml
  when:
    - not ansible_check_mode
    - authprobe_results | length == groups['kube_control_plane'] | length
    - authprobe_results | reject('in', ['unreachable', 'not-ready']) | list | length == 0
