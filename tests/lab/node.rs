//! containerd and kubelet. Images are made from the real binaries, with no registry. There is no
//! pod network, so every pod is on the host's.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;

use super::{Lab, NODE_IP, SLOW, binary, command, go_settings, run, succeed, tools};
use crate::support::{process::finish, wait_up_to};

pub const PAUSE: &str = "lab.test/pause:1";
pub const IMAGE: &str = concat!("localhost/kube-authprobe:", env!("CARGO_PKG_VERSION"));
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

impl Lab {
    /// With these components' images, but not yet the sidecar's.
    pub fn start_containerd(&mut self, components: &[&str]) {
        let settings = format!(
            "version = 2\ndisabled_plugins = ['io.containerd.internal.v1.opt']\n\
             [plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{PAUSE}'\n\
             restrict_oom_score_adj = true\ndisable_apparmor = true\n"
        );
        fs::write("containerd.toml", settings).unwrap();
        self.start("containerd", "-c containerd.toml");
        wait_up_to(SLOW, || {
            let ended = finish(&mut command("ctr version"));
            (ended.code == Some(0)).then_some(()).ok_or(ended.stderr)
        });
        import_pause_image();
        for name in components {
            import_component(name, self.version);
        }
    }

    pub fn start_kubelet(&mut self) {
        fs::write("kubelet.json", kubelet_settings().to_string()).unwrap();
        let kubeconfig = "/etc/kubernetes/kubelet.conf";
        self.start(
            "kubelet",
            &format!("--config kubelet.json --kubeconfig {kubeconfig} --node-ip {NODE_IP}"),
        );
    }

    /// Has kubeadm write a component's static pod, with the patches in this folder.
    pub fn write_static_pod(&self, component: &str, patches: &Path) {
        let mut kubeadm = command("kubeadm init phase control-plane");
        kubeadm.args([component, "--kubernetes-version", self.version]);
        succeed(kubeadm.arg("--patches").arg(patches));
    }
}

pub fn import_component(name: &str, version: &str) {
    let program = tools().join(format!("kubernetes-{version}/bin/{name}"));
    let files = [(&*format!("/usr/local/bin/{name}"), &*program), (LOADER, Path::new(LOADER))];
    let registry =
        if ["1.17.5", "1.22.4"].contains(&version) { "k8s.gcr.io" } else { "registry.k8s.io" };
    import(&format!("{registry}/{name}:v{version}"), &files, &[]);
}

pub fn import_pause_image() {
    let busybox = tools().join("debian/bin/busybox");
    import(PAUSE, &[("/busybox", &busybox)], &["/busybox", "sleep", "inf"]);
}

/// By each of its names, as a prune does. kubelet can then make no pod.
pub fn remove_pause_image() {
    let images = run("ctr -n k8s.io images list");
    let rows: Vec<Vec<_>> = images.lines().map(|row| row.split_whitespace().collect()).collect();
    let digest = rows.iter().find(|row| row[0] == PAUSE).unwrap()[2];
    for row in rows.iter().filter(|row| row[2] == digest) {
        run(&format!("ctr -n k8s.io images remove {}", row[0]));
    }
}

pub fn kubelet_settings() -> serde_json::Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "staticPodPath": "/etc/kubernetes/manifests", "volumePluginDir": "/var/lib/kubelet/plugins",
        "cgroupDriver": "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": [],
        "failSwapOn": false, "protectKernelDefaults": true, "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0, "maxOpenFiles": 1024, "resolvConf": "",
        "imageGCHighThresholdPercent": 100, "evictionHard": {"nodefs.available": "1%"},
    })
}

/// As `kube-authprobe.tar`: the image that `scripts/image-test` built, or one with the same content.
pub fn write_sidecar_image() {
    if let Some(built) = std::env::var_os("AUTHPROBE_TEST_IMAGE") {
        fs::copy(built, "kube-authprobe.tar").unwrap();
    } else {
        archive(IMAGE, &[("/kube-authprobe", &binary())], &["/kube-authprobe"], "65532:65532");
        fs::rename("image.tar", "kube-authprobe.tar").unwrap();
    }
}

