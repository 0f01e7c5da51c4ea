//! Gathers the facts about one program. We first read its files. Then, as the program's user, we
//! ask the apiserver, the program's own ports and its sidecar.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::sync::Semaphore;

use super::{
    client::{Client, Presence, Probed, Renewer, Sidecar},
    files::{self, NETWORK_PLUGINS},
    guard, health,
    loaded::{Held, Loaded},
};
use crate::{
    apiserver::{self, Expiry, Prober, Right},
    base::{
        blocking::{Blocking, CallError},
        finding::{Class, Finding, ProbeResult, Step},
        text,
    },
    kubeconfig::{Credentials, shown},
    manifest::required_right,
    net::Url,
    node::{
        host::{
            programs::{APISERVER, Program, Restart, Supervisor, renewing_service},
            settings::Settings,
            startable::{Obstacle, file_obstacles, pod_obstacles},
            view::View,
        },
        inventory::{
            certificate_row::CertificateRow,
            named_certificates::{NamedCertificates, health_url},
            problem::{Problem, ProblemKind},
        },
    },
    process::command_line::Component,
};

/// The time limit for reading one client's files, which may be on a mount that hangs.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Probing {
    /// The time limit for one probe.
    pub(crate) timeout: Duration,
    /// This node's own apiserver, which is asked if a kubeconfig's server is unreachable.
    pub(crate) local: Option<Url>,
}

#[derive(Default)]
pub(crate) struct Examined {
    /// `None` if the program names no kubeconfig.
    pub(crate) client: Option<Client>,
    pub(crate) certificates: Vec<CertificateRow>,
    /// `None` unless the program is part of the control plane.
    pub(crate) program: Option<Restart>,
    pub(crate) problems: Vec<Problem>,
    /// If the program is the node's kubelet, the credentials that it would load now.
    pub(crate) node_credentials: Option<Credentials>,
}

/// What a program's files show.
struct Files {
    view: View,
    settings: Settings,
    loaded: Option<Loaded>,
    named: NamedCertificates,
    restart: Restart,
    problems: Vec<Problem>,
}

/// Examines a program. Returns `None` if its process has exited meanwhile.
pub(crate) async fn program(
    program: Arc<Program>,
    guard: guard::Found,
    probing: Probing,
) -> Option<Examined> {
    let subject = program.clone();
    let examined = match read(move || Files::read(&subject)).await {
        Ok(Some(files)) => {
            let subject = program.clone();
            let view = files.view.clone();
            let probing = probing.clone();
            let asked = view.connect(async move || ask(&subject, files, guard, &probing).await);
            asked.await.map_err(|why| Some(connect_failure(&why)))
        }
        Ok(None) => Err(Loaded::hidden(&program)),
        Err(why) => Err(Some(read_failure(None, &why))),
    };
    let examined = match examined {
        Ok(examined) => examined,
        Err(None) => Examined::default(),
        Err(Some(loaded)) => {
            let client =
                probe_client(program.name.clone(), presence(&program), &loaded, &[], &probing)
                    .await;
            Examined { client: Some(client), ..Examined::default() }
        }
    };
    // If the process has exited, its files look missing and its port looks dead, so discard the
    // result.
    let still_runs = move || program.running.as_ref().is_none_or(|running| running.is_unchanged());
    Blocking::default().run(READ_TIMEOUT, still_runs).await.unwrap_or(true).then_some(examined)
}

/// Examines a kubeconfig that no command line names. Returns `None` if the file is gone, or our
/// user may not read it.
pub(crate) async fn file(path: PathBuf, probing: Probing) -> Option<Client> {
    let name = text::sanitize(&path.file_name()?.to_string_lossy());
    let subject = path.clone();
    let shown = shown::path(&path);
    let lost = |why| Some((read_failure(Some(shown), &why), View::host()));
    let (loaded, view) = read(move || files::load(&subject)).await.unwrap_or_else(lost)?;
    let subject = name.clone();
    let own = probing.clone();
    let probed = view.connect(async move || {
        probe_client(subject, Presence::OnlyAFile, &loaded, &[], &own).await
    });
    let mut client = match probed.await {
        Ok(client) => client,
        Err(why) => {
            probe_client(name, Presence::OnlyAFile, &connect_failure(&why), &[], &probing).await
        }
    };
    if let Some(service) = renewing_service(&path.to_string_lossy()) {
        client.renewer = Renewer::Service(service);
    } else if path.starts_with(NETWORK_PLUGINS) {
        client.renewer = Renewer::NetworkPlugin;
    }
    Some(client)
}

async fn read<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Result<T, CallError> {
    // Parsing a kubeconfig at the size limit can take much memory, and any user can offer many.
    static READERS: Semaphore = Semaphore::const_new(4);
    let _turn = READERS.acquire().await;
    Blocking::default().run(READ_TIMEOUT, read).await
}

