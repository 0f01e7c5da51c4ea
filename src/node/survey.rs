//! All that a scan finds on this node, and whether that means that the node is well.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    certificates::{self, NodeCertificate, Role, kubeadm::Pki},
    clients::{Client, Renewer, examine, files, guard},
    installed::Installed,
    mounters, processes,
    programs::{APISERVER, ETCD, Program, Restart},
    static_pods::{self, Listing, StaticPod},
};
use crate::{
    base::{blocking::Blocking, file, side_by_side, text},
    decide::verdict::State,
    kubeconfig::shown,
};

/// For listing the processes, the static pods and the files.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Survey {
    /// In the order of their names, with the mere files last.
    pub(crate) clients: Vec<Client>,
    pub(crate) certificates: Vec<NodeCertificate>,
    pub(crate) problems: Vec<Problem>,
    /// What could not be seen, a sentence each.
    pub(crate) unseen: Vec<String>,
    pub(crate) pki: Pki,
    /// The apiserver has a static pod here.
    pub(crate) is_control_plane: bool,
    /// In seconds since 1970.
    pub(crate) now: i64,
    /// What ends by this time counts as expiring.
    pub(crate) horizon: i64,
}

/// A fault of the node's that belongs to no client and no certificate. Both are sentences.
pub(crate) struct Problem {
    pub(crate) detail: String,
    pub(crate) cure: String,
    pub(crate) is_about_credentials: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Well,
    Unwell,
    /// Nothing is known to be wrong, but not all could be judged.
    Uncertain,
}

/// Whose programs a survey covers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Everybody,
    /// Root's and the static pods', so that no other user can steer what is done with the result.
    Root,
}

/// What there is to examine.
#[derive(Default)]
struct Inventory {
    running: Vec<Program>,
    expected: Vec<Program>,
    sidecars: Vec<guard::Candidate>,
    record: Option<Installed>,
    files: Vec<PathBuf>,
}

impl Survey {
    /// `folder` has the static pods, and `limit` is `--expires-within`.
    pub(crate) async fn take(
        folder: &Path,
        scope: Scope,
        limit: Option<Duration>,
        timeout: Duration,
    ) -> Self {
        let folder = folder.to_owned();
        let list = move || {
            let mut survey = Self::default();
            survey.list(&folder).map(|inventory| (survey, inventory))
        };
        let listed = Blocking::default().run(PATIENCE, list).await.map_err(io::Error::other);
        let (mut survey, mut inventory) =
            listed.and_then(|listed| listed).unwrap_or_else(|error| {
                let why = format!("The processes could not be listed: {}.", file::cause(&error));
                (Self { unseen: vec![why], ..Self::default() }, Inventory::default())
            });
        if !rustix::process::geteuid().is_root() {
            survey
                .unseen
                .push("Without root, the files of other users' processes cannot be seen.".into());
        }
        inventory.running.retain(|program| scope == Scope::Everybody || program.is_trusted());
        survey.examine(inventory, timeout).await;
        survey.now = text::unix(SystemTime::now());
        let limit = limit.map_or(0, |limit| limit.as_secs());
        survey.horizon = survey.now.saturating_add_unsigned(limit);
        survey
    }

    /// This call blocks.
    fn list(&mut self, folder: &Path) -> io::Result<Inventory> {
        let (census, pods) = (processes::census(Program::matters)?, self.static_pods(folder));
        self.problems.extend(pods.iter().filter_map(|pod| {
            let (file, name) = (mounters::stale_kubeconfig(pod)?, text::sanitize(&pod.name));
            Some(Problem {
                detail: format!("The static pod {name} mounts {file}, which has changed since it started."),
                cure: format!("Restart {name}'s container, as with crictl stop, so that it loads the new file."),
                is_about_credentials: true,
            })
        }));
        let expected = Program::expected(&pods);
        self.is_control_plane = expected.iter().any(|program| program.name == APISERVER);
        self.pki = Pki::read(&expected);
        self.certificates = self.pki.list();
        let (files, is_cut) = files::list();
        self.unseen.extend(is_cut.then(|| {
            format!(
                "Only the first {} kubeconfigs that no command line names were tried.",
                files.len()
            )
        }));
        let record = Installed::read().map_err(|why| {
            self.unseen.push(format!(
                "A lost sidecar may have been missed: {}.",
                text::sanitize(&why.to_string())
            ));
        });
        Ok(Inventory {
            running: census
                .programs
                .into_iter()
                .map(|it| Program::of_process(it, &expected))
                .collect(),
            sidecars: census.sidecars.into_iter().filter_map(guard::Candidate::of).collect(),
            record: record.ok(),
            expected,
            files,
        })
    }

