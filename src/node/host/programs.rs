//! The programs that run on this node or should be running, and how each one is restarted.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{processes::Running, static_pods::StaticPod, view::View};
use crate::{
    apiserver::renewal::{KUBELET_CONF, KUBELET_PKI},
    base::text,
    process::{Process, command_line::CommandLine},
};

pub(crate) const ETCD: &str = "etcd";
pub(crate) const APISERVER: &str = "kube-apiserver";
pub(crate) const KUBELET: &str = "kubelet";

/// The folders of k3s and RKE2, each with the names of its server's and its agent's systemd
/// service.
pub(crate) const DISTRIBUTIONS: [(&str, &str, &str); 2] =
    [("/rancher/k3s/", "k3s", "k3s-agent"), ("/rancher/rke2/", "rke2-server", "rke2-agent")];

pub(crate) struct Program {
    /// The name is safe to print.
    pub(crate) name: String,
    pub(crate) command_line: CommandLine,
    pub(crate) running: Option<Running>,
    /// The static pod whose main program this is.
    pub(crate) pod: Option<Arc<StaticPod>>,
    /// Whether this is the main process of `etcd.service`, as on a kubespray node.
    pub(crate) is_etcd_service: bool,
}

/// Everything that is needed to restart one program. The strings are safe to print.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Restart {
    pub(crate) name: String,
    /// `None` if the program is not running.
    pub(crate) process: Option<Process>,
    /// When that process started, in seconds since 1970.
    pub(crate) started: i64,
    pub(crate) by: Supervisor,
    /// The manifest of its static pod.
    pub(crate) manifest: Option<PathBuf>,
    /// The container's name, if the static pod is not part of the control plane.
    pub(crate) container: Option<String>,
    /// A URL that answers with 200 once etcd or the apiserver is back.
    pub(crate) health_url: Option<String>,
    /// The reason why the program would not start again, if there is one.
    pub(crate) obstacle: Option<String>,
    /// The certificates and CAs that it needs in order to start, and that are outside their dates.
    pub(crate) expired_files: Vec<PathBuf>,
    /// The files on its command line that have changed since it started, and were not tested.
    pub(crate) changed_files: Vec<String>,
}

/// What starts a program again. The variants sort in the order in which programs are restarted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Supervisor {
    /// systemd runs the program as this service.
    Service(&'static str),
    /// kubelet starts a static pod's container again once its process has ended.
    Kubelet,
    #[default]
    Unknown,
}

impl Restart {
    pub(crate) fn of_service(service: &'static str) -> Self {
        Self { name: service.into(), by: Supervisor::Service(service), ..Self::default() }
    }

    pub(crate) fn of_process(name: String, process: Option<Process>, by: Supervisor) -> Self {
        let started = process.and_then(Process::start_time).map_or(0, text::unix);
        Self { name, process, started, by, ..Self::default() }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        Some(self.process?.pid)
    }

    /// Returns a unique identifier. A supervised program keeps its identifier across a restart.
    pub(crate) fn id(&self) -> String {
        match (&self.manifest, self.by) {
            (Some(manifest), _) => format!("{manifest:?} {:?}", self.container),
            (None, Supervisor::Service(service)) => service.into(),
            (None, _) => format!("{} {:?}", self.name, self.pid()),
        }
    }
}

/// Returns the systemd service of k3s or RKE2, if this path is in one of their folders. That
/// service renews its certificates when it starts.
pub(crate) fn renewing_service(path: &str) -> Option<&'static str> {
    let (folder, server, agent) =
        DISTRIBUTIONS.iter().find(|(folder, ..)| path.contains(folder))?;
    Some(if Path::new(&format!("/var/lib{folder}server/cred")).exists() { server } else { agent })
}

/// Whether this is a control-plane component, etcd or kubelet, and not just any client of the
/// apiserver.
fn is_control_plane(line: &CommandLine) -> bool {
    line.component().is_some() || [ETCD, APISERVER, KUBELET].contains(&line.program())
}

impl Program {
    fn absent(command_line: CommandLine, pod: Option<Arc<StaticPod>>) -> Self {
        let name =
            command_line.component().map_or(command_line.program(), |component| component.name());
        Self {
            name: text::sanitize(name),
            command_line,
            running: None,
            pod,
            is_etcd_service: false,
        }
    }

    /// Whether a process with this command line may be a client, or a part of the control plane.
    pub(crate) fn matters(line: &CommandLine) -> bool {
        is_control_plane(line)
            || ["kubeconfig", "config"].iter().any(|flag| line.flag(flag).is_some())
    }

