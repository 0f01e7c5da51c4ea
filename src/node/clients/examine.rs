//! Gathers the facts about one program: first from its files, and then, as its user, from the
//! apiserver, from its own ports and from its sidecar.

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
    holdings::{Held, Holdings},
};
use crate::{
    apiserver::{
        self, Expiry, Prober, Right,
        renewal::{KUBELET_PKI, Renewal},
    },
    base::{
        blocking::{Blocking, CallError},
        finding::{Class, Finding, ProbeResult, Step},
        text,
    },
    kubeconfig::{Credentials, shown},
    manifest::required_right,
    node::{
        certificates::{NodeCertificate, gather::Named},
        programs::{Program, Restart, Supervisor, renewing_service},
        settings::Settings,
        startable::{Obstacle, file_obstacles, pod_obstacles},
        view::View,
    },
    process::command_line::Component,
};

/// For reading one client's files, which may be on a mount that hangs.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Examined {
    /// `None` if it names no kubeconfig.
    pub(crate) client: Option<Client>,
    pub(crate) certificates: Vec<NodeCertificate>,
}

/// What a program's files show.
struct Files {
    view: View,
    settings: Settings,
    holdings: Option<Holdings>,
    named: Named,
    restart: Restart,
}

/// `None` if its process has ended meanwhile.
pub(crate) async fn program(
    program: Arc<Program>,
    guard: guard::Found,
    timeout: Duration,
) -> Option<Examined> {
    let subject = program.clone();
    let examined = match read(move || Files::read(&subject)).await {
        Ok(Some(files)) => {
            let (subject, view) = (program.clone(), files.view.clone());
            let asked = view.connect(async move || ask(&subject, files, guard, timeout).await);
            asked.await.map_err(|why| Some(unasked(&why)))
        }
        Ok(None) => Err(Holdings::hidden(&program)),
        Err(why) => Err(Some(unread(None, &why))),
    };
    let examined = match examined {
        Ok(examined) => examined,
        Err(None) => Examined::default(),
        Err(Some(holdings)) => {
            let client =
                row(program.name.clone(), presence(&program), &holdings, &[], timeout).await;
            Examined { client: Some(client), certificates: Vec::new() }
        }
    };
    // The files of a process that has ended look missing, and its port looks dead.
    let still_runs = move || program.running.as_ref().is_none_or(|it| it.is_unchanged());
    Blocking::default().run(PATIENCE, still_runs).await.unwrap_or(true).then_some(examined)
}

