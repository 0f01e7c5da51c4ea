//! One row in the list of the node's certificates, and its state. There is no I/O here.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use crate::{base::text, decide::verdict::State, node::host::programs::Restart, tls::Certificate};

/// Its texts are safe to print.
#[derive(Clone, Debug, Default)]
pub(crate) struct CertificateRow {
    /// A file, on the host where that is known, or the URL of the port that serves it.
    pub(crate) path: String,
    /// That file on the host. For a port, it is the file that the program should be serving.
    pub(crate) file: Option<PathBuf>,
    pub(crate) role: Role,
    /// The certificate whose dates count. `None` if the file could not be read.
    pub(crate) certificate: Option<Arc<Certificate>>,
    /// Why it does not load, or could not be read.
    pub(crate) fault: Option<(State, String)>,
    /// The running programs that would not pick up a new one by themselves.
    pub(crate) held_by: Vec<Restart>,
    /// Those of them that have loaded an older one.
    pub(crate) stale_in: Vec<Restart>,
    /// When that older one expires, if a backup shows it.
    pub(crate) loaded_expires: Option<i64>,
    /// The service of k3s or RKE2 that renews it.
    pub(crate) service: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Role {
    /// A file with a server's or a client's certificate.
    #[default]
    Leaf,
    /// A file with one CA or several.
    Authority,
    /// A certificate that a port serves, and that is in no file.
    InMemory,
    /// The apiserver makes this one when it starts, for its calls to itself.
    Loopback,
    /// kubelet's serving certificate, where kubelet requests the next one by itself.
    Rotated,
    /// A serving certificate that no client can verify, so its dates stop nothing.
    SelfSigned,
}

/// kubelet requests a new certificate after 70 to 90 % of the old one's validity period.
pub(crate) fn is_overdue(certificate: &Certificate, now: i64) -> bool {
    10 * (now - certificate.not_before) > 9 * (certificate.not_after - certificate.not_before)
}

impl CertificateRow {
    /// The earlier expiry of the certificate on disk and of a loaded copy.
    pub(crate) fn expires(&self) -> Option<i64> {
        let on_disk = self.certificate.as_ref().map(|certificate| certificate.not_after);
        on_disk.into_iter().chain(self.loaded_expires).min()
    }

    pub(crate) fn state(&self, now: i64) -> State {
        match &self.fault {
            Some((state, _)) => *state,
            None if self.is_invalid_by(now, now) => State::Broken,
            None if !self.stale_in.is_empty() => State::Stale,
            None => State::Ok,
        }
    }

    /// Whether it is outside its dates at some time from `now` to `horizon`, unless somebody acts.
    pub(crate) fn is_invalid_by(&self, now: i64, horizon: i64) -> bool {
        let expires = self.expires().is_some_and(|expiry| expiry <= horizon);
        self.certificate.as_ref().is_some_and(|certificate| match self.role {
            Role::SelfSigned => false,
            Role::Rotated => expires && is_overdue(certificate, now),
            _ => expires || now < certificate.not_before,
        })
    }

    /// What is wrong with it, or else when it expires.
    pub(crate) fn detail(&self, now: i64) -> String {
        let expiry = |end: i64| match text::timestamp(end) {
            time if now >= end => format!("expired at {time}"),
            time => format!("expires in {}, at {time}", text::span(end - now)),
        };
        let is_stale_file = !self.stale_in.is_empty() && self.role != Role::InMemory;
        let subject = if is_stale_file { "the file on disk" } else { "it" };
        let dates = self.certificate.as_ref().map(|certificate| match certificate.not_before {
            start if now < start => format!("it is not valid before {}", text::timestamp(start)),
            _ => format!("{subject} {}", expiry(certificate.not_after)),
        });
        let stale = (!self.stale_in.is_empty()).then(|| {
            let names = text::list(self.stale_in.iter().map(|program| program.name.clone()), 5);
            match self.loaded_expires {
                _ if !is_stale_file => format!("{names} still serves this old certificate"),
                Some(end) => format!("an older copy is loaded by {names}, and it {}", expiry(end)),
                None => format!("an older copy is loaded by {names}, and its expiry is unknown"),
            }
        });
        let self_signed = (self.role == Role::SelfSigned).then(|| "it is self-signed".into());
        let fault = self.fault.as_ref().map(|(_, why)| why.clone());
        [fault, stale, self_signed, dates].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

/// Returns one row for each path, with the worst that any program's view of it showed.
pub(super) fn merge(found: impl IntoIterator<Item = CertificateRow>) -> Vec<CertificateRow> {
    let mut merged = BTreeMap::<String, CertificateRow>::new();
    for row in found {
        let Some(known) = merged.get_mut(&row.path) else {
            merged.insert(row.path.clone(), row);
            continue;
        };
        let both = known.certificate.take().into_iter().chain(row.certificate);
        known.certificate = both.min_by_key(|certificate| certificate.not_after);
        known.fault = known.fault.take().into_iter().chain(row.fault).min();
        for (list, more) in [(&mut known.held_by, row.held_by), (&mut known.stale_in, row.stale_in)]
        {
            list.extend(more);
            list.dedup();
        }
    }
    merged.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::test_ca::Ca;

    fn row(role: Role, start: i64, end: i64) -> CertificateRow {
        let certificate = Some(Ca::shared().sign_between(start, end));
        CertificateRow { role, certificate, ..CertificateRow::default() }
    }

    #[test]
    fn dates_count_unless_nobody_checks_them_or_kubelet_will_act() {
        use {Role::*, State::*};
        // The time is 1000, and the horizon is 1100.
        for (role, (start, end), state, is_invalid) in [
            (Leaf, (0, 2000), Ok, false),
            (Leaf, (0, 1050), Ok, true),
            (Leaf, (0, 1001), Ok, true),
            (Leaf, (0, 1000), Broken, true),
            (Leaf, (1001, 2000), Broken, true),
            (Authority, (0, 999), Broken, true),
            (InMemory, (0, 999), Broken, true),
            (SelfSigned, (0, 999), Ok, false),
            (Rotated, (900, 1050), Ok, false),
            (Rotated, (0, 1050), Ok, true),
            (Rotated, (0, 999), Broken, true),
        ] {
            let row = row(role, start, end);
            assert_eq!((row.state(1000), row.is_invalid_by(1000, 1100)), (state, is_invalid));
        }
    }

    #[test]
    fn a_file_that_two_programs_name_is_as_bad_as_the_worse_view() {
        let stale = CertificateRow { stale_in: vec![Restart::default()], ..row(Role::Leaf, 0, 9) };
        let [merged] = &merge([row(Role::Leaf, 0, 9), stale, row(Role::Leaf, 0, 7)])[..] else {
            panic!()
        };
        assert_eq!((merged.state(1), merged.expires()), (State::Stale, Some(7)));
    }

    #[test]
    fn the_date_of_a_loaded_ca_is_that_of_the_loaded_copy() {
        let mut stale = row(Role::Authority, 0, 9000);
        stale.stale_in.push(Restart { name: "etcd".into(), ..Restart::default() });
        assert!(stale.detail(0).contains("its expiry is unknown; the file on disk expires in"));
        stale.loaded_expires = Some(60);
        assert!(stale.detail(0).contains("loaded by etcd, and it expires in 60 seconds"));
        assert_eq!((stale.expires(), stale.state(60)), (Some(60), State::Broken));
    }
}
