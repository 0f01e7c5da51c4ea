//! Finds the certificates that one program of the control plane names, and those that it serves.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    certificate_flags::{NamedFile, Use, named_files},
    certificate_row::{CertificateRow, Role},
    credentials::is_made_up,
    problem::{Problem, ProblemKind},
};
use crate::{
    base::{file::Unreadable, finding::ProbeResult, text},
    decide::verdict::State,
    kubeconfig::shown,
    net::{Scheme, Url, serving_certificate},
    node::host::{
        pem_file::{FILE_LIMIT, Pem},
        programs::{APISERVER, ETCD, KUBELET, Program, Restart, renewing_service},
        settings::Settings,
        view::View,
    },
    tls::{Certificate, KeyPair},
};

/// An apiserver up to 1.22 looks for a new serving certificate once a minute.
const RELOAD: Duration = Duration::from_secs(90);
/// Before this minor version, the apiserver reads its client certificates only when it starts.
const FIRST_TO_RELOAD_CLIENT_PAIRS: u32 = 20;
/// The apiserver makes a certificate for its calls to itself, and serves it for this name.
const LOOPBACK: &str = "apiserver-loopback-client";

/// What the files of one program show.
#[derive(Default)]
pub(super) struct NamedCertificates {
    files: Vec<File>,
    ports: Vec<(Url, Option<&'static str>)>,
    rotates_serving: bool,
    reads_client_pairs_once: bool,
}

struct File {
    named: NamedFile,
    on_host: Option<PathBuf>,
    shown: String,
    certificates: Vec<Arc<Certificate>>,
    fault: Option<(State, String)>,
    /// What is wrong with the key of a signing CA. That is no fault of the certificate's file.
    signing_key_problem: Option<Problem>,
    written_since_start: bool,
    written_lately: bool,
    service: Option<&'static str>,
}

fn is_unverifiable(certificate: &Certificate) -> bool {
    certificate.issuer == certificate.subject || is_made_up(certificate)
}

impl NamedCertificates {
    /// This call blocks.
    pub(super) fn read(program: &Program, view: &View, settings: &Settings) -> Self {
        let pod_view = program.pod.as_ref().map(|pod| View::of_pod(pod, program.process()));
        let view = pod_view.as_ref().unwrap_or(view);
        let files: Vec<_> = (named_files(&program.command_line, settings).into_iter())
            .filter(|named| view.locate(&named.path).is_some())
            .map(|named| File::read(program, view, named))
            .collect();
        // Any user can name any address. It is dialled only for a program that shows a certificate.
        let is_server =
            program.is_trusted() || files.iter().any(|file| !file.certificates.is_empty());
        let runs = program.running.is_some();
        let version = program.pod.as_ref().and_then(|pod| pod.minor_version());
        Self {
            files,
            ports: if runs && is_server { ports(program, settings) } else { Vec::new() },
            rotates_serving: settings.is_on("rotate-server-certificates") == Some(true),
            reads_client_pairs_once: program.name == APISERVER
                && version.is_some_and(|minor| minor < FIRST_TO_RELOAD_CLIENT_PAIRS),
        }
    }

