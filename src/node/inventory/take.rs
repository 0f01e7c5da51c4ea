//! Takes the inventory: it lists what is on the node, and then examines all of it side by side.

use std::{
    env, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    certificate_row::{self, CertificateRow, Role},
    clients::{Client, Renewer, examine, files, guard},
    cluster::Cluster,
    credentials,
    data::Inventory,
    etcd::EtcdHealth,
    named_certificates::apiserver_url,
    pki::{KeyState, MissingKey, Pki},
    pods_with_kubeconfig,
    problem::{Problem, ProblemKind},
    sources::Sources,
};
use crate::{
    base::{blocking::Blocking, file, side_by_side, text},
    decide::verdict::State,
    kubeconfig::shown,
    net::Url,
    node::host::{
        backups::STATE,
        clock, command,
        config_maps::ConfigMaps,
        installed::Installed,
        pem_file::Pem,
        processes,
        programs::{APISERVER, ETCD, Program},
        settings::Settings,
        static_pods::{self, Listing, MANIFESTS, StaticPod},
        view::View,
    },
};

/// The time for listing the processes and the static pods, and again for reading the files.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Request<'a> {
    /// kubelet's folder of static pods.
    pub(crate) manifests: &'a Path,
    pub(crate) scope: Scope,
    pub(crate) asks_etcd: bool,
    /// The time for one probe.
    pub(crate) timeout: Duration,
}

/// Whose programs the inventory covers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Everybody,
    /// Only root's and those of the static pods, so that no other user can steer a change.
    Root,
}

/// What there is to examine.
#[derive(Default)]
struct Subjects {
    running: Vec<Program>,
    expected: Vec<Program>,
    /// The static pods that are no part of the control plane.
    other_pods: Vec<Arc<StaticPod>>,
    sidecars: Vec<guard::Candidate>,
    record: Option<Installed>,
    /// The kubeconfigs that no command line names.
    files: Vec<PathBuf>,
}

pub(crate) async fn take(request: &Request<'_>) -> Inventory {
    let folder = request.manifests.to_owned();
    let (inventory, mut subjects) = blocking("The processes", move || list(&folder)).await;
    find_etcd_service(&mut subjects.running).await;
    subjects.running.retain(|program| request.scope == Scope::Everybody || program.is_trusted());
    let personal = personal_kubeconfigs().await;
    let read = move || Ok(read_files(inventory, subjects, &personal));
    let (mut inventory, subjects) = blocking("The node's files", read).await;
    if !rustix::process::geteuid().is_root() {
        let why = "Without root, the files of other users' processes cannot be seen.";
        inventory.unseen.push(why.into());
    }
    examine_all(&mut inventory, subjects, request).await;
    if inventory.pki.cluster_authorities().any(|authority| authority.key.is_ok()) {
        let kubeconfigs = inventory.admin_kubeconfigs();
        inventory.cluster =
            Cluster::ask(&ConfigMaps { kubeconfigs, timeout: request.timeout }).await;
    }
    inventory.now = text::unix(SystemTime::now());
    let mut certificates = inventory.pki.credentials.iter().map(|it| it.certificate());
    if certificates.any(|certificate| inventory.now < certificate.not_before) {
        inventory.clock_is_synchronised = clock::is_synchronised().await;
    }
    inventory
}

/// Runs a call that may hang. If it fails, the inventory says that `what` could not be seen.
async fn blocking(
    what: &str,
    call: impl FnOnce() -> io::Result<(Inventory, Subjects)> + Send + 'static,
) -> (Inventory, Subjects) {
    let finished = Blocking::default().run(PATIENCE, call).await.map_err(io::Error::other);
    finished.and_then(|result| result).unwrap_or_else(|error| {
        let why = format!("{what} could not be listed: {}.", file::cause(&error));
        (Inventory { unseen: vec![why], ..Inventory::default() }, Subjects::default())
    })
}

/// This call blocks.
fn list(folder: &Path) -> io::Result<(Inventory, Subjects)> {
    let mut inventory = Inventory::default();
    let census = processes::census(Program::matters)?;
    let mut other_pods = static_pods_in_use(folder, &mut inventory);
    let expected = Program::expected(&other_pods);
    let is_expected = |pod| expected.iter().flat_map(|it| &it.pod).any(|it| it.is_same_pod(pod));
    other_pods = other_pods.iter().filter(|pod| !is_expected(pod)).cloned().collect();
    let (files, is_cut) = files::list();
    if is_cut {
        let count = files.len();
        let why =
            format!("Only the first {count} kubeconfigs that no command line names were tried.");
        inventory.unseen.push(why);
    }
    let record = Installed::read().map_err(|why| {
        let why = text::sanitize(&why.to_string());
        inventory.unseen.push(format!("A lost sidecar may have been missed: {why}."));
    });
    let running = census.programs.into_iter();
    let subjects = Subjects {
        running: running.map(|process| Program::of_process(process, &expected)).collect(),
        sidecars: census.sidecars.into_iter().filter_map(guard::Candidate::of).collect(),
        record: record.ok(),
        expected,
        other_pods,
        files,
    };
    Ok((inventory, subjects))
}

