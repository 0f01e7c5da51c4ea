//! Lets each certificate of a whole node expire in turn, with `kubeadm certs check-expiration` and
//! the running programs as the judges.

use std::{collections::BTreeSet, fs};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;
use crate::{
    lab::{
        NODE, node,
        whole::{in_whole_node, kubelet_certificate, pki, rotate},
    },
    support::{assert_has, config::base64, pki::DAY, secs, throughout},
};

const APISERVER: &str = "kube-apiserver";
const CONTROLLERS: &str = "kube-controller-manager";

/// A file under `/etc/kubernetes`, the CA that signs it, the programs that load it, and whether one
/// of those keeps it in memory.
type Subject = (&'static str, &'static str, &'static [&'static str], bool);

const SUBJECTS: [Subject; 14] = [
    ("admin.conf", "ca", &[], false),
    ("super-admin.conf", "ca", &[], false),
    ("scheduler.conf", "ca", &["kube-scheduler"], true),
    ("controller-manager.conf", "ca", &[CONTROLLERS], true),
    ("pki/apiserver.crt", "ca", &[APISERVER], false),
    ("pki/apiserver-kubelet-client.crt", "ca", &[APISERVER], false),
    ("pki/apiserver-etcd-client.crt", "etcd/ca", &[APISERVER], false),
    ("pki/front-proxy-client.crt", "front-proxy-ca", &[APISERVER], false),
    ("pki/etcd/server.crt", "etcd/ca", &["etcd"], false),
    ("pki/etcd/peer.crt", "etcd/ca", &["etcd"], false),
    ("pki/etcd/healthcheck-client.crt", "etcd/ca", &[], false),
    ("pki/front-proxy-ca.crt", "front-proxy-ca", &[APISERVER], false),
    ("pki/etcd/ca.crt", "etcd/ca", &["etcd"], true),
    ("pki/ca.crt", "ca", &[APISERVER, CONTROLLERS], true),
];

pub(crate) fn subject(file: &str) -> Subject {
    SUBJECTS.into_iter().find(|it| it.0 == file).unwrap()
}

fn path_of(file: &str) -> String {
    let in_pki = |name| format!("{}/{name}", pki().display());
    file.strip_prefix("pki/").map_or(format!("/etc/kubernetes/{file}"), in_pki)
}

/// Signs the same certificate again, as if that many days ago, and writes it in place.
pub(crate) fn redate((file, ca, ..): Subject, days_ago: u32, days: u32) {
    let path = path_of(file);
    let text = fs::read_to_string(&path).unwrap();
    let embedded = |key| text.lines().find_map(|line| line.trim().strip_prefix(key));
    let old = embedded("client-certificate-data: ");
    let (certificate, key) = match old.zip(embedded("client-key-data: ")) {
        Some((old, key)) => {
            (BASE64_STANDARD.decode(old).unwrap(), BASE64_STANDARD.decode(key).unwrap())
        }
        None => (text.clone().into(), fs::read(path.replace(".crt", ".key")).unwrap()),
    };
    fs::write("old.crt", certificate).unwrap();
    fs::write("old.key", key).unwrap();
    let sign = |how: &str| {
        let library =
            format!("/usr/lib/{}-linux-gnu/faketime/libfaketime.so.1", std::env::consts::ARCH);
        let mut openssl = command(&format!("openssl x509 -in old.crt -days {days} {how}"));
        succeed(openssl.env("LD_PRELOAD", library).env("FAKETIME", format!("-{days_ago}d")))
    };
    let new = if file == format!("pki/{ca}.crt") {
        sign("-signkey old.key")
    } else {
        fs::write("old.crt", sign("-x509toreq -copy_extensions copy -signkey old.key")).unwrap();
        let ca = path_of(&format!("pki/{ca}"));
        sign(&format!("-req -copy_extensions copy -CA {ca}.crt -CAkey {ca}.key -set_serial 7"))
    };
    fs::write(path, old.map_or(new.clone(), |old| text.replace(old, &base64(new)))).unwrap();
}

