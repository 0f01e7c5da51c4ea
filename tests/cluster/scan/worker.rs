//! kubelet's step, on a node with the CA's key and on one without.

use std::fs;

use super::*;
use crate::{
    lab::{
        in_lab,
        whole::{ROTATED, kubelet_certificate, rotate},
    },
    support::assert_has,
};

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_kubelet_that_died_of_its_expiry_gets_a_new_certificate() {
    in_lab(kubelets_step);
}

pub(crate) fn kubelets_step(lab: &mut Lab) {
    let key = "/etc/kubernetes/pki/ca.key";
    for is_worker in [false, true] {
        lab.config_for(kubelet_certificate().expired()).write(KUBELET_CONF);
        rotate(&format!("old-{is_worker}"), &kubelet_certificate().expired().signed_by(&lab.ca));
        let saved = fs::read(key).unwrap();
        if is_worker {
            fs::remove_file(key).unwrap();
        }
        assert_rows(1, &["kubelet broken fix-file"]);
        let text = scan(&[]).stdout;
        assert_eq!(text.contains("On a node that has the CA's key"), is_worker, "{text}");
        fs::write(key, saved).unwrap();
        let commands = commands(&text);
        let (restart, others) = commands.split_last().unwrap();
        assert_eq!(*restart, "systemctl restart kubelet");
        others.iter().for_each(|line| drop(succeed(command("sh -ec").arg(line))));

        assert_has(fs::read_to_string(KUBELET_CONF).unwrap(), &[ROTATED]);
        // The apiserver lets only a node read its own Node object.
        let own = format!("kubectl --kubeconfig {KUBELET_CONF} --cache-dir cache get node cp1");
        assert_has(finish(&mut command(&own)), &["NotFound"]);
        let report = assert_rows(1, &["kubelet broken none"]);
        assert_has(client(&report, "kubelet"), &["does not run; the file on disk works"]);
    }
}
