---
# Each control-plane node signs its own copy of the CA, and the last one's expires last.
- name: Give the worker the extended CA
  when: authprobe_extend_ca | bool and authprobe_renewed | length > 0
  block:
    - name: Read the CA's certificate on a control-plane node
      ansible.builtin.slurp:
        src: "{{ hostvars[authprobe_renewed | last].authprobe_paths.ca_file }}"
      register: authprobe_ca
      delegate_to: "{{ authprobe_renewed | last | default(authprobe_admin_host) }}"
      run_once: true

    # Without `mode`, the file keeps its permissions, which a hardened node may have narrowed.
    - name: Copy the CA's certificate # noqa: risky-file-permissions
      ansible.builtin.copy:
        content: "{{ authprobe_ca.content | b64decode }}"
        dest: "{{ authprobe_ca_file }}"
        follow: true
        backup: true

- name: Renew what the worker can renew by itself
  ansible.builtin.import_tasks: renew.yaml
  vars:
    authprobe_renew_args: []

- name: Renew with a token where that was not enough
  vars:
    authprobe_outcomes: "{{ ansible_play_batch | map('extract', hostvars, ['authprobe_renewal', 'rc']) | list }}"
  ansible.builtin.include_tasks: token.yaml
  when: not ansible_check_mode and 1 in authprobe_outcomes
