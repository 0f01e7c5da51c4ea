//! `install` and `uninstall`, on a node with a real kubelet and kubeadm's static pods.

mod interrupts;
mod manual;
mod protection;
mod refusals;
mod rehearsal;
mod shapes;
mod undo;
mod upgrades;

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, ChildStderr, Command, Stdio},
};

use rustix::process::{Pid, kill_process};

use crate::{
    lab::{Lab, SCHEDULER_HEALTH, SLOW, binary, node::pid_of, run, status_of},
    support::{
        assert_has,
        process::{Ended, Signal, finish, isolated},
        wait_up_to,
    },
};

const SCHEDULER: &str = "kube-scheduler";
const MANAGER: &str = "kube-controller-manager";
const BOTH: [&str; 2] = [SCHEDULER, MANAGER];
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const KUBECONFIG: &str = "/etc/kubernetes/scheduler.conf";
const INSTALLED: &str = "/opt/kube-authprobe/kube-authprobe";
const RECORD: &str = "/etc/kube-authprobe/installed.json";
const TRIAL: &str = "/etc/kubernetes/manifests/kube-authprobe-trial.json";
/// Nothing listens there, so a sidecar with this flag runs but is never ready.
const NEVER_READY: &str = "--dns=127.0.0.1:1/lab.test";

fn manifest_of(component: &str) -> PathBuf {
    Path::new(MANIFESTS).join(format!("{component}.yaml"))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Starts kubelet with kubeadm's own pods for these components, and waits until they are well.
fn start_node(lab: &mut Lab, components: &[&str]) {
    lab.start_containerd(components);
    fs::create_dir("no-patches").unwrap();
    components.iter().for_each(|component| write_plain_pod(lab, component));
    lab.start_kubelet();
    components.iter().for_each(|component| wait_until_healthy(component));
}

fn write_plain_pod(lab: &Lab, component: &str) {
    lab.write_static_pod(component.trim_start_matches("kube-"), Path::new("no-patches"));
}

#[track_caller]
pub(crate) fn wait_for_status(url: &str, expected: u16) {
    wait_up_to(SLOW, || {
        (status_of(url) == expected).then_some(()).ok_or(format!("{url} is not {expected}"))
    });
}

#[track_caller]
fn wait_until_healthy(component: &str) {
    let manager_health = "https://127.0.0.1:10257/healthz";
    wait_for_status(if component == SCHEDULER { SCHEDULER_HEALTH } else { manager_health }, 200);
}

#[track_caller]
fn wait_until_replaced(component: &str, old: Option<u32>) {
    wait_up_to(SLOW, || {
        pid_of(component).filter(|new| Some(*new) != old).ok_or(format!("no new {component}"))
    });
    wait_until_healthy(component);
}

/// `program`, with arguments that hold no spaces.
fn command_of(program: impl AsRef<Path>, arguments: &str) -> Command {
    // Whatever started the tests may have had a signal ignored, which `install` would respect.
    let mut command = isolated("env");
    command.arg("--default-signal").arg(program.as_ref()).args(arguments.split_whitespace());
    command
}

fn authprobe(arguments: &str) -> Command {
    command_of(binary(), arguments)
}

/// All that the command printed. It must exit with `code`, and print each of `parts`.
#[track_caller]
fn ends(command: &mut Command, code: i32, parts: &[&str]) -> String {
    let ended = finish(command);
    assert_eq!(ended.code, Some(code), "{command:?}: {ended}");
    assert_has(&ended, parts);
    eprintln!("{:?}: {ended}", command.get_args().collect::<Vec<_>>());
    ended.to_string()
}

/// Whether the command, which must succeed, says in JSON that it changed anything.
#[track_caller]
fn changes(arguments: &str) -> bool {
    let ended = finish(&mut authprobe(&format!("{arguments} --output=json")));
    eprintln!("{arguments}: {ended}");
    assert_eq!(ended.code, Some(0), "{ended}");
    ended.json()["changed"].as_bool().unwrap()
}

/// Edits the scheduler's manifest, and waits until kubelet runs the new pod.
#[track_caller]
fn edit_scheduler(edit: impl FnOnce(String) -> String) {
    let (path, old) = (manifest_of(SCHEDULER), pid_of(SCHEDULER));
    let text = edit(read(&path));
    assert_ne!(text, read(&path));
    // kubelet ignores this name, and so never sees half a file.
    fs::write(path.with_file_name(".edited"), text).unwrap();
    fs::rename(path.with_file_name(".edited"), path).unwrap();
    wait_until_replaced(SCHEDULER, old);
}

/// The same program with another hash, as another release would have.
fn another_binary() -> PathBuf {
    let path = std::env::current_dir().unwrap().join("another-release");
    fs::copy(binary(), &path).unwrap();
    fs::write(&path, [fs::read(&path).unwrap(), vec![0]].concat()).unwrap();
    path
}

/// Each file in kubelet's folder, hidden ones too, with its mode and text.
fn manifests() -> BTreeMap<PathBuf, (u32, String)> {
    let paths = fs::read_dir(MANIFESTS).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), (fs::metadata(&path).unwrap().mode(), read(path)))).collect()
}

/// The command ends so, and has changed no manifest and restarted nothing.
#[track_caller]
fn touches_nothing(command: &mut Command, code: i32, parts: &[&str]) -> String {
    let before = (manifests(), BOTH.map(pid_of));
    let printed = ends(command, code, parts);
    assert_eq!((manifests(), BOTH.map(pid_of)), before, "{printed}");
    printed
}

#[track_caller]
fn assert_installed(program: impl AsRef<Path>) {
    assert!(fs::read(INSTALLED).unwrap() == fs::read(program).unwrap(), "another binary is there");
    assert_eq!(run("ls -A /opt/kube-authprobe"), "kube-authprobe\n");
}

/// Takes all the free space of a small file system, until the file that it gives is removed.
fn fill(folder: &str) -> PathBuf {
    let filler = Path::new(folder).join("filler");
    let full = fs::write(&filler, vec![0; 128 << 20]).unwrap_err();
    assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
    filler
}

/// Moves /etc/kubernetes to a small file system. kubelet must not run yet.
fn shrink_etc_kubernetes() {
    run("mount -t tmpfs -o size=1m tmpfs /etc/kubernetes");
    run("cp -a kubernetes/. /etc/kubernetes");
}

/// A command whose progress is read as it is printed.
struct Watched {
    child: Child,
    stderr: BufReader<ChildStderr>,
    printed: String,
}

impl Watched {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self { child, stderr, printed: String::new() }
    }

    #[track_caller]
    fn until(mut self, words: &str) -> Self {
        while !self.printed.contains(words) {
            if self.stderr.read_line(&mut self.printed).unwrap() == 0 {
                panic!("it never printed {words:?}: {}", self.finish());
            }
        }
        self
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn finish(mut self) -> Ended {
        self.stderr.read_to_string(&mut self.printed).unwrap();
        let ended = Ended { stderr: self.printed, ..self.child.wait_with_output().unwrap().into() };
        eprintln!("{ended}");
        ended
    }

    /// As when the SSH connection drops: nothing can be printed any more, and SIGHUP comes.
    fn hang_up(mut self) -> Option<i32> {
        self.signal(Signal::HUP);
        drop((self.stderr, self.child.stdout.take()));
        self.child.wait().unwrap().code()
    }
}