pub fn import_sidecar_image() {
    write_sidecar_image();
    run("ctr -n k8s.io images import kube-authprobe.tar");
}

pub(super) fn import(tag: &str, files: &[(&str, &Path)], entrypoint: &[&str]) {
    archive(tag, files, entrypoint, "");
    run("ctr -n k8s.io images import image.tar");
}

/// Writes `image.tar`. `files` are pairs of the path inside and the path outside.
fn archive(tag: &str, files: &[(&str, &Path)], entrypoint: &[&str], user: &str) {
    for (inside, outside) in files {
        let path = PathBuf::from(format!("image/root{inside}"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(outside, path).unwrap();
    }
    run("tar --dereference -C image/root -cf image/layer.tar .");
    let digest = run("openssl dgst -sha256 -r image/layer.tar");
    let variables = [("PATH", "/usr/local/bin")].into_iter().chain(go_settings());
    let variables: Vec<_> = variables.map(|(name, value)| format!("{name}={value}")).collect();
    let config = json!({
        "architecture": "amd64", "os": "linux",
        "config": {"Entrypoint": entrypoint, "User": user, "Env": variables},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
    });
    fs::write("image/config.json", config.to_string()).unwrap();
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
    fs::write("image/manifest.json", manifest.to_string()).unwrap();
    run("tar -C image -cf image.tar layer.tar config.json manifest.json");
    fs::remove_dir_all("image").unwrap();
}

/// The one process of this program in the lab, if one runs.
pub fn pid_of(program: &str) -> Option<u32> {
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let line = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let name = line.split('\0').next()?.rsplit('/').next()?;
        (name == program).then(|| entry.file_name().to_str()?.parse().ok())?
    })
}

/// Each start's number and log, which kubelet keeps even while the apiserver is down.
fn logs(container: &str) -> Vec<(u32, PathBuf)> {
    let pods = fs::read_dir("/var/log/pods").into_iter().flatten().flatten();
    let files = pods.flat_map(|pod| fs::read_dir(pod.path().join(container))).flatten().flatten();
    let numbered = files
        .filter_map(|file| Some((file.path().file_stem()?.to_str()?.parse().ok()?, file.path())));
    let mut logs: Vec<_> = numbered.collect();
    logs.sort();
    logs
}

/// `None` if it has never started.
pub fn restarts(container: &str) -> Option<u32> {
    logs(container).last().map(|(number, _)| *number)
}

pub fn log(container: &str) -> String {
    logs(container).into_iter().flat_map(|(_, path)| fs::read_to_string(path)).collect()
}

#[track_caller]
pub fn wait_for_restarts(container: &str, count: u32, within: Duration) {
    wait_up_to(within, || match restarts(container) {
        Some(got) if got >= count => Ok(()),
        got => Err(format!("{container} has {got:?} restarts")),
    });
}

#[track_caller]
pub fn wait_for_log(container: &str, text: &str) -> String {
    wait_up_to(SLOW, || {
        let log = log(container);
        if log.contains(text) {
            Ok(log)
        } else {
            Err(format!("{text:?} is not in {container}'s log:\n{log}"))
        }
    })
}

pub fn crash(container: &str) {
    let filter = format!("labels.\"io.kubernetes.container.name\"=={container}");
    for id in run(&format!("ctr -n k8s.io containers list -q {filter}")).lines() {
        // One that has ended already has no task to kill.
        finish(&mut command(&format!("ctr -n k8s.io tasks kill -s KILL {id}")));
    }
}

/// Their cgroups would outlive the namespaces.
pub(super) fn remove_containers() {
    for task in finish(&mut command("ctr -n k8s.io tasks list -q")).stdout.lines() {
        finish(&mut command(&format!("ctr -n k8s.io tasks remove --force {task}")));
    }
}
