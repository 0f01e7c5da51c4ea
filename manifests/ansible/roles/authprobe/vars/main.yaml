---
authprobe_is_control_plane: "{{ 'kube_control_plane' in group_names }}"
# A host that only runs etcd has no Node object to report on.
authprobe_is_node: "{{ authprobe_is_control_plane or 'kube_node' in group_names }}"

# A command says this if it meets a run of the timer. It is then tried again.
authprobe_busy: another install, uninstall or renew

authprobe_common_args: "{{ ['--output=json'] + (['--dry-run'] if ansible_check_mode else []) }}"

# --extra-vars gives a list of names as one string, with commas.
authprobe_names: "{{ authprobe_add_san.split(',') | select | list if authprobe_add_san is string else authprobe_add_san }}"
authprobe_signing_args: >-
  {{ (['--extend-ca'] if authprobe_extend_ca | bool else [])
     + (['--valid-for=' ~ authprobe_valid_for] if authprobe_valid_for | length > 0 else [])
     + (authprobe_names | map('regex_replace', '^', '--add-san=') | list if authprobe_is_control_plane else []) }}

# The control-plane nodes that Ansible has reached, and those of them on which the last renew left nothing to do.
authprobe_reached: >-
  {{ groups['kube_control_plane'] | map('extract', hostvars) | selectattr('authprobe_renewal', 'defined') | list }}
authprobe_renewed: >-
  {{ authprobe_reached | selectattr('authprobe_renewal.rc', 'eq', 0) | map(attribute='inventory_hostname') | list }}
# The node that creates tokens and runs status.
authprobe_admin_host: >-
  {{ (authprobe_renewed + authprobe_reached | map(attribute='inventory_hostname') | list + groups['kube_control_plane']) | first }}
# If --limit leaves that node out, its paths are unknown, and are assumed to be the same as this host's.
authprobe_admin_paths: "{{ hostvars[authprobe_admin_host].authprobe_paths | default(authprobe_paths) }}"