fn read_failure(kubeconfig: Option<String>, why: &CallError) -> Loaded {
    let why = format!("reading its files failed: {why}");
    Loaded::unseen(kubeconfig, &why, "look for a mount that no longer answers")
}

fn connect_failure(why: &std::io::Error) -> Loaded {
    let why = format!("scan could not connect as its user: {why}");
    Loaded::unseen(None, &why, "run scan as root, on the host")
}

fn presence(program: &Program) -> Presence {
    program.process().map_or(Presence::Absent, Presence::Running)
}

impl Files {
    /// Returns `None` if our user may not look at the program's files. This call blocks.
    fn read(program: &Program) -> Option<Self> {
        let view = program.view().ok()?;
        let line = &program.command_line;
        let (settings, named) = match program.is_control_plane() {
            true => {
                let settings = Settings::read(line, &view);
                let named = NamedCertificates::read(program, &view, &settings);
                (settings, named)
            }
            false => Default::default(),
        };
        let loaded = Loaded::of(program, &view, &settings);
        let restart = Restart {
            obstacle: named.obstacle(),
            expired_files: if program.name == APISERVER {
                named.expired_files()
            } else {
                Vec::new()
            },
            health_url: health_url(program, &settings).filter(|_| program.is_trusted()),
            ..program.restart()
        };
        let problems = named.problems().collect();
        let mut files = Self { view, settings, loaded, named, restart, problems };
        // The flags of any other program may name files that need not be there.
        if program.is_control_plane() && (program.running.is_some() || program.pod.is_some()) {
            files.look_for_obstacles(program);
        }
        Some(files)
    }

    /// Notes what would keep the program from starting again.
    fn look_for_obstacles(&mut self, program: &Program) {
        let on_host = |path: &Path| program.on_host(&self.view, path);
        let loaded = self.loaded.iter().flat_map(|loaded| &loaded.files).map(|(file, _)| &**file);
        let tested: Vec<_> = self.named.tested().chain(loaded).filter_map(on_host).collect();
        let of_pod = program.pod.iter().zip(program.process());
        let of_pod = of_pod.flat_map(|(pod, process)| pod_obstacles(pod, process));
        let of_files = file_obstacles(&program.command_line, program.process(), on_host, &tested);
        let kubeconfig = self.loaded.as_ref().and_then(|loaded| loaded.on_host.as_ref());
        for obstacle in of_pod.chain(of_files) {
            match &obstacle {
                Obstacle::ChangedFile { path, .. } => {
                    self.restart.changed_files.push(shown::path(path));
                    continue;
                }
                // A certificate or a kubeconfig that is missing already shows in its own row.
                Obstacle::MissingFile { path, .. } | Obstacle::EmptyFile { path, .. }
                    if program.pod.is_some()
                        && !tested.contains(path)
                        && kubeconfig != Some(path) =>
                {
                    let detail = format!("{} cannot start, because {obstacle}.", program.name);
                    self.problems
                        .push(Problem { detail, kind: ProblemKind::BadFile(path.clone()) });
                }
                _ => {}
            }
            self.restart.obstacle = Some(obstacle.to_string());
        }
    }
}

async fn ask(program: &Program, files: Files, guard: guard::Found, probing: &Probing) -> Examined {
    let client =
        async { Some(ask_client(program, &files, files.loaded.as_ref()?, &guard, probing).await) };
    let (client, certificates) =
        tokio::join!(client, files.named.rows(&files.restart, probing.timeout));
    let loaded_by_kubelet = files.loaded.filter(|_| program.is_kubelet());
    Examined {
        client,
        certificates,
        program: (program.is_control_plane() && program.is_trusted()).then_some(files.restart),
        problems: files.problems,
        node_credentials: loaded_by_kubelet.and_then(|loaded| usable(&loaded.disk).ok().cloned()),
    }
}