    /// The files that have been tested here, at the paths that the program sees.
    pub(super) fn tested(&self) -> impl Iterator<Item = &Path> {
        let named = self.files.iter().map(|file| &file.named);
        named.flat_map(|named| named.key.iter().chain([&named.path])).map(PathBuf::as_path)
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = Problem> {
        self.files.iter().filter_map(|file| file.signing_key_problem.clone())
    }

    /// An apiserver keeps its connection to etcd past these dates, but cannot make a new one.
    pub(super) fn expired_files(&self) -> Vec<PathBuf> {
        let now = text::unix(SystemTime::now());
        let is_expired = |file: &&File| {
            let certificate = match file.named.used_as {
                Use::Client => file.certificates.first(),
                Use::CaThatIsReadOnce => self.deciding_authority(&file.certificates),
                _ => None,
            };
            certificate.is_some_and(|certificate| certificate.outside_dates(now).is_some())
        };
        self.files.iter().filter(is_expired).filter_map(|file| file.on_host.clone()).collect()
    }

    /// Why the program would not start with these files.
    pub(super) fn obstacle(&self) -> Option<String> {
        self.files.iter().find_map(|file| {
            let shown = &file.shown;
            let signs = file.named.used_as == Use::Signing;
            match &file.fault {
                Some((State::Broken, _)) => Some(format!("{shown} does not load")),
                _ if signs && file.certificates.len() > 1 => Some(format!(
                    "it signs with {shown}, which holds several certificates; \
                     its --cluster-signing-cert-file must have only the one that signs"
                )),
                _ if file.signing_key_problem.is_some() => {
                    Some(format!("it signs with {shown}, and the key for that does not load"))
                }
                _ => None,
            }
        })
    }

    /// A row for each of its files, and for any other certificate that it serves.
    pub(super) async fn rows(&self, restart: &Restart, timeout: Duration) -> Vec<CertificateRow> {
        let mut rows: Vec<_> = self.files.iter().map(|file| self.row_of(file, restart)).collect();
        let serving = || self.files.iter().filter(|file| file.named.used_as == Use::Serving);
        for (url, name) in &self.ports {
            let Some(served) = serving_certificate(url, *name, timeout).await else { continue };
            let is_loopback = served.subject.contains(LOOPBACK);
            let is_in_a_file = serving().any(|file| file.certificates.first() == Some(&served));
            if is_in_a_file || name.is_some() != is_loopback {
                continue;
            }
            let (path, role) = match name {
                Some(name) => (format!("{url} ({name})"), Role::Loopback),
                None if is_unverifiable(&served) => (url.to_string(), Role::SelfSigned),
                None if self.rotates_serving => (url.to_string(), Role::Rotated),
                None => (url.to_string(), Role::InMemory),
            };
            let should_have_reloaded =
                serving().next().is_some() && !serving().any(|file| file.written_lately);
            let is_stale = role == Role::InMemory && should_have_reloaded;
            let newer_file = serving().find(|file| file.written_since_start);
            rows.push(CertificateRow {
                path,
                file: newer_file
                    .filter(|_| role == Role::InMemory)
                    .and_then(|file| file.on_host.clone()),
                role,
                certificate: Some(served),
                held_by: vec![restart.clone()],
                stale_in: is_stale.then(|| restart.clone()).into_iter().collect(),
                ..CertificateRow::default()
            });
        }
        rows
    }

    fn row_of(&self, file: &File, restart: &Restart) -> CertificateRow {
        let first_to_expire = file.certificates.iter().min_by_key(|found| found.not_after);
        let (role, certificate) = match file.named.used_as {
            Use::Serving if file.certificates.first().is_some_and(|leaf| is_unverifiable(leaf)) => {
                (Role::SelfSigned, first_to_expire)
            }
            Use::Serving | Use::Client => (Role::Leaf, first_to_expire),
            _ => (Role::Authority, self.deciding_authority(&file.certificates)),
        };
        let is_read_once = file.named.used_as == Use::CaThatIsReadOnce
            || file.named.used_as == Use::Client && self.reads_client_pairs_once;
        let is_held = is_read_once && restart.process.is_some();
        let holder = |is_so: bool| is_so.then(|| restart.clone()).into_iter().collect();
        CertificateRow {
            path: file.shown.clone(),
            file: file.on_host.clone(),
            role,
            certificate: certificate.cloned(),
            fault: file.fault.clone(),
            held_by: holder(is_held),
            stale_in: holder(is_held && file.written_since_start),
            loaded_expires: None,
            service: file.service,
        }
    }

    /// A bundle lasts until one of the program's own certificates has no CA left in it. An expired
    /// CA that has signed none of them does no harm.
    fn deciding_authority<'a>(
        &self,
        bundle: &'a [Arc<Certificate>],
    ) -> Option<&'a Arc<Certificate>> {
        let leaf_files = self.files.iter().filter(|file| file.named.used_as.is_leaf());
        let leaves = leaf_files.filter_map(|file| file.certificates.first());
        let expiry = |ca: &&Arc<Certificate>| ca.not_after;
        let issuer_of = |leaf: &Arc<Certificate>| {
            bundle.iter().filter(|ca| leaf.is_signed_by(ca)).max_by_key(expiry)
        };
        leaves.filter_map(issuer_of).min_by_key(expiry).or(bundle.iter().max_by_key(expiry))
    }
}

