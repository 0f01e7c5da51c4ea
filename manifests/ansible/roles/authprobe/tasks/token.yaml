---
# A bootstrap token lets its holder become any node, so it lives for one batch of workers, and at most 10 minutes.
- name: Lend the workers a bootstrap token
  vars:
    authprobe_kubeadm: >-
      PATH="$PATH":{{ authprobe_admin_paths.kubeadm_dir | quote }} kubeadm --kubeconfig {{ authprobe_admin_paths.admin_conf | quote }}
  block:
    - name: Create the token # noqa: command-instead-of-shell
      ansible.builtin.shell: "{{ authprobe_kubeadm }} token create --ttl 10m --usages authentication --description kube-authprobe"
      register: authprobe_token
      delegate_to: "{{ authprobe_admin_host }}"
      run_once: true
      changed_when: authprobe_token.rc == 0
      failed_when: false
      no_log: true

    - name: Say why there is no token
      ansible.builtin.debug:
        msg: "{{ authprobe_token.stderr_lines | map('regex_replace', '[a-z0-9]{6}[.][a-z0-9]{16}', 'TOKEN') | list }}"
      run_once: true
      when: authprobe_token.rc != 0

    # Ansible would put an `environment` on a command line, and without pipelining it would write `stdin` to a file.
    - name: Run kube-authprobe renew with the token
      vars:
        ansible_pipelining: true
      ansible.builtin.shell:
        cmd: read -r AUTHPROBE_TOKEN && export AUTHPROBE_TOKEN && exec {{ authprobe_path | quote }} renew --output=json
        stdin: "{{ authprobe_token.stdout_lines | last }}"
      register: authprobe_attempt
      changed_when: ((authprobe_attempt.stdout or '{}') | from_json).changed | default(false)
      failed_when: false
      no_log: true
      when: authprobe_token.rc == 0 and authprobe_renewal.rc != 0

    - name: Remember the outcome
      ansible.builtin.set_fact:
        authprobe_renewal: "{{ {'rc': authprobe_attempt.rc, 'log': authprobe_attempt.stderr_lines} }}"
      when: authprobe_attempt is not skipped

  always:
    # The part before the dot is the token's public name.
    - name: Delete the token # noqa: command-instead-of-shell
      ansible.builtin.shell: "{{ authprobe_kubeadm }} token delete {{ (authprobe_token.stdout_lines | last).split('.') | first | quote }}"
      delegate_to: "{{ authprobe_admin_host }}"
      run_once: true
      changed_when: true
      when: authprobe_token.rc | default(1) == 0
