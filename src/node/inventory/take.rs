//! Takes the inventory: it lists what is on the node, and then examines the items concurrently.

use std::{
    io,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    certificate_row::{self, Role},
    clients::{Client, Renewer, examine, guard},
    cluster::Cluster,
    data::Inventory,
    etcd::EtcdHealth,
    named_certificates::apiserver_url,
    own_files::{personal_kubeconfigs, read_files},
    pki::{Credential, Pki},
    problem::{Problem, ProblemKind},
    subjects::{Subjects, find_etcd_service, list},
};
use crate::{
    base::{blocking::Blocking, file, side_by_side, text},
    net::Url,
    node::host::{
        clock,
        config_maps::ConfigMaps,
        programs::{APISERVER, ETCD, Program},
        settings::Settings,
    },
};

/// The time-out for listing the processes and the static pods. Reading the files has a separate
/// time-out of the same length.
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
    /// Only programs that run as root or in a static pod, so that another user's process cannot
    /// influence what `renew` signs or restarts.
    Root,
}

pub(crate) async fn take(request: &Request<'_>) -> Inventory {
    let folder = request.manifests.to_owned();
    let (mut inventory, mut subjects) = blocking("The processes", move || list(&folder)).await;
    inventory.problems.extend(find_etcd_service(&mut subjects.running).await);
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
    let mut certificates = inventory.pki.credentials.iter().map(Credential::certificate);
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

async fn examine_all(inventory: &mut Inventory, subjects: Subjects, request: &Request<'_>) {
    let Subjects { running, expected, sidecars, record, files, .. } = subjects;
    let probing = examine::Probing { timeout: request.timeout, local: local_apiserver(&expected) };
    let job = |program: &Arc<Program>| {
        let guard = guard::Found::of(program, &sidecars, record.as_ref());
        examine::program(program.clone(), guard, probing.clone())
    };
    let running: Vec<_> = running.into_iter().map(Arc::new).collect();
    let file_jobs = files.into_iter().map(|path| examine::file(path, probing.clone())).collect();
    let etcd = running
        .iter()
        .find(|program| program.name == ETCD && (program.pod.is_some() || program.is_etcd_service));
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
    inventory.now = text::unix(SystemTime::now());
    inventory.clients.sort_by_key(|client| (client.name.clone(), client.pid()));
    add_file_rows(inventory, file_rows.into_iter().flatten().collect());
    inventory.certificates = certificate_row::merge(std::mem::take(&mut inventory.certificates));
    for row in inventory.certificates.iter_mut().filter(|row| row.role != Role::InMemory) {
        let loaded = row.stale_in.iter().filter_map(|program| {
            inventory.pki.loaded_copy(program, row.file.as_ref()?, inventory.now)?.expires
        });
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
        // Several programs may need the same file, so report its problem only once.
        if inventory.problems.iter().all(|known| known.kind != problem.kind) {
            inventory.problems.push(problem);
        }
    }
}

/// Adds kubeconfigs to `scan`'s table. A kubeconfig is left out if a process that runs as root or
/// in a static pod uses that file, and so already has a row.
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
