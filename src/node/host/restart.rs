//! Proves that a restart has worked: a new process is running, passes the caller's test, and stays
//! up.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    net::SocketAddr,
    path::Path,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep};

use super::{
    progress::{Failure, say},
    static_pods::{SIDECAR, StaticPod},
};
use crate::{
    base::text,
    net::{Reply, Url, get_unverified},
    process::{
        Process,
        container::{self, Member, POD_LOGS},
    },
};

/// A program that cannot start usually exits within a second or two. So a process counts as running
/// only after it has stayed up for this long.
pub(crate) const SETTLE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

/// The conditions that a static pod's component must meet after we have replaced its manifest or
/// sent it a signal.
pub(crate) struct RestartProof<'a> {
    pod: &'a StaticPod,
    /// The process that must have exited. If this is `None`, any process of the component counts.
    old: Option<Process>,
    /// The container to watch, in a pod whose manifest does not show the program.
    container: Option<&'a str>,
    limit: Duration,
    settle: Duration,
    began: SystemTime,
}

impl<'a> RestartProof<'a> {
    pub(crate) fn new(pod: &'a StaticPod, old: Option<Process>, limit: Duration) -> Self {
        Self { pod, old, container: None, limit, settle: SETTLE, began: SystemTime::now() }
    }

    pub(crate) fn lasting(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    pub(crate) fn of_container(self, container: Option<&'a str>) -> Self {
        Self { container, ..self }
    }

    /// Waits until a new process of the component has passed `test` for the whole settling time.
    /// That time starts again whenever `test` returns a different value. On failure, prints the
    /// last log line of each of the pod's containers.
    pub(crate) async fn prove<T: PartialEq>(
        &self,
        test: impl AsyncFn(&Member) -> Result<T, Pending>,
    ) -> Result<(), Failure> {
        let Self { pod, old, container, limit, settle, began } = *self;
        let poll = async || {
            let target = match container {
                Some(name) => pod.process_of(name, &container::all_members().collect::<Vec<_>>()),
                None => pod.target(),
            };
            let target = target.ok_or("it does not run")?;
            if Some(target.process) == old {
                return Err("kubelet has not stopped the old pod".into());
            }
            Ok((target.process, test(&target).await?))
        };
        let Err(why) = wait_for(&pod.name, limit, settle, poll).await else { return Ok(()) };
        let names = pod.containers().map(|(name, _)| name);
        for name in names.filter(|name| *name != SIDECAR).chain([SIDECAR]) {
            if let Some(line) = last_log_line(pod, name, began) {
                say(format_args!("{}: {name} last logged: {line}", pod.name));
            }
        }
        Err(Failure(why))
    }
}

/// The reason why the awaited condition does not hold.
pub(crate) enum Pending {
    /// The condition may still come true.
    Yet(String),
    /// Waiting longer will not help.
    Never(String),
}

impl From<&str> for Pending {
    fn from(why: &str) -> Self {
        Self::Yet(why.into())
    }
}

/// Waits until `poll` has returned the same value for the duration `steady`, and prints each new
/// reason for waiting. After `limit`, fails with the last reason.
pub(crate) async fn wait_for<T: PartialEq>(
    name: &str,
    limit: Duration,
    steady: Duration,
    poll: impl AsyncFn() -> Result<T, Pending>,
) -> Result<T, String> {
    let start = Instant::now();
    let mut seen: Option<(T, Instant)> = None;
    let mut last_reason = String::new();
    loop {
        let reason = match poll().await {
            Ok(found) => {
                let same = seen.take().filter(|(earlier, _)| *earlier == found);
                let since = same.map_or_else(Instant::now, |(_, since)| since);
                if since.elapsed() >= steady {
                    return Ok(found);
                }
                seen = Some((found, since));
                "it runs, and must keep running".into()
            }
            Err(Pending::Never(why)) => return Err(why),
            Err(Pending::Yet(why)) => {
                seen = None;
                why
            }
        };
        // A success that was first seen before the deadline still gets all of `steady`.
        if seen.as_ref().map_or_else(Instant::now, |(_, since)| *since) > start + limit {
            return Err(format!("after {}, {reason}", humantime::format_duration(limit)));
        }
        if reason != last_reason {
            say(format_args!("{name}: waiting ({}s): {reason}", start.elapsed().as_secs()));
            last_reason = reason;
        }
        sleep(POLL).await;
    }
}

/// Sends a GET request to a sidecar's port.
pub(crate) async fn ask_sidecar(address: SocketAddr, path: &str) -> Result<Reply, Pending> {
    let ask = async {
        let server = Url::parse(&format!("http://{address}")).ok()?;
        get_unverified(&server, path, 1 << 20, Duration::from_secs(3)).await.reply?.ok()
    };
    ask.await.ok_or_else(|| Pending::Yet(format!("the sidecar does not answer at {address}")))
}

/// Returns the last line that a container of this pod has logged after `since`. kubelet deletes the
/// log along with the pod, so call this before undoing a change.
fn last_log_line(pod: &StaticPod, container: &str, since: SystemTime) -> Option<String> {
    let folders = container::log_folders().filter(|folder| pod.logs_in(folder));
    let files =
        folders.flat_map(|folder| fs::read_dir(Path::new(POD_LOGS).join(folder).join(container)));
    let dated = files
        .flatten()
        .flatten()
        .filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path())));
    let (_, newest) = dated.filter(|(written, _)| *written > since).max()?;
    last_lines(&newest).pop()
}

/// Returns the last lines of a container's log, leaving out empty ones.
pub(crate) fn last_lines(log: &Path) -> Vec<String> {
    const TAIL: u64 = 4096;
    let mut tail = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
        file.take(TAIL).read_to_end(&mut tail)
    });
    let tail = String::from_utf8_lossy(&tail);
    // The runtime puts a time, a stream and a flag before each line.
    let lines = tail.lines().map(|line| line.splitn(4, ' ').nth(3).unwrap_or(line));
    lines.filter(|line| !line.is_empty()).map(text::sanitize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waits for up to 10 s, and returns the outcome and the seconds taken. `pid` says which
    /// process is running at each second.
    async fn wait(pid: fn(u64) -> Result<u64, Pending>) -> (Result<u64, String>, u64) {
        let start = Instant::now();
        let poll = async || pid(start.elapsed().as_secs());
        (wait_for("pod", Duration::from_secs(10), SETTLE, poll).await, start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_process_that_lasts_is_proof() {
        assert_eq!(wait(|_| Ok(7)).await, (Ok(7), 5));
        let late = |second| if second < 9 { Err("down".into()) } else { Ok(7) };
        assert_eq!(wait(late).await, (Ok(7), 14));
        let crashes_every_four_seconds = |second| Ok(second / 4);
        assert!(wait(crashes_every_four_seconds).await.0.is_err());
        assert_eq!(wait(|_| Err("down".into())).await, (Err("after 10s, down".into()), 10));
        assert_eq!(wait(|_| Err(Pending::Never("no".into()))).await, (Err("no".into()), 0));
    }
}
