//! kubeadm must be able to go on with the files that `renew` has written.

mod long {
    use super::super::*;
    use crate::lab::{CURRENT, node, tools, whole::in_whole_node_of};

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn kubeadm_upgrades_a_node_after_a_renewal() {
        in_whole_node_of(
            "1.34.0",
            |_| make_due(),
            |lab| {
                assert_works(lab);
                renew(lab, "--add-san api.example.com");
                PROGRAMS[1..4].iter().for_each(|name| node::import_component(name, CURRENT));
                // The lab has no network plugin, no registry, and no etcd of kubeadm's version.
                lab.succeed(&format!(
                    "{}/kubernetes-{CURRENT}/bin/kubeadm upgrade apply v{CURRENT} --yes --force \
                     --etcd-upgrade=false --skip-phases=preflight,addon,kubelet-config",
                    tools().display()
                ));
                assert_has(lab.kubectl("get --raw /version"), &[CURRENT]);
                assert_nothing_is_left(lab);
                lab.succeed(
                    "kubectl --kubeconfig /etc/kubernetes/admin.conf --tls-server-name api.example.com get nodes",
                );
            },
        );
    }
}
