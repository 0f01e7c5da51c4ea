//! Finds the certificates that one program of the control plane names, and those that it serves.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::listed::{NodeCertificate, Role};
use crate::{
    base::{file::Unreadable, finding::ProbeResult},
    decide::verdict::State,
    kubeconfig::shown,
    net::{Scheme, Url, serving_certificate},
    node::{
        programs::{APISERVER, ETCD, KUBELET, Program, Restart, renewing_service},
        settings::Settings,
        view::View,
    },
    tls::{Certificate, KeyPair, pem},
};

/// For one file. A system's bundle of 150 roots takes a quarter of it.
pub(crate) const FILE_LIMIT: u64 = 1 << 20;
/// Of `--tls-sni-cert-key`, which may be repeated.
const MOST_SNI_PAIRS: usize = 16;
/// An apiserver up to 1.22 looks for a new serving certificate once a minute.
const RELOAD: Duration = Duration::from_secs(90);
/// The apiserver makes a certificate for its calls to itself, and serves it for this name.
const LOOPBACK: &str = "apiserver-loopback-client";

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// With the flag of its key. A program takes up a new pair while it runs.
    Serving(&'static str),
    Client(&'static str),
    /// The controller-manager signs with this CA, and does not start if the file holds several.
    Signing,
    CaThatIsReread,
    CaThatIsReadOnce,
}

const FLAGS: [(&str, Use); 22] = [
    ("tls-cert-file", Use::Serving("tls-private-key-file")),
    ("cert-file", Use::Serving("key-file")),
    ("peer-cert-file", Use::Serving("peer-key-file")),
    ("client-cert-file", Use::Client("client-key-file")),
    ("peer-client-cert-file", Use::Client("peer-client-key-file")),
    ("etcd-certfile", Use::Client("etcd-keyfile")),
    ("kubelet-client-certificate", Use::Client("kubelet-client-key")),
    ("proxy-client-cert-file", Use::Client("proxy-client-key-file")),
    ("cluster-signing-cert-file", Use::Signing),
    ("cluster-signing-kube-apiserver-client-cert-file", Use::Signing),
    ("cluster-signing-kubelet-client-cert-file", Use::Signing),
    ("cluster-signing-kubelet-serving-cert-file", Use::Signing),
    ("cluster-signing-legacy-unknown-cert-file", Use::Signing),
    ("client-ca-file", Use::CaThatIsReread),
    ("requestheader-client-ca-file", Use::CaThatIsReread),
    ("etcd-cafile", Use::CaThatIsReadOnce),
    ("kubelet-certificate-authority", Use::CaThatIsReadOnce),
    ("oidc-ca-file", Use::CaThatIsReadOnce),
    ("peer-ca-file", Use::CaThatIsReadOnce),
    ("root-ca-file", Use::CaThatIsReadOnce),
    ("trusted-ca-file", Use::CaThatIsReadOnce),
    ("peer-trusted-ca-file", Use::CaThatIsReadOnce),
];

/// What the files of one program show.
#[derive(Default)]
pub(crate) struct Named {
    files: Vec<File>,
    ports: Vec<(Url, Option<&'static str>)>,
    rotates_serving: bool,
}

struct File {
    used_as: Use,
    /// As the program knows them: this file, and that of its key.
    paths: Vec<PathBuf>,
    shown: String,
    certificates: Vec<Certificate>,
    fault: Option<(State, String)>,
    written_since_start: bool,
    written_lately: bool,
    service: Option<&'static str>,
}

/// The certificates of a PEM text, in their order.
pub(crate) fn parse(text: &[u8]) -> Vec<Certificate> {
    let blocks = pem::blocks(text).filter(|block| block.label == b"CERTIFICATE");
    blocks.filter_map(|block| Certificate::parse(&block.der)).take(256).collect()
}

pub(super) fn signed(authority: &Certificate, leaf: &Certificate) -> bool {
    leaf.issuer == authority.subject && leaf.may_be_signed_by(authority)
}

/// Where no certificate is given, Kubernetes makes `NAME@TIME` and signs it with `NAME-ca@TIME`.
fn is_self_signed(certificate: &Certificate) -> bool {
    let made_up = certificate.subject.rsplit_once('@').map(|(name, _)| format!("{name}-ca@"));
    certificate.issuer == certificate.subject
        || made_up.is_some_and(|issuer| certificate.issuer.starts_with(&issuer))
}

impl Named {
    /// This call blocks.
    pub(crate) fn read(program: &Program, view: &View, settings: &Settings) -> Self {
        let pod_view = program.pod.as_ref().map(|pod| View::of_pod(pod, program.process()));
        let view = pod_view.as_ref().unwrap_or(view);
        let named = FLAGS.iter().filter_map(|&(flag, used_as)| {
            let key = match used_as {
                Use::Serving(key) | Use::Client(key) => settings.path(key),
                _ => None,
            };
            Some((used_as, settings.path(flag)?, key))
        });
        let sni = program.command_line.values("tls-sni-cert-key").filter_map(|value| {
            let (certificate, key) = value.split(':').next()?.split_once(',')?;
            Some((Use::Serving(""), certificate.into(), Some(key.into())))
        });
        let files: Vec<_> = (named.chain(sni.take(MOST_SNI_PAIRS)))
            .filter(|(_, path, _)| view.locate(path).is_some())
            .map(|(used_as, path, key)| File::read(program, view, used_as, path, key))
            .collect();
        // Any user can name any address. It is dialled only for a program that shows a certificate.
        let is_server = program.is_trusted() || files.iter().any(|it| !it.certificates.is_empty());
        let runs = program.running.is_some();
        Self {
            files,
            ports: if runs && is_server { ports(program, settings) } else { Vec::new() },
            rotates_serving: settings.is_on("rotate-server-certificates") == Some(true),
        }
    }

    /// The files that have been tested here, as the program knows them.
    pub(crate) fn tested(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().flat_map(|file| &file.paths).map(PathBuf::as_path)
    }

    /// Why the program would not start with these files.
    pub(crate) fn obstacle(&self) -> Option<String> {
        self.files.iter().find_map(|File { shown, used_as, certificates, fault, .. }| match fault {
            Some((State::Broken, _)) => Some(format!("{shown} does not load")),
            _ if *used_as == Use::Signing && certificates.len() > 1 => Some(format!(
                "it signs with {shown}, which holds several certificates; \
                 its --cluster-signing-cert-file must have only the one that signs"
            )),
            _ => None,
        })
    }

    /// The certificates in its files, and any other that it serves.
    pub(crate) async fn list(&self, restart: &Restart, timeout: Duration) -> Vec<NodeCertificate> {
        let mut listed: Vec<_> = self.files.iter().map(|it| self.of_file(it, restart)).collect();
        let serving = || self.files.iter().filter(|file| matches!(file.used_as, Use::Serving(_)));
        for (url, name) in &self.ports {
            let Some(served) = serving_certificate(url, *name, timeout).await else { continue };
            let is_loopback = served.subject.contains(LOOPBACK);
            let is_in_a_file = serving().any(|file| file.certificates.first() == Some(&served));
            if is_in_a_file || name.is_some() != is_loopback {
                continue;
            }
            let (path, role) = match name {
                Some(name) => (format!("{url} ({name})"), Role::Loopback),
                None if is_self_signed(&served) => (url.to_string(), Role::SelfSigned),
                None if self.rotates_serving => (url.to_string(), Role::Rotated),
                None => (url.to_string(), Role::InMemory),
            };
            let should_have_reloaded =
                serving().next().is_some() && !serving().any(|file| file.written_lately);
            let is_stale = role == Role::InMemory && should_have_reloaded;
            listed.push(NodeCertificate {
                held_by: vec![restart.clone()],
                stale_in: is_stale.then(|| restart.clone()).into_iter().collect(),
                ..NodeCertificate::new(path, role, &served)
            });
        }
        listed
    }

    fn of_file(&self, file: &File, restart: &Restart) -> NodeCertificate {
        let first_to_end = file.certificates.iter().min_by_key(|it| it.not_after);
        let (role, deciding) = match file.used_as {
            Use::Serving(_) if file.certificates.first().is_some_and(is_self_signed) => {
                (Role::SelfSigned, first_to_end)
            }
            Use::Serving(_) | Use::Client(_) => (Role::Leaf, first_to_end),
            _ => (Role::Authority, self.deciding_authority(&file.certificates)),
        };
        let is_held = file.used_as == Use::CaThatIsReadOnce && restart.pid.is_some();
        let holder = |is_so: bool| is_so.then(|| restart.clone()).into_iter().collect();
        NodeCertificate {
            path: file.shown.clone(),
            role,
            life: deciding.map(|it| (it.not_before, it.not_after)),
            fault: file.fault.clone(),
            held_by: holder(is_held),
            stale_in: holder(is_held && file.written_since_start),
            service: file.service,
        }
    }

    /// A bundle lasts until one of the program's own certificates has no CA left in it. An expired
    /// CA that has signed none of them does no harm.
    fn deciding_authority<'a>(&self, bundle: &'a [Certificate]) -> Option<&'a Certificate> {
        let is_leaf = |file: &&File| matches!(file.used_as, Use::Serving(_) | Use::Client(_));
        let leaves = self.files.iter().filter(is_leaf).filter_map(|it| it.certificates.first());
        let end = |it: &&Certificate| it.not_after;
        let signer = |leaf| bundle.iter().filter(|it| signed(it, leaf)).max_by_key(end);
        leaves.filter_map(signer).min_by_key(end).or(bundle.iter().max_by_key(end))
    }
}