pub(super) fn redate_all(days_ago: u32, days: u32) {
    SUBJECTS.into_iter().for_each(|it| redate(it, days_ago, days));
}

/// All that the node has, but the CAs.
pub(crate) fn redate_leaves(days_ago: u32, days: u32) {
    let is_leaf =
        |(file, ..): &Subject| !file.ends_with("ca.crt") && Path::new(&path_of(file)).exists();
    SUBJECTS.into_iter().filter(is_leaf).for_each(|it| redate(it, days_ago, days));
}

/// Asserts that `scan` has each of kubeadm's dates, and gives the number of those that have passed.
pub(super) fn compare_with_kubeadm(report: &Value) -> usize {
    let listed =
        succeed(&mut command("kubeadm certs check-expiration --config kubeadm.yaml -o json"));
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let all = ["certificates", "certificateAuthorities"].map(|it| listed[it].as_array().unwrap());
    let mut expired = 0;
    for theirs in all.into_iter().flatten() {
        let name = theirs["name"].as_str().unwrap();
        let is_it = |path: &Value| {
            let path = path.as_str().unwrap().trim_start_matches("/etc/kubernetes/");
            path.trim_start_matches("pki/").trim_end_matches(".crt").replace('/', "-") == name
        };
        let find = |list: &str, key, date| {
            Some(&report[list].as_array()?.iter().find(|it| is_it(&it[key]))?[date])
        };
        let ours = find("certificates", "path", "expires");
        let ours = ours.or(find("clients", "kubeconfig", "disk_expires"));
        // A kubeconfig ends with its CA, if that comes first.
        let agrees = ours.is_some_and(|ours| match name.ends_with(".conf") {
            true => ours.as_str() <= theirs["expirationDate"].as_str(),
            false => *ours == theirs["expirationDate"],
        });
        assert!(agrees, "{theirs} against {ours:?}");
        expired += usize::from(theirs["residualTime"].as_i64().unwrap() < 0);
    }
    assert_eq!(all[0].len() + all[1].len(), SUBJECTS.len());
    expired
}

/// The files that the report finds fault with.
fn blamed(report: &Value) -> BTreeSet<&str> {
    let lists = [("clients", "kubeconfig"), ("certificates", "path")];
    let of = |(list, key): (&str, &'static str)| {
        let bad = |it: &&Value| it["state"] == "broken" || it["state"] == "stale";
        report[list].as_array().unwrap().iter().filter(bad).filter_map(move |it| it[key].as_str())
    };
    lists.into_iter().flat_map(of).collect()
}

/// The very first scan must name the file, and one pass through its steps must be enough.
#[track_caller]
pub(super) fn assert_found_and_cured(lab: &mut Lab, file: &str) -> Value {
    let ended = scan(&["--output=json"]);
    let (report, path) = (ended.json(), format!("/etc/kubernetes/{file}"));
    assert!(ended.code == Some(1) && blamed(&report).contains(&*path), "{file}: {ended}");
    take_steps(lab, &scan(&[]).stdout);
    assert_works(lab);
    report
}

/// By `scan`'s word, and then by the cluster's.
#[track_caller]
pub(crate) fn assert_works(lab: &Lab) {
    wait_until_well();
    lab.assert_schedules();
    lab.wait_for_controllers();
    wait_up_to(SLOW, || {
        let ended = lab.try_kubectl(&format!("get --raw /api/v1/nodes/{NODE}/proxy/healthz"));
        (ended.code == Some(0)).then_some(()).ok_or(ended.stderr)
    });
    wait_until_well();
}

pub(super) fn on_disk(lab: &mut Lab, file: &str) {
    eprintln!("--- {file}, on disk");
    redate(subject(file), 3, 1);
    assert_eq!(compare_with_kubeadm(&scan(&["--output=json"]).json()), 1);
    assert_found_and_cured(lab, file);
}

