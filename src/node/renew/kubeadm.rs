//! Has kubeadm make new credentials, without letting it touch those in use.
//!
//! kubeadm writes in place, and the apiserver serves a new file within a second. So kubeadm runs in
//! a mount namespace of its own, where copies in memory stand in for the node's files.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::UnshareFlags,
};
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::oneshot};

use super::files::{self, File, Leaf};
use crate::{
    apiserver::{
        Client,
        renewal::{KUBERNETES, Renewal},
    },
    base::{file, text, yaml},
    node::{certificates::kubeadm::AUTHORITIES, host::run, progress::Failure},
    tls::KeyPair,
};

/// Only the copies have this file.
const SETTINGS: &str = "/etc/kubernetes/kube-authprobe-kubeadm.yaml";
const YEAR: i64 = 365 * 86_400;

#[derive(Clone)]
pub(super) struct Kubeadm {
    /// Such as `v1.34.3`.
    version: String,
    minor: u32,
    pki: PathBuf,
    /// In seconds.
    validity: Option<i64>,
}

/// `certificateValidityPeriod` in seconds, from kubeadm's settings in YAML.
fn validity_in(settings: &str) -> Result<i64, String> {
    let mut cluster = None;
    for document in settings.split("\n---") {
        let value = yaml::parse(document.as_bytes()).map_err(|why| why.detail.to_string())?;
        let is_it = |it: &Value| it.get("kind").is_some_and(|it| it == "ClusterConfiguration");
        cluster = cluster.or(Some(value.to_json()).filter(is_it));
    }
    let cluster = cluster.ok_or("it has no ClusterConfiguration")?;
    let Some(period) = cluster.get("certificateValidityPeriod").filter(|it| !it.is_null()) else {
        return Ok(YEAR);
    };
    let period = period.as_str().and_then(|it| humantime::parse_duration(it).ok());
    let seconds = period.and_then(|it| i64::try_from(it.as_secs()).ok()).filter(|it| *it > 0);
    seconds.ok_or("certificateValidityPeriod is not a duration such as 8760h".into())
}

/// The life of a new certificate in seconds, by `--kubeadm-config` or else by the cluster's
/// settings. `None` if those cannot be read.
pub(super) async fn validity(
    given: Option<&Path>,
    leaves: &[Leaf],
) -> Result<Option<i64>, Failure> {
    if let Some(path) = given {
        let bytes = file::read(path, 1 << 20).map_err(Failure::to("read", path))?;
        let text = yaml::decode(&bytes).map_err(|why| Failure::in_file(path)(why.detail))?;
        return validity_in(&text).map(Some).map_err(Failure::in_file(path));
    }
    let admin = leaves.iter().find(|leaf| leaf.name == "admin.conf");
    let ask = async {
        let mut client = Client::new(admin?.credentials.clone()?, Duration::from_secs(5));
        let path = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
        let map: Value = client.get(path, "get configmaps").await.ok()??;
        validity_in(map.pointer("/data/ClusterConfiguration")?.as_str()?).ok()
    };
    Ok(ask.await)
}

impl Kubeadm {
    pub(super) async fn find(pki: &Path, validity: Option<i64>) -> Result<Self, Failure> {
        let version = text::sanitize(run("kubeadm", &["version", "-o", "short"]).await?.trim());
        match version.split('.').nth(1).and_then(|minor| minor.parse().ok()) {
            Some(minor @ 22..) => Ok(Self { version, minor, pki: pki.into(), validity }),
            _ => Err(Failure(format!(
                "renew needs kubeadm 1.22 or later, and found {version:?}: run kubeadm certs renew \
                 all, and then renew again for the restarts"
            ))),
        }
    }

    /// A successor for each of these, in their order.
    pub(super) async fn renew(&self, old: &[Leaf]) -> Result<Vec<Leaf>, Failure> {
        let calls: Vec<_> = old.iter().map(|it| (it.name.clone(), self.settings(it))).collect();
        let (copies, pki) = (old.iter().flat_map(|it| it.files.clone()), self.pki.clone());
        let renew = async move || {
            for (name, settings) in &calls {
                call(&["certs", "renew", name], settings).await?;
            }
            let mut new = files::leaves(&pki);
            let take = |(name, _): &(String, _)| {
                let found = new.iter().position(|leaf| leaf.name == *name);
                let damaged = || Failure(format!("kubeadm's new {name} does not load"));
                Ok(new.swap_remove(found.ok_or_else(damaged)?))
            };
            calls.iter().map(take).collect()
        };
        self.among_copies(copies.collect(), renew).await
    }