/// Of two files that define the same pod, kubelet runs the later one.
fn static_pods_in_use(folder: &Path, inventory: &mut Inventory) -> Vec<Arc<StaticPod>> {
    let mut missed = |path: &Path, why: &str| {
        let path = shown::path(path);
        inventory.unseen.push(format!("A static pod may have been missed: {path}: {why}."));
    };
    let Listing { pods, skipped } = static_pods::list(folder).unwrap_or_else(|error| {
        // A worker need not have the default folder.
        if error.kind() != io::ErrorKind::NotFound || folder != Path::new(MANIFESTS) {
            missed(folder, &file::cause(&error));
        }
        Listing::default()
    });
    // kubelet ignores a file that defines no pod, but it can read those that this user cannot.
    let denied = file::Unreadable::Denied.to_string();
    skipped.iter().filter(|(_, why)| *why == denied).for_each(|(path, why)| missed(path, why));
    let mut in_use: Vec<Arc<StaticPod>> = Vec::new();
    for pod in pods.into_iter().rev() {
        let Some(later) = in_use.iter().find(|later| later.is_same_pod(&pod)) else {
            in_use.push(pod.into());
            continue;
        };
        let [ignored, later] = [&pod.path, &later.path].map(|path| shown::path(path));
        inventory.problems.push(Problem {
            detail: format!("kubelet ignores {ignored}, as {later} defines the same pod."),
            kind: ProblemKind::TwoManifests([ignored, later]),
        });
    }
    in_use
}

/// kubespray runs etcd as a systemd service under a user of its own. Only systemd can tell that
/// process from one that any user has named etcd.
async fn find_etcd_service(running: &mut [Program]) {
    for etcd in running.iter_mut().filter(|it| it.name == ETCD && it.pod.is_none()) {
        let shown =
            command::run("systemctl", &["show", "--property=MainPID", "etcd.service"]).await;
        let main_pid =
            shown.ok().and_then(|line| line.trim().strip_prefix("MainPID=")?.parse().ok());
        etcd.is_etcd_service = main_pid.is_some() && etcd.process().map(|it| it.pid) == main_pid;
    }
}

/// The `~/.kube/config` of whoever runs this command, and of the user behind `sudo`.
async fn personal_kubeconfigs() -> Vec<PathBuf> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let home_of = async |user: Option<String>| {
        let entry = command::run("getent", &["passwd", "--", &user?]).await.ok()?;
        entry.trim().split(':').nth(5).map(String::from)
    };
    let own = match variable("HOME") {
        Some(home) => Some(home),
        None => home_of(Some("root".into())).await,
    };
    let homes = own.into_iter().chain(home_of(variable("SUDO_USER")).await);
    let files = homes.filter_map(|home| std::path::absolute(format!("{home}/.kube/config")).ok());
    let mut files: Vec<_> = files.collect();
    files.dedup();
    files
}

/// Reads the node's own CAs and credentials. This call blocks.
fn read_files(
    mut inventory: Inventory,
    mut subjects: Subjects,
    personal: &[PathBuf],
) -> (Inventory, Subjects) {
    let mut sources = Sources::find(&subjects.expected, &subjects.running);
    let with_named_kubeconfig = |pod: &Arc<StaticPod>| {
        (pod.clone(), sources.add_kubeconfig(&pod.command_line, &View::of_pod(pod, None)))
    };
    let other_pods: Vec<_> = subjects.other_pods.iter().map(with_named_kubeconfig).collect();
    inventory.pods = pods_with_kubeconfig::find(&other_pods, &sources.kubeconfigs);
    for pod in &inventory.pods {
        if !subjects.files.contains(&pod.kubeconfig) {
            subjects.files.push(pod.kubeconfig.clone());
        }
        let name = &pod.restart.name;
        let file = shown::path(&pod.kubeconfig);
        let detail =
            format!("The static pod {name} mounts {file}, which has changed since it started.");
        inventory
            .problems
            .extend(pod.is_stale.then_some(Problem { detail, kind: ProblemKind::StalePod }));
    }
    inventory.certificates = standard_rows(&sources);
    inventory.pki = credentials::read(sources, STATE.as_ref(), personal);
    add_key_faults(&mut inventory);
    (inventory, subjects)
}

/// A row for each standard file that exists, because no command line names some of them.
fn standard_rows(sources: &Sources) -> Vec<CertificateRow> {
    let authorities = sources.authorities.iter().map(|source| (source, Role::Authority));
    let all = sources.pairs.iter().map(|source| (source, Role::Leaf)).chain(authorities);
    let rows = all.filter(|(source, _)| source.is_standard).filter_map(|(source, role)| {
        let pem = Pem::read(&source.path);
        pem.text.as_ref().ok()?;
        let mut certificates = pem.certificates().map(|stored| stored.certificate);
        let certificate = match role {
            Role::Authority => certificates.max_by_key(|ca| ca.not_after),
            _ => certificates.next(),
        };
        let fault = (State::Broken, "it holds no PEM certificate".into());
        Some(CertificateRow {
            path: shown::path(&source.path),
            file: Some(source.path.clone()),
            role,
            fault: certificate.is_none().then_some(fault),
            certificate,
            ..CertificateRow::default()
        })
    });
    rows.collect()
}

