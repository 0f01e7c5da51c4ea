//! Moves a test into namespaces of its own, and furnishes them.

use std::{env, fs, path::PathBuf, process::Command};

use super::{NODE, NODE_IP, run};
use crate::support::process::{finish, isolated};

const INSIDE: &str = "AUTHPROBE_TEST_SCRATCH";

/// kubelet writes these unless they hold its values already. It is shown copies, since they
/// belong to the whole machine.
const KUBELET_SYSCTLS: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

fn given(variable: &str) -> PathBuf {
    let value = env::var_os(variable);
    value
        .unwrap_or_else(|| panic!("{variable} is not set: run scripts/cluster-tests, as root"))
        .into()
}

pub fn tools() -> PathBuf {
    given("AUTHPROBE_TEST_TOOLS")
}

/// The static release binary.
pub fn binary() -> PathBuf {
    given("AUTHPROBE_TEST_BINARY")
}

/// Inside, it gives the scratch folder, which is also the working directory. Outside, it runs this
/// program again inside, for this test alone, and gives `None` once that has passed.
pub(super) fn enter(version: &str) -> Option<PathBuf> {
    // As process 1, the shell collects the containers' shims.
    enter_with(version, "\"$@\"; exit $?")
}

pub(super) fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// `init` is the script of process 1, whose arguments are the command that runs the test.
pub(super) fn enter_with(version: &str, init: &str) -> Option<PathBuf> {
    if let Some(scratch) = env::var_os(INSIDE) {
        assert_eq!(fs::read("/proc/1/comm").unwrap(), b"bash\n", "not in a lab's namespaces");
        furnish();
        return Some(scratch.into());
    }
    let scratch = tempfile::Builder::new().prefix("lab-").tempdir().unwrap();
    let kubernetes = tools().join(format!("kubernetes-{version}/bin"));
    assert!(
        kubernetes.exists(),
        "Kubernetes {version} is not installed: run scripts/cluster-tests"
    );
    let own = [kubernetes, tools().join("debian/usr/bin"), tools().join("debian/usr/sbin")];
    let path = env::join_paths(
        own.into_iter().chain(["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from)),
    );

    let mut unshare: Command = isolated("unshare");
    unshare
        .args("--net --mount --pid --uts --fork --kill-child --mount-proc".split(' '))
        .args(["bash", "-c", init, "-"])
        .arg(env::current_exe().unwrap())
        .envs(env::vars().filter(|(name, _)| name.starts_with("AUTHPROBE_TEST_")))
        .env("PATH", path.unwrap())
        .env(INSIDE, scratch.path())
        .env("TMPDIR", scratch.path())
        .current_dir(scratch.path());
    match std::thread::current().name().unwrap() {
        // The benchmark, which has no test harness.
        "main" => assert!(unshare.args(env::args().skip(1)).status().unwrap().success()),
        test => {
            let ended = finish(unshare.args([test, "--exact", "--ignored", "--nocapture"]));
            assert!(ended.code == Some(0) && ended.stdout.contains(" 1 passed"), "{ended}");
            print!("{}", ended.stderr);
        }
    }
    None
}

fn furnish() {
    for folder in ["etc", "etc-work", "kubernetes", "lib", "log", "opt"] {
        fs::create_dir(folder).unwrap();
    }
    for line in [
        "ip link set lo up",
        "ip link add node0 type veth peer name node1",
        &format!("ip address add {NODE_IP}/24 dev node0"),
        "ip link set node0 up",
        "ip link set node1 up",
        // kubeadm wants a default route. This one leads nowhere.
        "ip route add default dev node0",
        &format!("hostname {NODE}"),
        "mount -t overlay overlay -o lowerdir=/etc,upperdir=etc,workdir=etc-work /etc",
        "mount -t tmpfs tmpfs /run",
        "mkdir -p /etc/kubernetes",
        "mount --bind kubernetes /etc/kubernetes",
        "mkdir /etc/kubernetes/manifests",
        "mount --bind lib /var/lib",
        "mount --bind log /var/log",
        "mount --bind opt /opt",
    ] {
        run(line);
    }
    // A name that is not known then fails at once, inside the lab.
    for (file, text) in [
        ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
        ("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n"),
    ] {
        fs::remove_file(file).unwrap();
        fs::write(file, text).unwrap();
    }
    for (key, value) in KUBELET_SYSCTLS {
        if fs::exists(format!("/proc/sys/{key}")).unwrap() {
            let copy = key.replace('/', ".");
            fs::write(&copy, format!("{value}\n")).unwrap();
            run(&format!("mount --bind {copy} /proc/sys/{key}"));
        }
    }
    run("mount --make-rshared /");
}
