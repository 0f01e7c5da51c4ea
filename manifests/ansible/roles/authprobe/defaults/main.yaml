---
# Override these in the inventory or with --extra-vars. docs/cluster.md describes them.

# The static binary on the machine that runs Ansible. Leave it empty if the nodes have it already.
authprobe_binary: ""
authprobe_path: /usr/local/bin/kube-authprobe

# For install.yaml. Without sidecars, control-plane nodes get only the timer, as workers do.
authprobe_sidecars: true
authprobe_install_args: []

# For renew.yaml: the flags --extend-ca, --add-san and --valid-for.
authprobe_extend_ca: false
authprobe_add_san: []
authprobe_valid_for: ""

# These follow kubespray's variables if the inventory sets them.
authprobe_kubeadm_dir: "{{ bin_dir | default('/usr/local/bin') }}"
authprobe_config_dir: "{{ kube_config_dir | default('/etc/kubernetes') }}"
authprobe_ca_file: "{{ kube_cert_dir | default(authprobe_config_dir ~ '/pki') }}/ca.crt"
