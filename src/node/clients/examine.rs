//! Gathers the facts about one client: its files, the probes of them, and its own answer.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::{
    expected::Expected,
    holdings::{Held, Holdings},
    judge::{Client, Facts, Probed, Restart},
};
use crate::{
    apiserver::{Expiry, Prober, Settings, renewal::Renewal},
    base::{
        blocking::Blocking,
        finding::{Finding, ProbeResult, Step},
    },
    kubeconfig::Credentials,
    manifest::Mode,
    node::processes::Running,
};

/// For reading one client's files, which may be on a mount that hangs.
const PATIENCE: Duration = Duration::from_secs(10);

/// `None` if the process names no kubeconfig, or has ended.
pub(super) async fn running(
    running: Arc<Running>,
    pod: Option<Expected>,
    guarded: Option<Mode>,
    timeout: Duration,
) -> Option<Client> {
    let (subject, in_static_pod) = (running.clone(), pod.is_some());
    let holdings = read(move || Holdings::of_process(&subject, pod.as_ref())).await?;
    // Only these can be the node's own programs. Any user can give a process their names and flags.
    let is_node_program = in_static_pod || running.runs_as_root();

    let usable = usable(&holdings.disk);
    let port = holdings.port.as_ref().filter(|_| is_node_program || usable.is_ok());
    let (disk, older, reply) = tokio::join!(
        probe(&holdings.disk, timeout),
        async {
            let Held::Older(old) = &holdings.held else { return None };
            Some(probe(&Ok(old.clone()), timeout).await)
        },
        async { Some(port?.ask(timeout).await) },
    );
    let answer =
        reply.and_then(|reply| reply.answer(usable.ok().map(|it| (it, &disk.outcome.evidence))));
    let renewal = renewal(&holdings, &disk).filter(|_| is_node_program);
    let pid = running.process.pid;
    let disk = Arc::new(disk);
    let client = Client {
        pid: Some(pid),
        name: running.name(),
        kubeconfig: holdings.kubeconfig,
        guarded,
        restart: match renewal {
            _ if in_static_pod => Restart::Container(pid),
            Some(Renewal::Kubelet(_)) if running.name() == "kubelet" => Restart::Kubelet,
            _ => Restart::Unknown,
        },
        renewal,
        facts: Facts {
            runs: true,
            answer,
            held: match holdings.held {
                Held::SameAsDisk => Some(disk.clone()),
                Held::Older(_) | Held::Unknown => older.map(Arc::new),
            },
            disk,
            change: holdings.change,
        },
    };
    // The files of a process that has ended look missing, and its port looks dead.
    let still_runs = Blocking::default().run(PATIENCE, move || running.is_unchanged()).await;
    still_runs.unwrap_or(true).then_some(client)
}

/// A client that should run and does not. `None` if it names no kubeconfig, or if it is a kubelet
/// that is down for some other reason than its file.
pub(super) async fn absent(expected: Expected, timeout: Duration) -> Option<Client> {
    let (name, is_kubelet) = (expected.name(), matches!(expected, Expected::Kubelet));
    let holdings = read(move || Holdings::of_absent(&expected)).await?;
    let disk = probe(&holdings.disk, timeout).await;
    let client = Client {
        pid: None,
        restart: if is_kubelet { Restart::Kubelet } else { Restart::ByKubelet },
        name,
        guarded: None,
        renewal: renewal(&holdings, &disk),
        kubeconfig: holdings.kubeconfig,
        facts: Facts { runs: false, answer: None, held: None, disk: disk.into(), change: None },
    };
    let has_expired = !client.facts.disk.outcome.evidence.file_faults.is_empty();
    (has_expired || !is_kubelet).then_some(client)
}

async fn read(holdings: impl FnOnce() -> Option<Holdings> + Send + 'static) -> Option<Holdings> {
    // Parsing a kubeconfig at the size limit can take much memory, and any user can offer many.
    static READERS: Semaphore = Semaphore::const_new(4);
    let _turn = READERS.acquire().await;
    Blocking::default().run(PATIENCE, holdings).await.unwrap_or_else(|why| {
        let why = format!("reading its files failed: {why}");
        Some(Holdings::unseen(None, &why, "look for a mount that no longer answers"))
    })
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

async fn probe(loaded: &Result<Credentials, Finding>, timeout: Duration) -> Probed {
    match usable(loaded) {
        Ok(credentials) => {
            let settings = Settings { rights: Vec::new(), timeout };
            let outcome = Prober::new(settings, false).probe(credentials).await;
            Probed { expiry: Expiry::of_client(credentials, &outcome.evidence), outcome }
        }
        Err(problem) => Probed { outcome: problem.into(), expiry: None },
    }
}

fn renewal(holdings: &Holdings, disk: &Probed) -> Option<Renewal> {
    let client = disk.outcome.evidence.client.as_ref()?;
    Renewal::of_file(holdings.on_host.as_ref()?, client.common_name.as_ref()?)
}
