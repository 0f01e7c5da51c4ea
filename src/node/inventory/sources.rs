//! Decides which files hold the node's own credentials. All calls here block.
//!
//! Signing a certificate grants access. So a file counts only if it has a standard name, or if a
//! static pod's manifest, kubelet or `etcd.service` names it. A pair that merely lies in the folder
//! may be a former colleague's, and any user can start a process that is called etcd.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    certificate_flags::{NamedFile, Use, named_files},
    clients::kubelet::rotated_file,
};
use crate::{
    apiserver::renewal::{KUBECONFIGS, KUBERNETES, PKI},
    base::file,
    kubeconfig::{shown, stored::StoredConfig},
    node::host::{
        pem_file::FILE_LIMIT,
        programs::{APISERVER, Program, renewing_service},
        settings::Settings,
        static_pods::StaticPod,
        view::View,
    },
    process::command_line::Kubeconfig,
};

/// kubeadm's files, without `.crt` or `.key`. Its names for them have a dash for the slash.
const KUBEADM_AUTHORITIES: [&str; 3] = [CLUSTER_CA, "etcd/ca", "front-proxy-ca"];
const KUBEADM_PAIRS: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "etcd/healthcheck-client",
    "etcd/peer",
    "etcd/server",
    "front-proxy-client",
];
pub(crate) const CLUSTER_CA: &str = "ca";
/// kubespray keeps etcd's files here. On the first etcd node, it has those of all other nodes too.
pub(super) const KUBESPRAY: &str = "/etc/ssl/etcd/ssl";

/// All paths are the host's.
#[derive(Default)]
pub(super) struct Sources {
    /// kubeadm's folder of certificates.
    pub(super) folder: PathBuf,
    pub(super) authorities: Vec<Source>,
    pub(super) pairs: Vec<Source>,
    pub(super) kubeconfigs: Vec<PathBuf>,
    /// Keys that have another use, such as signing service account tokens.
    pub(super) other_keys: Vec<PathBuf>,
    /// The certificate that the apiserver serves by default.
    pub(super) apiserver: PathBuf,
    pub(super) kubelet: Option<KubeletSource>,
}

/// A file of certificates, and where its key would be.
pub(super) struct Source {
    /// kubeadm's name for it, or else its path. It is safe to print.
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) key: PathBuf,
    /// Whether kubeadm or kubespray puts it there.
    pub(super) is_standard: bool,
}

pub(super) struct KubeletSource {
    pub(super) kubeconfig: PathBuf,
    /// The link to its current pair, if it rotates its certificate.
    pub(super) rotated: Option<PathBuf>,
    /// The node's name, as kubelet works it out.
    pub(super) node_name: String,
}

impl Source {
    fn new(path: PathBuf, key: Option<PathBuf>) -> Self {
        let key = key.unwrap_or_else(|| key_beside(&path));
        Self { name: shown::path(&path), path, key, is_standard: false }
    }

    fn of_kubeadm(folder: &Path, name: &str) -> Self {
        let source = Self::new(folder.join(format!("{name}.crt")), None);
        Self { name: name.replace('/', "-"), is_standard: true, ..source }
    }

    fn of_kubespray(name: &str) -> Self {
        let source = Self::new(Path::new(KUBESPRAY).join(format!("{name}.pem")), None);
        Self { is_standard: true, ..source }
    }

    /// A CA file that a kubeconfig names.
    pub(super) fn of_bundle(path: PathBuf) -> Self {
        Self::new(path, None)
    }
}

/// kubeadm pairs `ca.crt` with `ca.key`, and kubespray pairs `ca.pem` with `ca-key.pem`.
fn key_beside(certificate: &Path) -> PathBuf {
    match certificate.to_string_lossy().strip_suffix(".pem") {
        Some(stem) => format!("{stem}-key.pem").into(),
        None => certificate.with_extension("key"),
    }
}

impl Sources {
    /// `expected` are the programs that should run, and `running` are all that do.
    pub(super) fn find(expected: &[Program], running: &[Program]) -> Self {
        let folder = kubeadm_folder(expected);
        let of_kubeadm = |name| Source::of_kubeadm(&folder, name);
        let mut sources = Self {
            authorities: KUBEADM_AUTHORITIES.map(of_kubeadm).into(),
            pairs: KUBEADM_PAIRS.map(of_kubeadm).into(),
            kubeconfigs: KUBECONFIGS.map(|(name, _)| Path::new(KUBERNETES).join(name)).into(),
            apiserver: folder.join("apiserver.crt"),
            folder,
            ..Self::default()
        };
        let kubelet = running.iter().chain(expected).find(|program| program.is_kubelet());
        let pods = expected.iter().filter(|program| program.pod.is_some());
        let etcd_service = running.iter().filter(|program| program.is_etcd_service);
        for program in pods.chain(kubelet).chain(etcd_service) {
            sources.add_program(program);
        }
        sources.add_kubespray();
        sources.leave_out_k3s();
        sources
    }

    /// Adds the kubeconfig that a pod's manifest names, and returns it.
    pub(super) fn add_named_by(&mut self, pod: &StaticPod) -> Option<PathBuf> {
        let view = View::of_pod(pod, None);
        self.add_kubeconfig(view.kubeconfig(&pod.command_line), |path| view.on_host(path))
    }

