//! What `status` costs in a cluster of the largest size that Kubernetes supports.

use std::{
    fs,
    time::{Instant, SystemTime},
};

use serde_json::{Value, json};

use crate::{
    lab::{ADMIN_TOKEN, Lab, SERVER, binary, command, succeed},
    measure::{Goals, header, row, thousands},
    support::{
        process::{finish, isolated},
        secs,
    },
};

const NODES: usize = 5000;

pub(crate) fn run(lab: &mut Lab, goals: &mut Goals) {
    lab.start_apiserver(&[]);
    create_nodes();
    let size = lab.kubectl("get --raw /api/v1/nodes/worker-0000").len();
    println!("{} Nodes of {:.1} kB each\n", thousands(NODES as f64), size as f64 / 1e3);
    header(&["Output", "Time", "Peak memory"]);
    for (format, row_marker) in [("text", " ok "), ("json", "\"state\": \"ok\"")] {
        let mut runs = [(); 5].map(|()| measure(format, row_marker));
        runs.sort_by(|one, other| one.0.total_cmp(&other.0));
        let seconds = runs[2].0;
        let megabytes = runs.iter().map(|(_, peak)| *peak).fold(0.0, f64::max);
        row(format, [format!("{seconds:.2} s"), format!("{megabytes:.0} MB")]);
        goals.expect("status takes under 5 s and 50 MB", seconds < 5.0 && megabytes < 50.0);
    }
}

/// The seconds that one run takes, and its peak resident memory in megabytes.
fn measure(format: &str, row_marker: &str) -> (f64, f64) {
    let mut timed = isolated("time");
    timed.args(["--format=%M", "--output=peak"]).arg(binary());
    let start = Instant::now();
    let ended = finish(timed.args(["status", "--kubeconfig=admin.conf", "--output", format]));
    let seconds = start.elapsed().as_secs_f64();
    let rows = ended.stdout.matches(row_marker).count();
    assert_eq!((ended.code, rows), (Some(0), NODES), "{}", ended.stderr);
    let kibibytes: f64 = fs::read_to_string("peak").unwrap().trim().parse().unwrap();
    (seconds, kibibytes * 1024.0 / 1e6)
}

/// curl sends them all on one connection, in a fraction of the time that kubectl would take.
fn create_nodes() {
    fs::create_dir("nodes").unwrap();
    let requests = (0..NODES).map(|number| {
        fs::write(format!("nodes/{number}"), node(number).to_string()).unwrap();
        format!(
            "url = {SERVER}/api/v1/nodes\ninsecure\nfail\noutput = /dev/null\ndata = @nodes/{number}\n\
             header = \"Authorization: Bearer {ADMIN_TOKEN}\"\n\
             header = \"Content-Type: application/json\"\n"
        )
    });
    fs::write("requests", requests.collect::<Vec<_>>().join("next\n")).unwrap();
    succeed(&mut command("curl --silent --show-error --fail-early --config requests"));
}

/// Most of a real Node is its list of images, which kubelet caps at 50.
fn node(number: usize) -> Value {
    let name = format!("worker-{number:04}");
    let [now, expiry] = [0, 200 * 86_400].map(|ahead| {
        humantime::format_rfc3339_seconds(SystemTime::now() + secs(ahead)).to_string()
    });
    let condition = |kind: &str, status: &str| {
        json!({
            "type": kind, "status": status, "reason": format!("KubeletReportsOn{kind}"),
            "message": format!("the node has checked itself for {kind}, and found no fault"),
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        })
    };
    let faults = [
        "NetworkUnavailable",
        "MemoryPressure",
        "DiskPressure",
        "PIDPressure",
        "CredentialProblem",
    ];
    let conditions = faults.map(|kind| condition(kind, "False"));
    let images = (0..50).map(|image| {
        let repository = format!("registry.lab.test/platform/application-{image}");
        let names =
            [format!("{repository}@sha256:{image:064}"), format!("{repository}:v1.{image}.0")];
        json!({"names": names, "sizeBytes": 123_456_789})
    });
    let room = json!({"cpu": "64", "memory": "256Gi", "ephemeral-storage": "900Gi", "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
                "topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": "north-1",
            },
            "annotations": {
                "kube-authprobe/expires": expiry, "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "status": {
            "capacity": room, "allocatable": room, "images": images.collect::<Value>(),
            "conditions": ([&conditions[..], &[condition("Ready", "True")]].concat()),
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {
                "machineID": format!("{number:032}"), "kubeletVersion": "v1.34.3",
                "containerRuntimeVersion": "containerd://2.1.4", "osImage": "Debian GNU/Linux 12",
            },
        },
    })
}
