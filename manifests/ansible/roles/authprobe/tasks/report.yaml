---
# A program that has only just restarted can leave the first scan unsure, which is exit code 3.
- name: Write the node's report
  ansible.builtin.command:
    argv: ["{{ authprobe_path }}", scan, --report]
  register: authprobe_scan
  until: authprobe_scan.rc != 3 or authprobe_scan.attempts >= 3
  retries: 3
  delay: 5
  changed_when: false
  failed_when: false
  when: authprobe_is_node