/// Its programs start on an expired file, which then becomes good again.
pub(super) fn in_memory(lab: &mut Lab, file: &str) {
    eprintln!("--- {file}, in memory");
    // With the backup of an earlier case, the node would count as still being revived.
    lab.succeed("rm -rf /var/lib/kube-authprobe");
    let (subject @ (_, _, programs, is_held), path) =
        (subject(file), format!("/etc/kubernetes/{file}"));
    let good = fs::read(&path).unwrap();
    redate(subject, 3, 1);
    for program in programs {
        let old = node::pid_of(program);
        node::crash(program);
        let is_new = |pid: &u32| Some(*pid) != old;
        wait_up_to(SLOW, || {
            node::pid_of(program).filter(is_new).ok_or(format!("no new {program}"))
        });
    }
    throughout(secs(4), || assert_eq!(scan(&["--timeout=1s"]).code, Some(1)));
    fs::write(&path, good).unwrap();
    assert_eq!(compare_with_kubeadm(&scan(&["--output=json"]).json()), 0);
    match is_held {
        true => drop(assert_found_and_cured(lab, file)),
        // It takes the good file up by itself, and scan must not cry wolf.
        false => assert_works(lab),
    }
}

pub(super) fn kubelet_on_disk(lab: &mut Lab) {
    rotate(
        "kubelet-client-2020-01-02-00-00-00",
        &kubelet_certificate().expired().signed_by(&lab.ca),
    );
    lab.restart_kubelet();
    lab.running.get_mut("kubelet").unwrap().exit_code();
    let report = assert_found_and_cured(lab, "kubelet.conf");
    assert!(client(&report, "kubelet")["pid"].is_null());
}

/// Nobody approves its request, and then somebody puts a good pair in its place.
fn kubelet_in_memory(lab: &mut Lab) {
    let brief = kubelet_certificate().dates(-DAY, 45).signed_by(&lab.ca);
    rotate("kubelet-client-2020-01-03-00-00-00", &brief);
    lab.restart_kubelet();
    let is_refused = || client(&scan(&["--output=json"]).json(), "kubelet")["state"] == "broken";
    wait_up_to(SLOW, || is_refused().then_some(()).ok_or("its pair lasts".into()));
    rotate("by-hand", &kubelet_certificate().signed_by(&lab.ca));
    let report = assert_found_and_cured(lab, "kubelet.conf");
    assert_eq!(client(&report, "kubelet")["action"], "restart");
}

/// It cannot be made to expire, as the apiserver makes it for itself. So the limit is set to its
/// end, which all else must outlast.
pub(super) fn loopback(lab: &mut Lab) {
    let report = scan(&["--output=json"]).json();
    let is_it = |it: &&Value| it["path"].as_str().unwrap().contains("apiserver-loopback-client");
    let end = report["certificates"].as_array().unwrap().iter().find(is_it).unwrap();
    let end = humantime::parse_rfc3339(end["expires"].as_str().unwrap()).unwrap();
    let scan_to_its_end = || {
        let left = end.duration_since(std::time::SystemTime::now()).unwrap().as_secs();
        scan(&[&format!("--expires-within={}s", left + 2)])
    };
    let ended = scan_to_its_end();
    assert_has(&ended, &["exit Some(1)", "(apiserver-loopback-client):"]);
    assert_has(commands(&ended.stdout).join("; "), &["kube-authprobe renew --expires-within="]);
    take_steps(lab, &ended.stdout);
    node::wait_for_restarts(APISERVER, 1, SLOW);
    assert_works(lab);
    assert_eq!(scan_to_its_end().code, Some(0));
}

/// These take about a quarter of an hour.
mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn each_certificate_that_expires_on_disk_is_named_and_cured() {
        in_whole_node(
            |_| {},
            |lab| {
                assert_works(lab);
                SUBJECTS.iter().for_each(|(file, ..)| on_disk(lab, file));
                kubelet_on_disk(lab);
            },
        );
    }

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn each_certificate_that_expires_in_memory_is_named_and_cured_or_does_no_harm() {
        in_whole_node(
            |_| redate_all(1, 3650),
            |lab| {
                assert_works(lab);
                loopback(lab);
                for (file, ..) in SUBJECTS.iter().filter(|(_, _, programs, _)| !programs.is_empty())
                {
                    in_memory(lab, file);
                }
                kubelet_in_memory(lab);
            },
        );
    }
}
