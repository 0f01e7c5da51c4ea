//! What `install` and `uninstall` tell the operator: progress on stdout, and a failure on stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
};

use crate::base::text;

/// Why the command cannot go on, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Failure(pub(super) String);

impl Failure {
    /// For `map_err`: "cannot VERB PATH: ERROR".
    pub(crate) fn to<E: Display>(verb: &str, path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("cannot {verb} {}: {error}", path.display()))
    }

    /// For `map_err`: "PATH: ERROR".
    pub(crate) fn in_file<E: Display>(path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self(format!("{}: {error}", path.display()))
    }

    pub(crate) fn print(&self) {
        // The terminal may be gone, and the undoing must go on all the same.
        let _ = writeln!(io::stderr(), "error: {}", printable(&self.0));
    }
}

pub(crate) fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", printable(&line.to_string()));
}

/// A word for a command that the operator may paste into a shell.
pub(crate) fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_=,:./+".contains(c);
    match shlex::try_quote(word) {
        Ok(quoted) if !word.chars().all(plain) => quoted.into(),
        _ => word.into(),
    }
}

/// One line, without the logins of URLs: a manifest's proxy variables may hold passwords.
fn printable(line: &str) -> String {
    let without_login = |word: &str| match (word.split_once("://"), word.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) if !scheme.contains('@') => {
            format!("{scheme}://(login)@{host}")
        }
        _ => word.into(),
    };
    text::one_line(&line.split(' ').map(without_login).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_no_login_and_no_control_character() {
        let line = "+ value: http://me:p@ss@proxy:3128 image@sha256:1\x1b[0m";
        assert_eq!(printable(line), r"+ value: http://(login)@proxy:3128 image@sha256:1\u{1b}[0m");
    }
}
