//! `renew --extend-ca` on three control-plane nodes and a worker, before and after the CAs' expiry.

use std::{
    fs,
    time::{Instant, SystemTime},
};

use serde_json::json;

use super::{
    ansible::Playbook,
    api::etcd_has_quorum,
    cluster::{Cluster, Validity},
    duration_setting, eventually,
    host::{GATEWAY, Host},
    note, seconds, watch,
};
use crate::{
    lab::{CURRENT, Lab, binary, tools, whole::ETCD_IMAGE},
    measure::{Goals, header, row},
    support::{
        process::{Ended, finish},
        secs,
    },
};

fn boot(lab: &mut Lab, default_ca_lifetime: &str) -> Cluster {
    let cas = duration_setting("AUTHPROBE_TEST_CA_LIFETIME", default_ca_lifetime);
    Cluster::boot(lab, 1, Validity { certificates: secs(365 * 86_400), cas })
}

fn authprobe(host: &Host, arguments: &str) -> Ended {
    let start = Instant::now();
    let ended = finish(host.command("").arg(binary()).args(arguments.split(' ')));
    note(format!("{arguments} on {}, in {:.1?}: {ended}", host.name, start.elapsed()));
    ended
}

fn extends(host: &Host) -> bool {
    authprobe(host, "renew --extend-ca").code == Some(0)
}

pub(crate) fn in_time(lab: &mut Lab, goals: &mut Goals) {
    let mut cluster = boot(lab, "12m");
    start_witness(&cluster);
    header(&["", "Result"]);
    let ((), observed) = watch::during(&cluster, || {
        extend_with_a_member_down(&cluster, goals);
        for host in cluster.control_plane() {
            let start = Instant::now();
            goals.expect("each node extends its CAs", extends(host));
            row(&format!("`renew --extend-ca` on {}", host.name), [seconds(start.elapsed())]);
        }
        let worker = &cluster.workers()[0];
        let ca = fs::read(cluster.hosts[0].dir.join("kubernetes/pki/ca.crt")).unwrap();
        fs::write(worker.dir.join("kubernetes/pki/ca.crt"), ca).unwrap();
        goals.expect("the worker takes up the CA", authprobe(worker, "renew").code == Some(0));
        goals.expect("the CAs are extended in time", SystemTime::now() < cluster.ca_expiry);
        cluster.wait_past_ca_expiry();
    });
    observed.report(goals);

    goals.expect("new connections work everywhere", reconnect_everything(&mut cluster));
    let lists_the_witness = |cluster: &Cluster| cluster.status().stdout.contains(" witness ");
    goals.expect("status lists the old pod", lists_the_witness(&cluster));
    goals.expect("a restarted pod reaches the apiserver", restart_witness(&cluster));
    goals.expect("status drops the restarted pod", eventually(|| !lists_the_witness(&cluster)));
    let joined = SystemTime::now();
    cluster.add_worker();
    goals.expect("a node joins with the old hash", eventually(|| cluster.has_worked_since(joined)));
    for host in &cluster.hosts {
        goals.expect("each node ends well", authprobe(host, "scan --report").code == Some(0));
    }
    goals.expect("status ends with 0", cluster.status().code == Some(0));
}

pub(crate) fn too_late(lab: &mut Lab, goals: &mut Goals) {
    let mut cluster = boot(lab, "5m");
    cluster.power_off();
    cluster.wait_past_ca_expiry();
    let (start, boot) = (Instant::now(), SystemTime::now());
    cluster.power_on();
    let nodes = cluster.control_plane();
    let finished: Vec<_> = nodes.iter().map(extends).collect();
    let is_done = (finished[0] || extends(&nodes[0])) && finished[1..].iter().all(|done| *done);
    goals.expect("one run on each node, and at most a second on the first", is_done);
    let works = || nodes.iter().all(|host| cluster.works(host, boot)) && cluster.binds_a_pod();
    goals.expect("the control plane comes back", eventually(works));
    header(&["", "Result"]);
    row("From power on to a working control plane", [seconds(start.elapsed())]);
    row("Runs of `renew --extend-ca`", [nodes.len() + usize::from(!finished[0])]);
    run_the_playbooks(&cluster, boot, goals);
}