impl File {
    fn read(
        program: &Program,
        view: &View,
        used_as: Use,
        path: PathBuf,
        key: Option<PathBuf>,
    ) -> Self {
        // What some user's process sees at a path must not pass for the host's file there.
        let show = |path: &Path| match (program.on_host(view, path), program.process()) {
            (None, Some(process)) => {
                format!("/proc/{}/root{}", process.pid, shown::path(&view.absolute(path)))
            }
            (on_host, _) => shown::path(on_host.as_deref().unwrap_or(path)),
        };
        let unreadable = |what: &str, why: Unreadable| match why {
            Unreadable::Denied | Unreadable::Other(_) | Unreadable::TooLarge(_) => {
                (State::Unknown, format!("{what} cannot be read: {why}"))
            }
            _ => (State::Broken, format!("{what} cannot be read: {why}")),
        };
        let text = view.read(&path, FILE_LIMIT);
        let certificates = text.as_deref().map(|text| parse(text)).unwrap_or_default();
        let check = || {
            let text = text.map_err(|why| unreadable("it", why))?;
            if certificates.is_empty() {
                return Err((State::Broken, "it holds no PEM certificate".into()));
            }
            let Some(key) = &key else { return Ok(()) };
            let name = format!("its key, {},", show(key));
            let key_text = view.read(key, FILE_LIMIT).map_err(|why| unreadable(&name, why))?;
            match KeyPair::parse((&text, "this file"), (&key_text, &show(key))) {
                Err(why) if why.result != ProbeResult::Unsupported => {
                    Err((State::Broken, why.detail.to_string()))
                }
                _ => Ok(()),
            }
        };
        let fault = check().err();
        let times = view.locate(&path).and_then(|path| {
            let look = || {
                let written = path.metadata().and_then(|found| found.modified());
                let lately = written.is_ok_and(|written| written + RELOAD > SystemTime::now());
                (program.process().is_some_and(|process| process.predates(&path)), lately)
            };
            view.enter(look).ok()
        });
        let ((written_since_start, written_lately), shown) =
            (times.unwrap_or_default(), show(&path));
        let service = renewing_service(&shown).filter(|_| program.is_trusted());
        let paths = [path].into_iter().chain(key).collect();
        Self {
            used_as,
            paths,
            shown,
            certificates,
            fault,
            written_since_start,
            written_lately,
            service,
        }
    }
}