fn add_key_faults(Inventory { pki, certificates, problems, .. }: &mut Inventory) {
    for credential in pki.credentials.iter().filter(|it| it.key == KeyState::Mismatched) {
        let [file, key] = credential.pair.files();
        let why = format!("its key, {}, is missing or does not match it", shown::path(key));
        let row = certificates.iter_mut().find(|row| row.file.as_deref() == Some(file));
        row.into_iter().for_each(|row| row.fault = Some((State::Broken, why.clone())));
    }
    for authority in &pki.authorities {
        if let Err(MissingKey::Mismatched(key)) = &authority.key {
            let [ca, shown_key] = [&authority.best.place.file, key].map(|path| shown::path(path));
            let detail = format!("{shown_key} is not the key of the CA in {ca}.");
            problems.push(Problem { detail, kind: ProblemKind::BadFile(key.clone()) });
        }
    }
}

async fn examine_all(inventory: &mut Inventory, subjects: Subjects, request: &Request<'_>) {
    let Subjects { running, expected, sidecars, record, files, .. } = subjects;
    let probing = examine::Probing { timeout: request.timeout, local: local_apiserver(&expected) };
    let job = |program: &Arc<Program>| {
        let guard = guard::Found::of(program, &sidecars, record.as_ref());
        examine::program(program.clone(), guard, probing.clone())
    };
    let running: Vec<_> = running.into_iter().map(Arc::new).collect();
    let file_jobs = files.into_iter().map(|path| examine::file(path, probing.clone())).collect();
    let etcd =
        running.iter().find(|it| it.name == ETCD && (it.pod.is_some() || it.is_etcd_service));
    let etcd = etcd.filter(|_| request.asks_etcd);
    let (examined, file_rows, etcd) = tokio::join!(
        side_by_side("processes", running.iter().map(job).collect()),
        side_by_side("files", file_jobs),
        async { Some(EtcdHealth::ask(etcd?, request.timeout).await) },
    );
    inventory.etcd = etcd;

    // A process that exited while it was examined has no row, so its static pod counts as absent.
    let runs = |expected: &Program| {
        let mut results = running.iter().zip(&examined);
        results.any(|(program, result)| result.is_some() && program.may_be(expected))
    };
    let absent: Vec<_> =
        expected.into_iter().filter(|program| !runs(program)).map(Arc::new).collect();
    for server in absent.iter().filter(|program| [ETCD, APISERVER].contains(&&*program.name)) {
        let detail = format!("{} has a static pod, and does not run.", server.name);
        inventory.problems.push(Problem { detail, kind: ProblemKind::NotRunning });
    }
    let absent = side_by_side("static pods", absent.iter().map(job).collect()).await;
    for examined in examined.into_iter().chain(absent).flatten() {
        add_examined(inventory, examined);
    }
    inventory.clients.sort_by_key(|client| (client.name.clone(), client.pid()));
    add_file_rows(inventory, file_rows.into_iter().flatten().collect());
    inventory.certificates = certificate_row::merge(std::mem::take(&mut inventory.certificates));
    for row in inventory.certificates.iter_mut().filter(|row| row.role != Role::InMemory) {
        let loaded = row
            .stale_in
            .iter()
            .filter_map(|program| inventory.pki.loaded_copy(program, row.file.as_ref()?)?.expires);
        row.loaded_expires = loaded.min();
    }
}

fn local_apiserver(expected: &[Program]) -> Option<Url> {
    let apiserver = expected.iter().find(|program| program.name == APISERVER)?;
    apiserver_url(&Settings::read(&apiserver.command_line, &apiserver.view().ok()?))
}

fn add_examined(inventory: &mut Inventory, examined: examine::Examined) {
    inventory.clients.extend(examined.client.map(|client| with_renewer(client, &inventory.pki)));
    inventory.certificates.extend(examined.certificates);
    inventory.programs.extend(examined.program);
    inventory.kubelet_credentials =
        inventory.kubelet_credentials.take().or(examined.node_credentials);
    for problem in examined.problems {
        // Several programs may need one file.
        if inventory.problems.iter().all(|known| known.kind != problem.kind) {
            inventory.problems.push(problem);
        }
    }
}

/// A kubeconfig needs no row of its own if a trusted process has one with that very file.
fn add_file_rows(inventory: &mut Inventory, mut rows: Vec<Client>) {
    rows.retain(|row| {
        let is_same_file = |client: &Client| match &client.renewer {
            Renewer::Service(_) => client.kubeconfig == row.kubeconfig,
            _ => client.file.is_some() && client.file == row.file,
        };
        !inventory.clients.iter().any(is_same_file)
    });
    inventory.clients.extend(rows.into_iter().map(|row| with_renewer(row, &inventory.pki)));
}

fn with_renewer(client: Client, pki: &Pki) -> Client {
    match client.file.as_ref().is_some_and(|file| pki.kubeconfigs.contains_key(file)) {
        true => Client { renewer: Renewer::Node, ..client },
        false => client,
    }
}