    /// Lists the programs that should be running on this node. None of them has a process yet.
    pub(crate) fn expected(pods: &[Arc<StaticPod>]) -> Vec<Self> {
        // A scan sees only the processes on the host's network.
        let pods = pods.iter().filter(|pod| pod.is_on_host_network());
        let pods = pods.filter(|pod| is_control_plane(&pod.command_line));
        let mut expected: Vec<_> =
            pods.map(|pod| Self::absent(pod.command_line.clone(), Some(pod.clone()))).collect();
        let exists = |path: &str| Path::new(path).exists();
        let has_run = exists(KUBELET_PKI) || exists("/var/lib/kubelet/pods");
        if has_run && exists(KUBELET_CONF) {
            let kubeadm_command = format!(
                "kubelet --kubeconfig={KUBELET_CONF} --config=/var/lib/kubelet/config.yaml \
                 --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf"
            );
            let words = kubeadm_command.split(' ').map(Into::into).chain(hostname_override());
            expected.push(Self::absent(CommandLine::new(words.collect()), None));
        }
        expected
    }

    pub(crate) fn of_process(running: Running, expected: &[Self]) -> Self {
        let mut program = Self::absent(running.command_line.clone(), None);
        let mut namesakes = expected.iter().filter(|other| other.name == program.name);
        let is_its_pod =
            |pod: &Arc<StaticPod>| running.container().is_some_and(|container| pod.runs(container));
        program.pod = namesakes.find_map(|other| other.pod.clone().filter(is_its_pod));
        Self { running: Some(running), ..program }
    }

    /// Whether this process may be the `expected` program. Without root we cannot tell, so any
    /// process with the right name counts.
    pub(crate) fn may_be(&self, expected: &Self) -> bool {
        let is_hidden = self.running.as_ref().is_some_and(|running| running.private.is_none());
        let is_same = match (&expected.pod, &self.pod) {
            (Some(one), Some(other)) => one.is_same_pod(other),
            (Some(_), None) => false,
            (None, _) => self.is_trusted(),
        };
        self.name == expected.name
            && (is_same || is_hidden && !rustix::process::geteuid().is_root())
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        is_control_plane(&self.command_line)
    }

    /// Whether root chose its command line. Any user can give a process a component's name and flags.
    pub(crate) fn is_trusted(&self) -> bool {
        self.pod.is_some()
            || self.is_etcd_service
            || self.running.as_ref().is_none_or(Running::runs_as_root)
    }

    /// Whether this is the node's own kubelet. A pod can run a program of that name as root too.
    pub(crate) fn is_kubelet(&self) -> bool {
        let is_in_pod = self.running.as_ref().is_some_and(|running| running.container().is_some());
        self.name == KUBELET && self.is_trusted() && !is_in_pod
    }

    pub(crate) fn process(&self) -> Option<Process> {
        Some(self.running.as_ref()?.process)
    }

    /// Returns the files as the program sees them now, or would see them if it started. Fails if
    /// our user is not allowed to look at them.
    pub(crate) fn view(&self) -> io::Result<View> {
        match (&self.running, &self.pod) {
            (Some(running), _) => running.view(),
            (None, Some(pod)) => Ok(View::of_pod(pod, None)),
            (None, None) => Ok(View::host()),
        }
    }

    /// Returns the host's path for one of the program's files, if that path is known and root chose
    /// it.
    pub(crate) fn on_host(&self, view: &View, path: &Path) -> Option<PathBuf> {
        let is_in_pod = self.running.as_ref().is_some_and(|running| running.container().is_some());
        match &self.pod {
            Some(pod) => View::of_pod(pod, None).on_host(&view.absolute(path)),
            None => (self.is_trusted() && !is_in_pod).then(|| view.absolute(path)),
        }
    }

    /// Describes how to restart the program. The caller fills in `obstacle` and `changed_files`.
    pub(crate) fn restart(&self) -> Restart {
        let words = self.command_line.words().iter().filter(|_| self.is_trusted());
        if let Some(service) = words.filter_map(|word| renewing_service(word)).next() {
            return Restart::of_service(service);
        }
        let by = match self.pod {
            Some(_) => Supervisor::Kubelet,
            None if self.is_kubelet() => Supervisor::Service(KUBELET),
            None if self.is_etcd_service => Supervisor::Service(ETCD),
            None => Supervisor::Unknown,
        };
        let manifest = self.pod.as_ref().map(|pod| pod.path.clone());
        Restart { manifest, ..Restart::of_process(self.name.clone(), self.process(), by) }
    }
}

/// Returns the `--hostname-override` flag that kubelet's systemd unit would pass. kubeadm and
/// kubespray keep it in an environment file.
fn hostname_override() -> Option<String> {
    ["/etc/kubernetes/kubelet.env", "/var/lib/kubelet/kubeadm-flags.env"].iter().find_map(|path| {
        let variables = fs::read_to_string(path).ok()?;
        let mut words = variables.split(|c: char| c.is_whitespace() || c == '"');
        words.find(|word| word.starts_with("--hostname-override=")).map(Into::into)
    })
}
