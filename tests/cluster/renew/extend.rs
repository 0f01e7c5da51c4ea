//! `--extend-ca` and `--add-san`, which change the cluster's ConfigMaps too.

use super::*;
use crate::{
    lab::whole::KUBELET_CONF,
    scan::differential::{redate, subject},
    support::config::base64,
};

const AUTHORITIES: [&str; 3] = ["pki/ca.crt", "pki/etcd/ca.crt", "pki/front-proxy-ca.crt"];

/// The CAs began this many days ago, and last 3000 days. Every kubeconfig has that copy.
fn age_the_cas(lab: &mut Lab, days: u32) {
    AUTHORITIES.into_iter().for_each(|file| redate(subject(file), days, 3000));
    lab.succeed(&format!(
        "sed -i -E \"s#(authority-data:).*#\\1 $(base64 -w0 {PKI}/ca.crt)#\" /etc/kubernetes/*.conf"
    ));
}

fn lasting_fields(lab: &mut Lab) -> [String; 3] {
    let fields =
        "-subject -serial -startdate -pubkey -ext subjectKeyIdentifier,basicConstraints,keyUsage";
    AUTHORITIES.map(|file| {
        lab.succeed(&format!("openssl x509 -noout {fields} -in /etc/kubernetes/{file}"))
    })
}

fn assert_extended(lab: &mut Lab) {
    assert_works(lab);
    lab.succeed("kube-authprobe scan --expires-within 300d");
    for file in AUTHORITIES {
        lab.succeed(&format!("openssl x509 -checkend {} -in /etc/kubernetes/{file}", 3649 * DAY));
    }
    lab.succeed(&format!("grep -q $(base64 -w0 {PKI}/ca.crt) {KUBELET_CONF}"));
    assert_eq!(renew(lab, "--extend-ca")["changed"], false);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn the_cas_are_extended_only_when_asked_and_the_apiserver_gets_another_name() {
    in_whole_node(
        |lab| age_the_cas(lab, 2990),
        |lab| {
            assert_works(lab);
            lab.succeed("kubeadm init phase bootstrap-token --config kubeadm.yaml");
            let (before, old_pids) = (lasting_fields(lab), pids());
            assert_has(
                lab.shell("kube-authprobe renew"),
                &["exit Some(1)", "--extend-ca", "Nothing was changed"],
            );
            assert_eq!(
                commands(&lab.shell("kube-authprobe scan").stdout),
                ["kube-authprobe renew --extend-ca"]
            );

            let foretold = renew(lab, "--extend-ca --dry-run");
            let ended = lab.shell(&format!("{} --output json", blocks("Extend a CA")[0].trim()));
            assert_eq!(ended.code, Some(0), "{ended}");
            for field in ["renewed", "updated"] {
                assert_eq!(ended.json()[field], foretold[field]);
            }
            // A leader may lose its lease while the apiserver restarts, and then restarts by itself.
            let servers = |report: &Value| report["restarted"].as_array().unwrap()[..3].to_vec();
            assert_eq!(servers(&ended.json()), servers(&foretold));
            assert_eq!((lasting_fields(lab), restarted_since(old_pids)), (before, PROGRAMS.into()));
            assert_extended(lab);
            let published = lab.get("configmap -n kube-public cluster-info");
            let copy = base64(fs::read_to_string(format!("{PKI}/ca.crt")).unwrap());
            assert_has(
                published,
                &[&copy, "kube-authprobe/ca-extended-at", "kube-authprobe/ca-old-expiry"],
            );
            assert_has(
                lab.shell("kube-authprobe renew --undo"),
                &["exit Some(1)", "that of an --extend-ca"],
            );

            let apiserver = pid_of("kube-apiserver");
            lab.succeed(&blocks("Add a name")[0]);
            lab.succeed("kubectl --kubeconfig /etc/kubernetes/admin.conf --tls-server-name api.example.com get nodes");
            assert_has(
                lab.get("configmap -n kube-system kubeadm-config"),
                &["- api.example.com", "- api.lab.test"],
            );
            assert_eq!(renew(lab, "--add-san API.example.com.,::1")["changed"], false);
            assert_eq!(pid_of("kube-apiserver"), apiserver);
        },
    );
}

mod long {
    use super::*;
    use crate::lab::node;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn a_node_whose_cas_have_expired_comes_back() {
        in_whole_node(
            |_| {},
            |lab| {
                assert_works(lab);
                lab.stop("kubelet");
                PROGRAMS[..4].iter().for_each(|name| node::crash(name));
                age_the_cas(lab, 3001);
                lab.restart_kubelet();
                node::wait_for_restarts("kube-apiserver", 2, SLOW);
                renew(lab, "--extend-ca");
                assert_extended(lab);
            },
        );
    }
}