/// A kubeconfig that no command line names. `None` if it is gone, or is not for this user.
pub(crate) async fn file(path: PathBuf, timeout: Duration) -> Option<Client> {
    let name = text::sanitize(&path.file_name()?.to_string_lossy());
    let (subject, shown) = (path.clone(), shown::path(&path));
    let lost = |why| Some((unread(Some(shown), &why), View::host()));
    let (holdings, view) = read(move || files::load(&subject)).await.unwrap_or_else(lost)?;
    let subject = name.clone();
    let probed = view
        .connect(async move || row(subject, Presence::OnlyAFile, &holdings, &[], timeout).await);
    let mut client = match probed.await {
        Ok(client) => client,
        Err(why) => row(name, Presence::OnlyAFile, &unasked(&why), &[], timeout).await,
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
    Blocking::default().run(PATIENCE, read).await
}

fn unread(kubeconfig: Option<String>, why: &CallError) -> Holdings {
    let why = format!("reading its files failed: {why}");
    Holdings::unseen(kubeconfig, &why, "look for a mount that no longer answers")
}

fn unasked(why: &std::io::Error) -> Holdings {
    let why = format!("scan could not connect as its user: {why}");
    Holdings::unseen(None, &why, "run scan as root, on the host")
}

fn presence(program: &Program) -> Presence {
    program.process().map_or(Presence::Absent, Presence::Running)
}

impl Files {
    /// `None` if this user may not look at them. This call blocks.
    fn read(program: &Program) -> Option<Self> {
        let (view, line) = (program.view().ok()?, &program.command_line);
        let (settings, named) = match program.is_control_plane() {
            true => {
                let settings = Settings::read(line, &view);
                let named = Named::read(program, &view, &settings);
                (settings, named)
            }
            false => Default::default(),
        };
        let holdings = Holdings::of(program, &view, &settings);
        let mut restart = Restart { obstacle: named.obstacle(), ..program.restart() };
        // The flags of any other program may name files that need not be there.
        if program.is_control_plane() && program.running.is_some() {
            let on_host = |path: &Path| program.on_host(&view, path);
            let loaded = holdings.iter().flat_map(|it| &it.files).map(PathBuf::as_path);
            let tested: Vec<_> = named.tested().chain(loaded).filter_map(on_host).collect();
            let of_pod = program.pod.iter().zip(program.process());
            let of_pod = of_pod.flat_map(|(pod, process)| pod_obstacles(pod, process));
            for obstacle in of_pod.chain(file_obstacles(line, program.process(), on_host, &tested))
            {
                match obstacle {
                    Obstacle::ChangedFile { path, .. } => {
                        restart.changed_files.push(shown::path(&path))
                    }
                    obstacle => restart.obstacle = Some(obstacle.to_string()),
                }
            }
        }
        Some(Self { view, settings, holdings, named, restart })
    }
}

async fn ask(program: &Program, files: Files, guard: guard::Found, timeout: Duration) -> Examined {
    let client = async {
        Some(ask_client(program, &files, files.holdings.as_ref()?, &guard, timeout).await)
    };
    let (client, certificates) = tokio::join!(client, files.named.list(&files.restart, timeout));
    Examined { client, certificates }
}

async fn ask_client(
    program: &Program,
    files: &Files,
    holdings: &Holdings,
    guard: &guard::Found,
    timeout: Duration,
) -> Client {
    let (line, credentials) = (&program.command_line, usable(&holdings.disk).ok());
    let rights: Vec<_> = required_right(line).and_then(|it| it.parse().ok()).into_iter().collect();
    // Any user can name any address. It is dialled only for a program that shows credentials.
    let may_ask = program.running.is_some() && (program.is_trusted() || credentials.is_some());
    let component = line.component().filter(|_| may_ask);
    let (mut client, reply, status, failed_checks) = tokio::join!(
        row(program.name.clone(), presence(program), holdings, &rights, timeout),
        async { Some(holdings.port.as_ref().filter(|_| may_ask)?.ask(timeout).await) },
        guard.ask(),
        async {
            component?;
            health::failed_checks(line, timeout).await
        },
    );
    let disk = client.disk.clone();
    let evidence = &disk.outcome.evidence;
    client.answer = reply.and_then(|reply| reply.answer(credentials.map(|it| (it, evidence))));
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
        let is_same = !(status.disk.differs || status.disk.detached || holdings.config_has_changed)
            && disk.outcome.finding.result.class() != Class::Unknown
            && held.outcome.evidence.server == evidence.server
            && held.expiry.map(|it| it.at) == disk.expiry.map(|it| it.at);
        client.change.take_if(|_| is_same);
        client.held = Some(if is_same { disk.clone() } else { held.into() });
    }

    if let (Supervisor::Service(service), Some(path)) = (files.restart.by, &client.kubeconfig)
        && renewing_service(path).is_some()
    {
        client.renewer = Renewer::Service(service);
    }
    client.restart = Some(files.restart.clone());
    client
}

/// What the probes of held and disk show.
async fn row(
    name: String,
    presence: Presence,
    holdings: &Holdings,
    rights: &[Right],
    timeout: Duration,
) -> Client {
    let (disk, other) = tokio::join!(probe(&holdings.disk, rights, timeout), async {
        let Held::Other(held) = &holdings.held else { return None };
        Some(Arc::new(probe(&Ok(held.clone()), rights, timeout).await))
    });
    // kubelet's step writes to the usual folder.
    let rotates_elsewhere =
        holdings.rotated.as_ref().is_some_and(|it| !it.starts_with(KUBELET_PKI));
    let user = disk.outcome.evidence.client.as_ref().and_then(|it| it.common_name.as_ref());
    let renewal =
        holdings.on_host.as_ref().zip(user).and_then(|(path, user)| Renewal::of_file(path, user));
    let disk = Arc::new(disk);
    Client {
        name,
        kubeconfig: holdings.kubeconfig.clone(),
        presence,
        answer: None,
        held: if matches!(holdings.held, Held::SameAsDisk) { Some(disk.clone()) } else { other },
        disk,
        change: holdings.change.clone(),
        trouble: None,
        sidecar: Sidecar::default(),
        restart: None,
        renewer: renewal.filter(|_| !rotates_elsewhere).map_or(Renewer::Unknown, Renewer::Kubeadm),
        rotates: holdings.rotated.is_some(),
    }
}

/// Nothing is run or sent for credentials that need a plugin, or a file that could not be read.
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