    /// Of two files that define the same pod, kubelet runs the later one.
    fn static_pods(&mut self, folder: &Path) -> Vec<Arc<StaticPod>> {
        let mut missed = |path: &Path, why: &str| {
            self.unseen
                .push(format!("A static pod may have been missed: {}: {why}.", shown::path(path)));
        };
        let Listing { pods, skipped } = static_pods::list(folder).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                missed(folder, &file::cause(&error));
            }
            Listing::default()
        });
        // kubelet ignores a file that defines no pod, but it can read those that this user cannot.
        let denied = file::Unreadable::Denied.to_string();
        skipped.iter().filter(|(_, why)| *why == denied).for_each(|(path, why)| missed(path, why));
        let mut in_use: Vec<Arc<StaticPod>> = Vec::new();
        for pod in pods.into_iter().rev() {
            let Some(later) = in_use.iter().find(|it| it.is_same_pod(&pod)) else {
                in_use.push(pod.into());
                continue;
            };
            let [ignored, later] = [&pod.path, &later.path].map(|it| shown::path(it));
            self.problems.push(Problem {
                detail: format!("kubelet ignores {ignored}, as {later} defines the same pod."),
                cure: format!(
                    "Move either {ignored} or {later} out of the folder. The pod then stops for up to 20 seconds."
                ),
                is_about_credentials: false,
            });
        }
        in_use
    }

    async fn examine(&mut self, inventory: Inventory, timeout: Duration) {
        let Inventory { running, expected, sidecars, record, files } = inventory;
        let job = |program: &Arc<Program>| {
            let guard = guard::Found::of(program, &sidecars, record.as_ref());
            examine::program(program.clone(), guard, timeout)
        };
        let running: Vec<_> = running.into_iter().map(Arc::new).collect();
        let file_jobs = files.into_iter().map(|path| examine::file(path, timeout)).collect();
        let (examined, mut file_rows) = tokio::join!(
            side_by_side("processes", running.iter().map(job).collect()),
            side_by_side("files", file_jobs),
        );

        // A process that ended while it was examined has no row, so its static pod counts as absent.
        let runs = |expected: &Program| {
            running.iter().zip(&examined).any(|(it, row)| row.is_some() && it.may_be(expected))
        };
        let absent: Vec<_> = expected.into_iter().filter(|it| !runs(it)).map(Arc::new).collect();
        for name in absent.iter().map(|it| &*it.name).filter(|it| [ETCD, APISERVER].contains(it)) {
            self.problems.push(Problem {
                detail: format!("{name} has a static pod, and does not run."),
                cure: format!("If {name} does not start within 5 minutes, read its last log, under /var/log/pods."),
                is_about_credentials: false,
            });
        }
        let absent = side_by_side("static pods", absent.iter().map(job).collect()).await;

        for examined in examined.into_iter().chain(absent).flatten() {
            self.clients.extend(examined.client);
            self.certificates.extend(examined.certificates);
        }
        self.certificates = certificates::merge(std::mem::take(&mut self.certificates));
        self.clients.sort_by_key(|client| (client.name.clone(), client.pid()));
        // Any user's process can name a file, and see another in its place.
        let has_row = |file: &Client| {
            self.clients.iter().any(|it| {
                it.kubeconfig == file.kubeconfig
                    && it.renewer == file.renewer
                    && it.renewer != Renewer::Unknown
            })
        };
        file_rows.retain(|row| !row.as_ref().is_some_and(has_row));
        self.clients.extend(file_rows.into_iter().flatten());
    }

    /// The path of a CA's file that this program has read once, and that has been written since.
    pub(super) fn changed_ca_of(&self, program: &Restart) -> Option<&String> {
        let mut authorities = self.certificates.iter().filter(|it| it.role == Role::Authority);
        authorities.find(|it| it.stale_in.contains(program)).map(|it| &it.path)
    }

    pub(crate) fn health(&self) -> Health {
        let of_clients = self.clients.iter().map(|client| client.verdict().state);
        let worst = of_clients.chain(self.certificates.iter().map(|it| it.state(self.now))).min();
        let needs_care =
            |it: &Client| it.has_lost_its_guard() || it.expiring(self.horizon).is_some();
        if worst.is_some_and(|worst| worst < State::Unknown)
            || self.clients.iter().any(needs_care)
            || self.certificates.iter().any(|it| it.is_due(self.now, self.horizon))
            || !self.problems.is_empty()
        {
            Health::Unwell
        } else if worst == Some(State::Ok) && self.unseen.is_empty() && !self.clients.is_empty() {
            Health::Well
        } else {
            Health::Uncertain
        }
    }
}
