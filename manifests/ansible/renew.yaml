---
# Renews what is due in a whole cluster, or revives one whose certificates have expired. See docs/cluster.md.
#
#   ansible-playbook -i INVENTORY renew.yaml [-e authprobe_extend_ca=true]
- name: Copy the binary to every host
  hosts: kube_control_plane:etcd:kube_node
  become: true
  gather_facts: false
  tasks:
    - name: Copy the binary
      ansible.builtin.import_role: {name: authprobe, tasks_from: binary.yaml}

- name: Revive a control plane that is down
  hosts: etcd:kube_control_plane:&authprobe_ready
  become: true
  gather_facts: false
  tasks:
    - name: Revive
      ansible.builtin.import_role: {name: authprobe, tasks_from: revive.yaml}

- name: Renew one etcd or control-plane node at a time
  hosts: etcd:kube_control_plane:&authprobe_ready
  serial: 1
  become: true
  gather_facts: false
  tasks:
    - name: Renew
      ansible.builtin.import_role: {name: authprobe, tasks_from: renew_in_turn.yaml}

# A node cannot finish while etcd has no quorum, or while another member is down.
- name: Finish on the nodes that had to wait for others
  hosts: etcd:kube_control_plane:&authprobe_ready
  serial: 1
  become: true
  gather_facts: false
  tasks:
    - name: Renew again
      ansible.builtin.include_role: {name: authprobe, tasks_from: renew_in_turn.yaml}
      when: not ansible_check_mode and authprobe_renewal.rc != 0

- name: Renew the workers
  hosts: kube_node:!kube_control_plane:&authprobe_ready
  serial: "{{ authprobe_batch | default(20) }}"
  become: true
  gather_facts: false
  tasks:
    - name: Renew
      ansible.builtin.import_role: {name: authprobe, tasks_from: worker.yaml}

- name: Have each node report, and judge the cluster
  hosts: kube_control_plane:etcd:kube_node:&authprobe_ready
  become: true
  gather_facts: false
  tasks:
    - name: Report
      ansible.builtin.import_role: {name: authprobe, tasks_from: report.yaml}

    - name: Show all reports
      ansible.builtin.import_role: {name: authprobe, tasks_from: status.yaml}

    - name: Fail where renew has left something to do
      ansible.builtin.fail:
        msg: "{{ authprobe_renewal.log }}"
      when: authprobe_renewal.rc != 0
      ignore_errors: "{{ ansible_check_mode }}"

    - name: Fail unless status exits 0
      ansible.builtin.fail:
        msg: kube-authprobe status exited {{ authprobe_status.rc }}. Its table above says what is left to do.
      when: authprobe_status.rc != 0 and inventory_hostname == ansible_play_hosts | first and not ansible_check_mode