impl File {
    fn read(program: &Program, view: &View, named: NamedFile) -> Self {
        // What some user's process sees at a path must not pass for the host's file there.
        let show = |path: &Path| match (program.on_host(view, path), program.process()) {
            (None, Some(process)) => {
                format!("/proc/{}/root{}", process.pid, shown::path(&view.absolute(path)))
            }
            (on_host, _) => shown::path(on_host.as_deref().unwrap_or(path)),
        };
        let unreadable = |what: &str, why: &Unreadable| match why {
            Unreadable::Denied | Unreadable::Other(_) | Unreadable::TooLarge(_) => {
                (State::Unknown, format!("{what} cannot be read: {why}"))
            }
            _ => (State::Broken, format!("{what} cannot be read: {why}")),
        };
        let text = view.read(&named.path, FILE_LIMIT).map(Arc::unwrap_or_clone);
        let pem = Pem { file: named.path.clone(), text };
        let certificates: Vec<_> = pem.certificates().map(|stored| stored.certificate).collect();
        let shown = show(&named.path);
        let fault = match &pem.text {
            Err(why) => Some(unreadable("it", why)),
            Ok(_) if certificates.is_empty() => {
                Some((State::Broken, "it holds no PEM certificate".into()))
            }
            Ok(_) => None,
        };
        let key_fault = named.key.as_ref().filter(|_| fault.is_none()).and_then(|key| {
            let key_text = match view.read(key, FILE_LIMIT) {
                Ok(key_text) => key_text,
                Err(why) => return Some(unreadable(&format!("its key, {},", show(key)), &why)),
            };
            let pair = KeyPair::parse((pem.text.as_ref().ok()?, &shown), (&key_text, &show(key)));
            let why = pair.err().filter(|why| why.result != ProbeResult::Unsupported)?;
            Some((State::Broken, why.detail.to_string()))
        });
        let (fault, signing_key_problem) = match (named.used_as, key_fault) {
            (Use::Signing, Some((State::Broken, why))) => {
                let key = named.key.as_ref().and_then(|key| program.on_host(view, key));
                let detail = format!("{} cannot sign with {shown}: {why}.", program.name);
                (None, key.map(|key| Problem { detail, kind: ProblemKind::BadFile(key) }))
            }
            (_, key_fault) => (fault.or(key_fault), None),
        };
        let times = view.locate(&named.path).and_then(|path| {
            let look = || {
                let written = path.metadata().and_then(|found| found.modified());
                let lately = written.is_ok_and(|written| written + RELOAD > SystemTime::now());
                (program.process().is_some_and(|process| process.predates(&path)), lately)
            };
            view.enter(look).ok()
        });
        let (written_since_start, written_lately) = times.unwrap_or_default();
        Self {
            on_host: program.on_host(view, &named.path),
            service: renewing_service(&shown).filter(|_| program.is_trusted()),
            named,
            shown,
            certificates,
            fault,
            signing_key_problem,
            written_since_start,
            written_lately,
        }
    }
}

/// Where the apiserver listens, as this node reaches it.
pub(super) fn apiserver_url(settings: &Settings) -> Option<Url> {
    url_of(address(settings, "bind-address", "secure-port", 6443)?)
}

/// A URL that answers with 200 once this program is back, if it is etcd or the apiserver.
pub(super) fn health_url(program: &Program, settings: &Settings) -> Option<String> {
    match &*program.name {
        APISERVER => Some(format!("{}/readyz", apiserver_url(settings)?)),
        ETCD => {
            let urls = settings.text("listen-metrics-urls")?;
            let url = Url::parse(urls.split(',').next()?).ok()?;
            (url.scheme == Scheme::Http).then(|| format!("{url}/health"))
        }
        _ => None,
    }
}

/// Where a program serves HTTPS, each with the name to ask for there.
fn ports(program: &Program, settings: &Settings) -> Vec<(Url, Option<&'static str>)> {
    let first_of = |flag| {
        let urls = settings.text(flag)?;
        urls.split(',').flat_map(Url::parse).find(|url| url.scheme == Scheme::Https)
    };
    let found = match &*program.name {
        ETCD => vec![(first_of("listen-client-urls"), None), (first_of("listen-peer-urls"), None)],
        APISERVER => {
            let url = apiserver_url(settings);
            vec![(url.clone(), None), (url, Some(LOOPBACK))]
        }
        KUBELET => vec![(address(settings, "address", "port", 10250).and_then(url_of), None)],
        _ => vec![(program.command_line.secure_address().and_then(url_of), None)],
    };
    found.into_iter().filter_map(|(url, name)| Some((url?, name))).collect()
}

fn address(settings: &Settings, host: &str, port: &str, default_port: u16) -> Option<SocketAddr> {
    let any = Some(Ipv4Addr::UNSPECIFIED.into());
    let host: IpAddr = settings.text(host).map_or(any, |host| host.parse().ok())?;
    let host = if host.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { host };
    let port = settings.text(port).map_or(Some(default_port), |port| port.parse().ok())?;
    Some(SocketAddr::new(host, port))
}

fn url_of(address: SocketAddr) -> Option<Url> {
    Url::parse(&format!("https://{address}")).ok()
}