    /// A successor for kubelet's, which `certs renew` leaves out, as one file with both halves.
    pub(super) async fn issue(&self, old: &Leaf, path: PathBuf) -> Result<Leaf, Failure> {
        let (user, settings) = (old.certificate.common_name.clone(), self.settings(old));
        let issue = async move || {
            let user = format!("--client-name={}", user.unwrap_or_default());
            call(&["kubeconfig", "user", "--org=system:nodes", &user], &settings).await
        };
        let printed = self.among_copies(Vec::new(), issue).await?;
        let read = || {
            let kubeconfig = yaml::parse(printed.as_bytes()).ok()?.to_json();
            let half = |name| {
                let field = kubeconfig.pointer(&format!("/users/0/user/client-{name}-data"))?;
                BASE64_STANDARD.decode(field.as_str()?).ok()
            };
            let pem = [half("certificate")?, half("key")?].concat();
            Some((KeyPair::parse((&pem, ""), (&pem, "")).ok()?.certificate, pem))
        };
        let damaged = || Failure("kubeadm's new certificate for kubelet does not load".into());
        let (certificate, pem) = read().ok_or_else(damaged)?;
        let name = Renewal::Kubelet(String::new()).file().into();
        Ok(Leaf { name, certificate, files: vec![(path, pem)], credentials: None, ..*old })
    }

    /// Left to itself, kubeadm asks the cluster and the internet, and falls back on RSA keys in the
    /// usual folder. It takes a certificate's names from the old one, so those here are never used.
    fn settings(&self, old: &Leaf) -> String {
        let api = format!("kubeadm.k8s.io/v1beta{}", if self.minor < 31 { 3 } else { 4 });
        let node = json!({
            "apiVersion": api, "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
            "nodeRegistration": {"name": "unused", "criSocket": "unix:///unused"},
        });
        let mut cluster = json!({
            "apiVersion": api, "kind": "ClusterConfiguration",
            "kubernetesVersion": self.version, "certificatesDir": self.pki.to_string_lossy(),
        });
        let key = old.certificate.key_type();
        let more = match self.minor {
            ..31 => vec![("featureGates", json!({"PublicKeysECDSA": key.starts_with("ECDSA")}))],
            _ => vec![
                ("encryptionAlgorithm", key.into()),
                ("certificateValidityPeriod", format!("{}s", self.validity.unwrap_or(YEAR)).into()),
            ],
        };
        if let Some(cluster) = cluster.as_object_mut() {
            cluster.extend(more.into_iter().map(|(name, value)| (name.into(), value)));
        }
        format!("{node}\n---\n{cluster}\n")
    }

    /// Runs `job` on a thread that sees only these files and the CAs' in kubeadm's folders, as do
    /// the programs that it starts. The copies vanish with the last of them.
    async fn among_copies<T: Send + 'static>(
        &self,
        mut copies: Vec<File>,
        job: impl AsyncFnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let names = AUTHORITIES.iter().flat_map(|it| [format!("{it}.crt"), format!("{it}.key")]);
        copies.extend(names.filter_map(|name| files::read(self.pki.join(name))));
        let (runtime, pki, (sender, result)) =
            (Handle::current(), self.pki.clone(), oneshot::channel());
        let work = move || {
            hide(&pki, &copies).map_err(Failure::to("give kubeadm a private copy of", &pki))?;
            runtime.block_on(job())
        };
        let lost = |why: &dyn std::fmt::Display| Failure(format!("cannot run kubeadm: {why}"));
        thread::Builder::new().spawn(move || drop(sender.send(work()))).map_err(|it| lost(&it))?;
        result.await.map_err(|it| lost(&it))?
    }
}

/// These system calls change the calling thread alone.
fn hide(pki: &Path, copies: &[File]) -> io::Result<()> {
    #[expect(deprecated, reason = "only unsharing the descriptors can be unsound")]
    rustix::thread::unshare(UnshareFlags::FS | UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // In this order, neither covers the other.
    let mut folders = [Path::new(KUBERNETES), pki];
    folders.sort();
    for folder in folders {
        fs::create_dir_all(folder)?;
        mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"mode=0700")?;
    }
    fs::create_dir_all(KUBERNETES)?;
    fs::create_dir_all(pki.join("etcd"))?;
    copies.iter().try_for_each(|(path, content)| fs::write(path, content))
}

async fn call(arguments: &[&str], settings: &str) -> Result<String, Failure> {
    fs::write(SETTINGS, settings).map_err(Failure::to("write", Path::new(SETTINGS)))?;
    run("kubeadm", &[arguments, &["--config", SETTINGS]].concat()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_life_comes_from_the_clusters_document() {
        let cluster = "kind: InitConfiguration\r\n--- # next\r\nkind: ClusterConfiguration\r\n";
        let with = |line: &str| validity_in(&format!("{cluster}{line}"));
        assert_eq!(with(""), Ok(YEAR));
        assert_eq!(with("certificateValidityPeriod: 1h15m0s"), Ok(4500));
        assert!(with("certificateValidityPeriod: 12").unwrap_err().contains("not a duration"));
        assert!(validity_in("kind: Config").unwrap_err().contains("no ClusterConfiguration"));
    }
}
