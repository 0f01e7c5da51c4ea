//! The progress and error messages that a command prints on stderr while it changes the node.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
};

use crate::base::text;

/// Why the command cannot go on, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Failure(pub(crate) String);

impl Failure {
    /// For `map_err`: "cannot VERB PATH: ERROR".
    pub(crate) fn to<E: Display>(verb: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("cannot {verb} {}: {error}", path.display()))
    }

    /// For `map_err`: "PATH: ERROR".
    pub(crate) fn in_file<E: Display>(path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("{}: {error}", path.display()))
    }
}

pub(crate) fn say(line: impl Display) {
    // The terminal may be gone, and an undo must go on all the same.
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// Quotes a word if necessary, so that the operator can paste it into a shell.
pub(crate) fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_=,:./+".contains(c);
    match shlex::try_quote(word) {
        Ok(quoted) if !word.chars().all(plain) => quoted.into(),
        _ => word.into(),
    }
}

/// Returns the text as a single line, with the user name and password of any address hidden.
pub(crate) fn printable(line: &str) -> String {
    text::one_line(&line.split(' ').map(without_login).collect::<Vec<_>>().join(" "))
}

/// Hides the user name and password in an address. Go also accepts `user:password@host` as an
/// address, so no scheme is required.
pub(crate) fn without_login(value: &str) -> String {
    match value.rsplit_once('@') {
        Some((before, host)) if !host.starts_with("sha256:") => {
            let flag = before.split_inclusive('=').next().filter(|prefix| prefix.ends_with('='));
            let flag = flag.filter(|prefix| prefix.starts_with("--")).unwrap_or_default();
            format!("{flag}(login)@{host}")
        }
        _ => value.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_no_login_and_no_control_character() {
        let line = "http://me:p@ss@a:1 me:p=ss@b --server=me:pass@c image@sha256:1\x1b[0m";
        let expected = r"(login)@a:1 (login)@b --server=(login)@c image@sha256:1\u{1b}[0m";
        assert_eq!(printable(line), expected);
    }
}