/// The worker still has the expired CA, and an expired certificate.
fn run_the_playbooks(cluster: &Cluster, boot: SystemTime, goals: &mut Goals) {
    // Without the binary in place, `--check` would make no dry runs.
    for host in &cluster.hosts {
        fs::copy(binary(), host.dir.join("bin/kube-authprobe")).unwrap();
    }
    let variables =
        "authprobe_extend_ca=true authprobe_add_san=api.lab.test authprobe_valid_for=730d";
    for (name, flags) in [("renew.yaml", &["--extra-vars", variables][..]), ("install.yaml", &[])] {
        let before = cluster.configuration();
        let rehearsal = Playbook::run(cluster, name, &[flags, &["--check"]].concat());
        let is_untouched = cluster.configuration() == before;
        goals.expect("--check changes nothing", rehearsal.has_succeeded() && is_untouched);
        let first = Playbook::run(cluster, name, flags);
        row(&format!("`{name}`"), [seconds(first.time)]);
        goals.expect("the playbook succeeds", first.has_succeeded());
        goals.expect(
            "no token is shown or left",
            !first.shows_a_token() && !cluster.has_a_lent_token(),
        );
        let second = Playbook::run(cluster, name, flags);
        goals.expect("a second run changes nothing", second.has_changed_nothing());
    }
    goals.expect("all nodes work", eventually(|| cluster.has_worked_since(boot)));
    for host in cluster.control_plane() {
        let file = "/etc/kubernetes/pki/apiserver.crt";
        let names = host.run(&format!("openssl x509 -noout -ext subjectAltName -in {file}"));
        let lasts = host.expiry_of(file) > SystemTime::now() + secs(729 * 86_400);
        goals.expect("the variables take effect", names.contains("api.lab.test") && lasts);
    }
}

fn extend_with_a_member_down(cluster: &Cluster, goals: &mut Goals) {
    let [first, _, last] = cluster.control_plane() else { unreachable!() };
    let [manifest, aside] =
        ["kubernetes/manifests/etcd.yaml", "etcd.yaml"].map(|name| last.dir.join(name));
    fs::rename(&manifest, &aside).unwrap();
    assert!(eventually(|| last.try_run("pidof etcd").code != Some(0)));
    let etcd = first.run("pidof etcd");
    let refusal = authprobe(first, "renew --extend-ca");
    let names_the_member = [&last.name, &last.ip].iter().any(|name| refusal.stderr.contains(*name));
    goals.expect(
        "with a member down, it says why and exits 1",
        refusal.code == Some(1) && names_the_member,
    );
    goals.expect(
        "with a member down, etcd keeps running",
        first.try_run("pidof etcd").stdout == etcd,
    );
    fs::rename(&aside, &manifest).unwrap();
    assert!(eventually(|| etcd_has_quorum(&last.ip) && cluster.client.is_ready(&last.ip)));
}

/// A program that still held an old CA would live on its open connections. So all apiservers are
/// killed, which makes every client and every apiserver connect anew, and then one node is
/// rebooted, which does the same for etcd's peers.
fn reconnect_everything(cluster: &mut Cluster) -> bool {
    for host in cluster.control_plane() {
        host.run(&format!("kill -KILL {}", host.run("pidof kube-apiserver")));
    }
    let killed = SystemTime::now();
    let clients_return = eventually(|| cluster.has_worked_since(killed)) && cluster.binds_a_pod();
    cluster.hosts[2].power_off();
    let rebooted = SystemTime::now();
    cluster.hosts[2].power_on();
    cluster.hosts[2].run("systemctl start kubelet");
    clients_return && eventually(|| cluster.has_worked_since(rebooted))
}

/// A pod on the worker in which the real kubectl uses the service account, once at each start.
fn start_witness(cluster: &Cluster) {
    let kubectl = tools().join(format!("kubernetes-{CURRENT}/bin/kubectl"));
    let script = format!(
        "KUBERNETES_SERVICE_HOST={GATEWAY} KUBERNETES_SERVICE_PORT=6443 /kubectl get --raw /api; \
         exec /busybox sleep inf"
    );
    let pod = json!({"metadata": {"name": "witness"}, "spec": {
        "nodeName": cluster.workers()[0].name, "hostNetwork": true,
        "containers": [{
            "name": "witness", "image": ETCD_IMAGE, "command": ["/busybox", "sh", "-c", script],
            "volumeMounts": [{"name": "kubectl", "mountPath": "/kubectl", "readOnly": true}],
        }],
        "volumes": [{"name": "kubectl", "hostPath": {"path": kubectl}}],
    }});
    let (status, answer) =
        cluster.client.send("POST /api/v1/namespaces/kube-system/pods", &pod.to_string());
    assert_eq!(status, 201, "{answer}");
    assert!(eventually(|| witness_has_an_answer(cluster, 0)));
}

fn restart_witness(cluster: &Cluster) -> bool {
    let worker = &cluster.workers()[0];
    let filter = "labels.\"io.kubernetes.container.name\"==witness";
    let container = worker.run(&format!("ctr -n k8s.io containers list -q {filter}"));
    worker.run(&format!("ctr -n k8s.io tasks kill -s KILL {container}"));
    eventually(|| witness_has_an_answer(cluster, 1))
}

fn witness_has_an_answer(cluster: &Cluster, restarts: u32) -> bool {
    let pods =
        fs::read_dir(cluster.workers()[0].dir.join("log/pods")).into_iter().flatten().flatten();
    let mut logs =
        pods.flat_map(|pod| fs::read_to_string(pod.path().join(format!("witness/{restarts}.log"))));
    logs.any(|log| log.contains("APIVersions"))
}
