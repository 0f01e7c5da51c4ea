---
- name: Copy the binary
  ansible.builtin.copy:
    src: "{{ authprobe_binary }}"
    dest: "{{ authprobe_path }}"
    owner: root
    group: root
    mode: "0755"
  register: authprobe_copy
  when: authprobe_binary | length > 0

- name: Look for the binary
  ansible.builtin.stat:
    path: "{{ authprobe_path }}"
    get_checksum: false
  register: authprobe_file

- name: Refuse a host without the binary
  ansible.builtin.fail:
    msg: "{{ authprobe_path }} does not exist. Set authprobe_binary to the static binary that should be copied there."
  when: not authprobe_file.stat.exists and authprobe_copy is not changed

# With --check the binary is not copied, so a host that lacks this version cannot make a dry run.
- name: Select the hosts that can run the binary
  ansible.builtin.group_by:
    key: "{{ 'authprobe_waiting' if ansible_check_mode and authprobe_copy is changed else 'authprobe_ready' }}"
  changed_when: false

# A task that is delegated to this host would otherwise use the paths of the host that delegates it.
- name: Remember this host's paths
  ansible.builtin.set_fact:
    authprobe_paths:
      binary: "{{ authprobe_path }}"
      kubeadm_dir: "{{ authprobe_kubeadm_dir }}"
      admin_conf: "{{ authprobe_config_dir }}/admin.conf"
      ca_file: "{{ authprobe_ca_file }}"
