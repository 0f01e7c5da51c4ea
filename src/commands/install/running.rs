//! What runs of a static pod on this node, and the wait for it to change.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::Path,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep};

use super::{binary, report::say};
use crate::{
    base::text,
    node::static_pods::StaticPod,
    process::{
        command_line::CommandLine,
        container::{self, Member, POD_LOGS},
    },
};

/// A program that cannot start usually exits within a second or two, so one counts as running only
/// once it has lasted this long.
pub(super) const SETTLE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

/// The oldest, as `kubectl exec` may have started the same program beside it.
pub(super) fn target(pod: &StaticPod) -> Option<Member> {
    members(pod, client_of(pod)?.program()).min_by_key(|member| member.process)
}

pub(super) fn sidecar(pod: &StaticPod) -> Option<Member> {
    let client = client_of(pod)?;
    // If kubelet keeps its logs elsewhere, only this flag tells the static pods' sidecars apart.
    let is_its = |member: &Member| {
        member.container.log_folder().is_some()
            || member.command_line.flag("target-process") == Some(client.program())
    };
    members(pod, binary::NAME).filter(is_its).min_by_key(|member| member.process)
}

fn client_of(pod: &StaticPod) -> Option<CommandLine> {
    pod.manifest.pods().first()?.command_line()
}

fn members(pod: &StaticPod, program: &str) -> impl Iterator<Item = Member> {
    container::members(program).filter(|member| pod.runs(&member.container))
}

/// Why a wait is not over.
pub(super) enum Pending {
    /// Time may change this.
    Yet(String),
    /// Time will not change this.
    Never(String),
}

impl From<&str> for Pending {
    fn from(why: &str) -> Self {
        Self::Yet(why.into())
    }
}

/// Waits until `look` has given the same thing for `steady`, and prints each new reason why it has
/// not. When `limit` has passed, the last reason is the error.
pub(super) async fn wait_for<T: PartialEq>(
    pod: &StaticPod,
    limit: Duration,
    steady: Duration,
    look: impl AsyncFn() -> Result<T, Pending>,
) -> Result<T, String> {
    let start = Instant::now();
    let mut seen: Option<(T, Instant)> = None;
    let mut last_reason = String::new();
    loop {
        let reason = match look().await {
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
            say(format_args!("{}: waiting ({}s): {reason}", pod.name, start.elapsed().as_secs()));
            last_reason = reason;
        }
        sleep(POLL).await;
    }
}

/// The last line that a container of this pod has logged since that time. kubelet deletes the log
/// along with the pod, so it must be read before a change is undone.
pub(super) fn last_log_line(pod: &StaticPod, container: &str, since: SystemTime) -> Option<String> {
    let folders = container::log_folders().filter(|folder| pod.logs_in(folder));
    let files = folders.flat_map(|it| fs::read_dir(Path::new(POD_LOGS).join(it).join(container)));
    let dated = files
        .flatten()
        .flatten()
        .filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path())));
    let (_, newest) = dated.filter(|(written, _)| *written > since).max()?;

    let mut file = File::open(newest).ok()?;
    let length = file.metadata().ok()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(4096))).ok()?;
    let mut tail = Vec::new();
    file.take(4096).read_to_end(&mut tail).ok()?;
    // The runtime puts a time, a stream and a flag before each line.
    let tail = String::from_utf8_lossy(&tail);
    let mut lines = tail.lines().rev().filter_map(|line| line.splitn(4, ' ').nth(3));
    lines.find(|line| !line.is_empty()).map(text::sanitize)
}
