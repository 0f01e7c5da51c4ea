---
# Installs the binary and the timer on every node, and the sidecars on the control-plane nodes. See docs/cluster.md.
#
#   ansible-playbook -i INVENTORY install.yaml -e authprobe_binary=/path/to/kube-authprobe
- name: Copy the binary to every host
  hosts: kube_control_plane:etcd:kube_node
  become: true
  gather_facts: false
  tasks:
    - name: Copy the binary
      ansible.builtin.import_role: {name: authprobe, tasks_from: binary.yaml}

# Adding a sidecar restarts the scheduler and the controller-manager, so another node must be able to take over.
- name: Install on one control-plane node at a time
  hosts: kube_control_plane:&authprobe_ready
  serial: 1
  become: true
  gather_facts: false
  tasks:
    - name: Install the sidecars and the timer
      ansible.builtin.import_role: {name: authprobe, tasks_from: install.yaml}

- name: Install on the other hosts
  hosts: etcd:kube_node:!kube_control_plane:&authprobe_ready
  become: true
  gather_facts: false
  tasks:
    - name: Install the timer
      ansible.builtin.import_role: {name: authprobe, tasks_from: install.yaml}

- name: Have each node report
  hosts: kube_control_plane:kube_node:&authprobe_ready
  become: true
  gather_facts: false
  tasks:
    - name: Report
      ansible.builtin.import_role: {name: authprobe, tasks_from: report.yaml}

    - name: Show all reports
      ansible.builtin.import_role: {name: authprobe, tasks_from: status.yaml}