/// Where it serves HTTPS, each with the name to ask for there.
fn ports(program: &Program, settings: &Settings) -> Vec<(Url, Option<&'static str>)> {
    let address = |host, port, default_port| {
        let host: IpAddr =
            settings.text(host).map_or(Some(Ipv4Addr::UNSPECIFIED.into()), |it| it.parse().ok())?;
        let host = if host.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { host };
        Some(SocketAddr::new(
            host,
            settings.text(port).map_or(Some(default_port), |it| it.parse().ok())?,
        ))
    };
    let url = |address: Option<SocketAddr>| Url::parse(&format!("https://{}", address?)).ok();
    let first_of = |flag| {
        let urls = settings.text(flag)?;
        urls.split(',').filter_map(|it| Url::parse(it).ok()).find(|it| it.scheme == Scheme::Https)
    };
    let found = match &*program.name {
        ETCD => vec![(first_of("listen-client-urls"), None), (first_of("listen-peer-urls"), None)],
        APISERVER => {
            let url = url(address("bind-address", "secure-port", 6443));
            vec![(url.clone(), None), (url, Some(LOOPBACK))]
        }
        KUBELET => vec![(url(address("address", "port", 10250)), None)],
        _ => vec![(url(program.command_line.secure_address()), None)],
    };
    found.into_iter().filter_map(|(url, name)| Some((url?, name))).collect()
}
