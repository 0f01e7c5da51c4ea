//! kubespray's etcd: a process of the host under a user of its own, with its files in `ETCD_*`.

use super::*;
use crate::{
    lab::{CURRENT, NODE, in_empty_lab, in_lab},
    support::pki::{Pair, Template},
};

const SSL: &str = "/etc/ssl/etcd/ssl";
const URL: &str = "https://127.0.0.1:3379";

/// A `systemctl` that knows `etcd.service`.
fn write_service() {
    let mut variables = vec![
        format!("ETCD_LISTEN_CLIENT_URLS={URL} ETCD_ADVERTISE_CLIENT_URLS={URL} ETCD_DATA_DIR=/run/member"),
        "ETCD_LISTEN_PEER_URLS=https://127.0.0.1:3380 ETCD_INITIAL_ADVERTISE_PEER_URLS=https://127.0.0.1:3380".into(),
        "ETCD_INITIAL_CLUSTER=default=https://127.0.0.1:3380".into(),
    ];
    for side in ["ETCD", "ETCD_PEER"] {
        variables.push(format!(
            "{side}_CERT_FILE={SSL}/member-{NODE}.pem {side}_KEY_FILE={SSL}/member-{NODE}-key.pem \
             {side}_TRUSTED_CA_FILE={SSL}/ca.pem {side}_CLIENT_CERT_AUTH=true"
        ));
    }
    let pid = "$(pgrep -u 999 -x etcd)";
    let start = format!(
        "cd /; env {} setsid -f setpriv --reuid 999 --regid 999 --clear-groups /run/bin/etcd >/dev/null 2>&1",
        variables.join(" ")
    );
    shadow(
        "systemctl",
        &format!(
            "case $* in\n'show --property=MainPID,UnitFileState etcd.service') echo MainPID={pid} ;;\n\
             'restart etcd') kill {pid}; while test -n \"{pid}\"; do sleep 0.1; done; {start} ;;\n\
             *) exit 1 ;;\nesac"
        ),
    );
}

fn wait_for_etcd(lab: &mut Lab) {
    let identity = format!(
        "--cacert {SSL}/ca.pem --cert {SSL}/admin-{NODE}.pem --key {SSL}/admin-{NODE}-key.pem"
    );
    wait_up_to(SLOW, || {
        let ended = lab.shell(&format!("curl -fsS {identity} {URL}/health"));
        (ended.code == Some(0)).then_some(()).ok_or(ended.to_string())
    });
}

/// This host's pairs are renewed while etcd runs, and then etcd's CA is extended.
fn renew_and_extend(lab: &mut Lab) {
    lab.succeed(&format!(
        "mkdir -p {SSL} /run/bin; install -d -o 999 /run/member; install $(command -v etcd) /run/bin"
    ));
    write_service();
    let ca = Template::ca("etcd-ca").dates(-3000 * DAY, 300 * DAY).self_signed();
    let write = |name: &str, pair: &Pair| {
        fs::write(format!("{SSL}/{name}.pem"), &pair.cert).unwrap();
        fs::write(format!("{SSL}/{name}-key.pem"), &pair.key).unwrap();
    };
    write("ca", &ca);
    for name in ["member-cp1", "node-cp1", "admin-cp1", "member-cp2"] {
        let template = Template::local_server().dates(-360 * DAY, 5 * DAY);
        write(name, &template.with(|it| it.extended_key_usages.clear()).signed_by(&ca));
    }
    lab.succeed(&format!(
        "chown -R 999 {SSL}; chmod 700 {SSL}/*; systemctl restart etcd 2>/dev/null"
    ));
    wait_for_etcd(lab);
    let untouched = format!("sha256sum {SSL}/*cp2*; stat -c '%n %u %a' {SSL}/*");
    let before = (lab.succeed(&untouched), lab.succeed("pgrep -u 999 -x etcd"));

    assert_has(
        lab.shell("kube-authprobe scan --expires-within 30d"),
        &["exit Some(1)", "node-cp1.pem"],
    );
    let report = renew(lab, "");
    assert_has(&report["renewed"], &["member-cp1.pem", "node-cp1.pem", "admin-cp1.pem"]);
    assert_eq!((lab.succeed(&untouched), lab.succeed("pgrep -u 999 -x etcd")), before);
    wait_for_etcd(lab);
    lab.succeed("kube-authprobe scan --expires-within 30d");

    assert_eq!(renew(lab, "--extend-ca")["restarted"], json!(["etcd"]));
    wait_for_etcd(lab);
    lab.succeed(&format!(
        "openssl x509 -checkend 300000000 -in {SSL}/ca.pem; openssl verify -CAfile {SSL}/ca.pem {SSL}/member-cp2.pem"
    ));
    assert_eq!(renew(lab, "--extend-ca")["changed"], false);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn etcd_is_renewed_on_a_control_plane_node() {
    in_lab(renew_and_extend);
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn etcd_is_renewed_on_a_host_that_runs_nothing_else() {
    in_empty_lab(CURRENT, |lab| {
        lab.stop("etcd");
        lab.succeed("umount /etc/kubernetes; rm -r /etc/kubernetes");
        renew_and_extend(lab);
    });
}