async fn ask_client(
    program: &Program,
    files: &Files,
    loaded: &Loaded,
    guard: &guard::Found,
    probing: &Probing,
) -> Client {
    let timeout = probing.timeout;
    let line = &program.command_line;
    let credentials = usable(&loaded.disk).ok();
    let rights: Vec<_> =
        required_right(line).and_then(|right| right.parse().ok()).into_iter().collect();
    // Any user can put any address on a command line. So we connect to it only if the program is
    // trusted or has usable credentials.
    let may_ask = program.running.is_some() && (program.is_trusted() || credentials.is_some());
    let component = line.component().filter(|_| may_ask);
    let (mut client, reply, status, failed_checks) = tokio::join!(
        probe_client(program.name.clone(), presence(program), loaded, &rights, probing),
        async { Some(loaded.port.as_ref().filter(|_| may_ask)?.ask(timeout).await) },
        guard.ask(),
        async {
            component?;
            health::failed_checks(line, timeout).await
        },
    );
    let disk = client.disk.clone();
    let evidence = &disk.outcome.evidence;
    client.answer = reply
        .and_then(|reply| reply.answer(credentials.map(|credentials| (credentials, evidence))));
    client.trouble = failed_checks;
    if let (Some(Component::Scheduler), Some(credentials), None) =
        (component, credentials, &client.trouble)
        && client.disk().result == ProbeResult::Ok
    {
        client.trouble = health::forgotten_pod(&files.settings, credentials, timeout).await;
    }

    let observed = status.as_ref().filter(|status| {
        program.running.as_ref().is_some_and(|running| guard::has_observed(status, running))
    });
    client.sidecar = guard.sidecar(status.as_ref(), observed);
    if let (None, Some(status)) = (&client.held, observed)
        && let Some(held) = guard::held(status, evidence, text::unix(SystemTime::now()))
    {
        // The sidecar may not have seen the newest file yet, so its word alone is not enough.
        let is_same = !(status.disk.differs || status.disk.detached || loaded.config_has_changed)
            && disk.outcome.finding.result.class() != Class::Unknown
            && held.outcome.evidence.server == evidence.server
            && held.expiry.map(|expiry| expiry.at) == disk.expiry.map(|expiry| expiry.at);
        client.change.take_if(|_| is_same);
        client.held = Some(if is_same { disk.clone() } else { held.into() });
    }

    if let (Supervisor::Service(service), Some(path)) = (files.restart.by, &client.kubeconfig)
        && renewing_service(path).is_some()
    {
        client.renewer = Renewer::Service(service);
    }
    for (file, is_reread) in &loaded.files {
        let list = if *is_reread { &mut client.reread } else { &mut client.read_once };
        list.extend(program.on_host(&files.view, file));
    }
    client.restart = Some(files.restart.clone());
    client
}

/// Probes the loaded credentials and the kubeconfig on disk, and returns the client's row.
async fn probe_client(
    name: String,
    presence: Presence,
    loaded: &Loaded,
    rights: &[Right],
    Probing { timeout, local }: &Probing,
) -> Client {
    let timeout = *timeout;
    let (disk, other) = tokio::join!(probe(&loaded.disk, rights, timeout), async {
        let Held::Other(held) = &loaded.held else { return None };
        Some(Arc::new(probe(&Ok(held.clone()), rights, timeout).await))
    });
    // Credentials are sent to a server other than their own only if root chose the file.
    let is_unreachable =
        disk.outcome.finding.result == ProbeResult::Unreachable && loaded.on_host.is_some();
    let works_locally = match (&loaded.disk, local) {
        (Ok(credentials), Some(local))
            if is_unreachable && credentials.fixed.route.server != *local =>
        {
            let redirected = Ok(credentials.redirected_to(local.clone()));
            probe(&redirected, rights, timeout).await.outcome.finding.result == ProbeResult::Ok
        }
        _ => false,
    };
    let disk = Arc::new(disk);
    Client {
        name,
        kubeconfig: loaded.kubeconfig.clone(),
        file: loaded.on_host.clone(),
        read_once: Vec::new(),
        reread: Vec::new(),
        presence,
        answer: None,
        works_locally,
        held: if matches!(loaded.held, Held::SameAsDisk) { Some(disk.clone()) } else { other },
        disk,
        change: loaded.change.clone(),
        trouble: None,
        sidecar: Sidecar::default(),
        restart: None,
        renewer: Renewer::Unknown,
        rotates: loaded.rotated.is_some(),
    }
}

/// Returns the credentials if a scan may use them. It never uses credentials that need an exec
/// plugin, or that depend on an unreadable file.
fn usable(loaded: &Result<Credentials, Finding>) -> Result<&Credentials, Finding> {
    let credentials = loaded.as_ref().map_err(Finding::clone)?;
    if credentials.fixed.plugin.is_some() {
        let why = "its credentials come from an exec plugin, which scan never runs";
        let cure = "run kube-authprobe check on that file, as the client's user";
        return Err(ProbeResult::Unsupported.at(Step::Identity, why).with_cure(cure));
    }
    credentials.token_file_problem().map_or(Ok(credentials), |problem| Err(problem.clone()))
}

async fn probe(
    loaded: &Result<Credentials, Finding>,
    rights: &[Right],
    timeout: Duration,
) -> Probed {
    match usable(loaded) {
        Ok(credentials) => {
            let settings = apiserver::Settings { rights: rights.into(), timeout };
            let outcome = Prober::new(settings, false).probe(credentials).await;
            Probed { expiry: Expiry::of_client(credentials, &outcome.evidence), outcome }
        }
        Err(problem) => Probed { outcome: problem.into(), expiry: None },
    }
}
