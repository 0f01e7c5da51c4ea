//! A new CA for the cluster, step by step.

use super::*;
use crate::{
    scan::take_steps,
    support::{config::Config, pki::Pair},
};

/// Scans and takes the steps, until the node is well.
fn follow_scan(lab: &mut Lab) {
    wait_up_to(SLOW, || {
        let ended = lab.shell("kube-authprobe scan");
        if ended.code == Some(0) {
            return Ok(());
        }
        take_steps(lab, &ended.stdout);
        Err(ended.to_string())
    });
    assert_works(lab);
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn the_manuals_steps_replace_the_ca() {
        in_whole_node(
            |_| {},
            |lab| {
                let [create, trust, sign, drop] = &blocks("Replace a CA")[..] else { panic!() };
                assert_works(lab);
                lab.succeed(create);
                lab.succeed(trust);
                follow_scan(lab);
                let ended = lab.shell("kube-authprobe renew --expires-within 400d");
                assert_has(ended, &["exit Some(1)", "a CA rotation is under way"]);

                let read =
                    |name| fs::read_to_string(format!("/etc/kubernetes/pki/{name}")).unwrap();
                let old = lab.ca.clone();
                lab.ca = Pair { cert: read("new-ca.crt"), key: read("new-ca.key") };
                fs::copy("admin.conf", "old-admin.conf").unwrap();
                lab.write_own_kubeconfig();
                lab.succeed(sign);
                follow_scan(lab);

                lab.succeed(drop);
                follow_scan(lab);
                let refused = lab.shell("kubectl --kubeconfig old-admin.conf get --raw /api");
                assert_has(refused, &["exit Some(1)", "logged in"]);
                let server = crate::lab::SERVER;
                let admin = crate::lab::whole::member_of("system:masters", "a").signed_by(&lab.ca);
                Config::new(server, &old, &admin).write("old-trust.conf");
                let untrusted = lab.shell("kubectl --kubeconfig old-trust.conf get --raw /api");
                assert_has(untrusted, &["exit Some(1)", "unknown authority"]);
                assert_eq!(renew(lab, "--expires-within 400d")["restarted"], json!(CLIENTS));
            },
        );
    }
}
