//! Stands in for the systemd timer that `install --timer` has written on a host.

use std::{fs, time::Instant};

use super::{host::Host, note};
use crate::support::process::finish;

/// The timer's commands, in the order in which it runs them.
const COMMANDS: [&str; 3] = [" renew", " install", " scan"];

/// Runs each command, whatever became of the one before. It gives their exit codes, or `None` if the
/// host has no timer yet.
pub(super) fn fire(host: &Host) -> Option<[Option<i32>; 3]> {
    let units = fs::read_dir(host.dir.join("etc/systemd/system")).ok()?.flatten();
    let text: String = units.flat_map(|unit| fs::read_to_string(unit.path())).collect();
    let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("ExecStart=")).collect();
    let found = COMMANDS.map(|command| lines.iter().find(|line| line.contains(command)));
    let [Some(renew), Some(install), Some(scan)] = found else { return None };
    Some([renew, install, scan].map(|line| {
        let start = Instant::now();
        let ended = finish(host.command("bash -c").arg(line.trim_start_matches('-')));
        if ended.code != Some(0) || ended.stdout.contains("Renewed") {
            let said = ended.stderr.lines().rfind(|line| line.to_lowercase().contains("error"));
            let said = said.or(ended.stdout.lines().next()).unwrap_or_default();
            let command = line.split(' ').nth(1).unwrap();
            let (name, time, code) = (&host.name, start.elapsed(), ended.code);
            note(format!("{name}'s timer: {command} exits {code:?} after {time:.1?}: {said}"));
        }
        ended.code
    }))
}