    fn add_kubeconfig(
        &mut self,
        named: Kubeconfig,
        on_host: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Option<PathBuf> {
        let Kubeconfig::File(path) = named else { return None };
        let path = on_host(&path).filter(|path| !is_k3s(path))?;
        if !self.kubeconfigs.contains(&path) {
            self.kubeconfigs.push(path.clone());
        }
        Some(path)
    }

    /// Adds a file that a static pod mounts, if it is a kubeconfig.
    pub(super) fn add_mounted(&mut self, path: &Path) {
        let real = |path: &Path| fs::canonicalize(path).ok();
        let is_known = self.kubeconfigs.iter().any(|known| real(known) == real(path));
        if !is_known
            && !is_k3s(path)
            && read_kubeconfig(path).is_some_and(|config| config.server().is_some())
        {
            self.kubeconfigs.push(path.into());
        }
    }

    fn add_program(&mut self, program: &Program) {
        let Ok(view) = program.view() else { return };
        let line = &program.command_line;
        let settings = Settings::read(line, &view);
        // A systemd unit may give kubelet or etcd a mount namespace of its own, with the host's paths.
        let on_host = |path: &Path| program.on_host(&view, path);
        for NamedFile { used_as, path, key } in named_files(line, &settings) {
            let Some(path) = on_host(&path) else { continue };
            let key = key.and_then(|key| on_host(&key));
            match used_as {
                Use::Serving | Use::Client if key.is_none() => {}
                Use::Serving | Use::Client => self.add_pair(Source::new(path, key)),
                _ => self.authorities.push(Source::new(path, key)),
            }
        }
        let named = |flag| on_host(&settings.path(flag)?);
        let token_keys = ["service-account-signing-key-file", "service-account-private-key-file"];
        self.other_keys.extend(token_keys.into_iter().filter_map(named));
        if let Some(serving) = named("tls-cert-file").filter(|_| program.name == APISERVER) {
            self.apiserver = serving;
        }
        if let Some(kubeconfig) = self.add_kubeconfig(view.kubeconfig(line), on_host)
            && program.is_kubelet()
        {
            let node_name = line.flag("hostname-override").map_or_else(host_name, Into::into);
            self.kubelet = Some(KubeletSource {
                kubeconfig,
                rotated: rotated_file(&view, &settings),
                node_name: node_name.trim().to_lowercase(),
            });
        }
    }

    /// A program's flag knows better where the key is than the standard layout does.
    fn add_pair(&mut self, pair: Source) {
        match self.pairs.iter_mut().find(|known| known.path == pair.path) {
            Some(known) => known.key = pair.key,
            None => self.pairs.push(pair),
        }
    }

    fn add_kubespray(&mut self) {
        let full_name = host_name();
        let short_name = full_name.split('.').next().map(String::from);
        let node_name = self.kubelet.as_ref().map(|kubelet| kubelet.node_name.clone());
        for host in [full_name].into_iter().chain(short_name).chain(node_name) {
            for role in ["node", "member", "admin"] {
                let pair = Source::of_kubespray(&format!("{role}-{host}"));
                if self.pairs.iter().all(|known| known.path != pair.path) {
                    self.pairs.push(pair);
                }
            }
        }
        self.authorities.push(Source::of_kubespray("ca"));
    }

    /// k3s and RKE2 renew their own files when they start.
    fn leave_out_k3s(&mut self) {
        self.authorities.retain(|source| !is_k3s(&source.path));
        self.pairs.retain(|source| !is_k3s(&source.path));
    }
}

pub(super) fn read_kubeconfig(path: &Path) -> Option<StoredConfig> {
    StoredConfig::parse(&file::read(path, FILE_LIMIT).ok()?, path).ok()
}

fn is_k3s(path: &Path) -> bool {
    renewing_service(&path.to_string_lossy()).is_some()
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The folder that the static pod of the apiserver or of etcd uses, or else kubeadm's default.
fn kubeadm_folder(expected: &[Program]) -> PathBuf {
    let folder_of = |(flag, file): (&str, &str)| {
        expected.iter().find_map(|program| {
            let path = Path::new(program.command_line.flag(flag)?);
            let path = program.view().ok()?.on_host(path)?;
            Some(PathBuf::from(path.to_str()?.strip_suffix(file)?))
        })
    };
    let usual = [("tls-cert-file", "/apiserver.crt"), ("cert-file", "/etcd/server.crt")];
    usual.into_iter().find_map(folder_of).unwrap_or(PKI.into())
}

/// The `kubeadm init phase` that creates one of kubeadm's files if it is missing.
pub(crate) fn kubeadm_phase(folder: &Path, file: &Path) -> Option<String> {
    let stem = file.with_extension("");
    if stem.parent() == Some(Path::new(KUBERNETES)) && file.extension()? == "conf" {
        let name = stem.file_name()?.to_str()?;
        let is_kubeadms = KUBECONFIGS.iter().any(|(known, _)| file.ends_with(known));
        return (is_kubeadms || name == "kubelet").then(|| format!("kubeconfig {name}"));
    }
    let name = KUBEADM_PAIRS.into_iter().find(|name| folder.join(name) == stem)?;
    Some(format!("certs {}", name.replace('/', "-")))
}
