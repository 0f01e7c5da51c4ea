---
- name: Find out whether the cluster is down
  ansible.builtin.import_tasks: probe.yaml

# A node that was renewed alone would only wait in vain for etcd's quorum. Silence alone is not enough for this, because
# an overloaded cluster is silent too, and has much to lose. `file_faults` names a certificate or a CA that has expired.
- name: Renew all nodes at once if each has expired credentials and no apiserver
  vars:
    authprobe_dead: >-
      {{ groups['kube_control_plane'] | map('extract', hostvars) | selectattr('authprobe_probe.stdout', 'defined')
         | map(attribute='authprobe_probe.stdout') | map('default', '{}', true) | map('from_json')
         | selectattr('file_faults', 'defined') | selectattr('file_faults') | selectattr('class', 'eq', 'unavailable') | list }}
  ansible.builtin.include_tasks: renew.yaml
  when:
    - not ansible_check_mode
    - authprobe_dead | length == groups['kube_control_plane'] | length
