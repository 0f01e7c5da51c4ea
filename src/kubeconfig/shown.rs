//! Formats paths for error messages. People sometimes paste a secret into a field that expects a
//! path, so a value that looks like a secret is never printed.

use std::path::Path;

use crate::base::text;

/// Printed in place of a value that looks like a file's content and not like its path.
pub(super) const NOT_A_PATH: &str = "(not shown: it looks like the content, not like a path)";

/// Formats a path, unless it looks like a whole kubeconfig in YAML, JSON or base64.
pub(crate) fn path(path: &Path) -> String {
    let name = path.to_string_lossy();
    let is_json = name.starts_with('{') || name.contains("{\"");
    if is_json || name.contains('\n') || name.split('/').any(|part| part.len() > 255) {
        return NOT_A_PATH.into();
    }
    text::sanitize(&name)
}

/// Whether the value of a field such as `client-key` or `tokenFile` may be the secret itself. The
/// heuristic is that paths consist of words, while secrets consist of random characters.
pub(super) fn may_be_secret(value: &str) -> bool {
    if value.len() > 255 || value.contains('\n') || value.starts_with("LS0t") {
        return true;
    }
    let has_extension = value.rsplit_once('.').is_some_and(|(_, end)| end.len() <= 5);
    // If the value is clearly a path, judge only its file name. Directories may have random names,
    // as a pod's directory does.
    let plainly_a_path = ["/", "./", "../"].iter().any(|start| value.starts_with(start));
    let judged = match value.rsplit_once('/') {
        Some((_, name)) if plainly_a_path && name.len() >= 5 => name,
        _ => value,
    };
    let mut pieces = judged.split(['/', '-', '_', '.', ' ', '=', '@', '~']);
    !(value.len() < 12 || has_extension || pieces.all(is_word))
}

fn is_word(piece: &str) -> bool {
    const IN_LONG_NAMES: [&str; 5] = ["token", "key", "cert", "kube", "secret"];
    let letters = piece.trim_end_matches(|c: char| c.is_ascii_digit());
    let short_and_plain = piece.len() < 12 && letters.chars().skip(1).all(char::is_lowercase);
    let familiar = letters.chars().all(char::is_alphabetic)
        && IN_LONG_NAMES.iter().any(|word| letters.to_lowercase().contains(word));
    piece.len() <= 3 || short_and_plain || familiar
}

/// Formats the name of a context, which may be empty.
pub(crate) fn name(name: &str) -> String {
    if name.is_empty() { "(no name)".into() } else { text::sanitize(name) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::config::base64;

    #[test]
    fn ordinary_paths_are_named() {
        for value in [
            "scheduler-token",
            "kube_scheduler_token_20260101",
            "schedulerToken",
            "serviceaccounttoken",
            "k8s-prod-eu1.credentials",
            "secrets/Staging/clientkey",
            "/Users/Alice/Clusters/clientkey",
            "/mnt/env=prod/token",
            "/var/lib/kubelet/pods/0b7c1f52-91ad-4c0e-8f3a-5d2e6a7b8c9d/token",
            "~/.minikube/Ab3dEf9h.key",
        ] {
            assert!(!may_be_secret(value), "{value}");
        }
    }

    #[test]
    fn secrets_of_the_usual_shapes_are_hidden() {
        let rng = &mut fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let bytes: Vec<_> = (0..32).map(|_| rng.u8(..)).collect();
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            let lower: String = (0..22).map(|_| rng.digit(36)).collect();
            let url_safe = base64(&bytes).replace('+', "-").replace('/', "_").replace('=', "");
            for value in [
                base64(&bytes),
                hex[..32].into(),
                [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-"),
                format!("{}.{}", &lower[..6], &lower[6..]),
                format!("kubeconfig-user-abcde:{lower}"),
                format!("sha256~{url_safe}"),
                format!("eyJhbGciOiJSUzI1NiJ9.{url_safe}.{url_safe}"),
            ] {
                assert!(may_be_secret(&value), "{value}");
            }
        }
    }
}
