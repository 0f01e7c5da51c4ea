---
- name: Run kube-authprobe install
  vars:
    authprobe_mode_args: >-
      {{ ['--timer'] + authprobe_install_args if authprobe_is_control_plane and authprobe_sidecars | bool else ['--timer-only'] }}
  ansible.builtin.command:
    argv: "{{ [authprobe_path, 'install'] + authprobe_common_args + authprobe_mode_args }}"
  register: authprobe_install
  until: authprobe_busy not in authprobe_install.stderr
  retries: 60
  delay: 5
  check_mode: false
  changed_when: ((authprobe_install.stdout or '{}') | from_json).changed | default(false)

- name: Show the warnings of install
  ansible.builtin.debug:
    msg: "{{ authprobe_install.stderr_lines | select('search', 'warning') | list }}"
  when: "'warning' in authprobe_install.stderr"
