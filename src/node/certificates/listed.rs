//! One of the node's certificates, and its state. There is no I/O here.

use std::collections::BTreeMap;

use crate::{base::text, decide::verdict::State, node::programs::Restart, tls::Certificate};

/// Its texts are safe to print.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeCertificate {
    /// A file, on the host where that is known, or the URL of the port that serves it.
    pub(crate) path: String,
    pub(crate) role: Role,
    /// Its start and its end, in seconds since 1970. `None` if it could not be read.
    pub(crate) life: Option<(i64, i64)>,
    /// Why it does not load, or could not be read.
    pub(crate) fault: Option<(State, String)>,
    /// The running programs that would not take up a new one by themselves.
    pub(crate) held_by: Vec<Restart>,
    /// Those that hold an older one already.
    pub(crate) stale_in: Vec<Restart>,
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
    /// Seen on a port, and in no file.
    InMemory,
    /// The apiserver makes it at its start, for its calls to itself.
    Loopback,
    /// kubelet's serving certificate, where kubelet asks for the next one by itself.
    Rotated,
    /// A serving certificate that no client can verify, so its dates stop nothing.
    SelfSigned,
}

/// kubelet asks for a new certificate at 70 to 90 % of the old one's life.
pub(crate) fn is_overdue((start, end): (i64, i64), now: i64) -> bool {
    10 * (now - start) > 9 * (end - start)
}

impl NodeCertificate {
    pub(super) fn new(path: String, role: Role, certificate: &Certificate) -> Self {
        let life = Some((certificate.not_before, certificate.not_after));
        Self { path, role, life, ..Self::default() }
    }

    pub(crate) fn expires(&self) -> Option<i64> {
        Some(self.life?.1)
    }

    pub(crate) fn state(&self, now: i64) -> State {
        match &self.fault {
            Some((state, _)) => *state,
            None if self.is_due(now, now) => State::Broken,
            None if !self.stale_in.is_empty() => State::Stale,
            None => State::Ok,
        }
    }

    /// Whether it is outside its dates at some time from `now` to `horizon`, unless somebody acts.
    pub(crate) fn is_due(&self, now: i64, horizon: i64) -> bool {
        self.life.is_some_and(|(start, end)| match self.role {
            Role::SelfSigned => false,
            Role::Rotated => end <= horizon && is_overdue((start, end), now),
            _ => now < start || end <= horizon,
        })
    }

    /// What is wrong with it, or else when it expires.
    pub(crate) fn detail(&self, now: i64) -> String {
        let dates = self.life.map(|(start, end)| match text::timestamp(end) {
            _ if now < start => format!("it is not valid before {}", text::timestamp(start)),
            at if now >= end => format!("it expired at {at}"),
            at => format!("it expires in {}, at {at}", text::span(end - now)),
        });
        let names = self.stale_in.iter().map(|restart| restart.name.clone());
        let stale = (!self.stale_in.is_empty())
            .then(|| format!("an older one is still held by {}", text::list(names, 5)));
        let self_signed = (self.role == Role::SelfSigned).then(|| "it is self-signed".into());
        let fault = self.fault.as_ref().map(|(_, why)| why.clone());
        [fault, stale, self_signed, dates].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

/// One entry for each path, with the worst that any program's look at it found.
pub(crate) fn merge(found: impl IntoIterator<Item = NodeCertificate>) -> Vec<NodeCertificate> {
    let mut merged = BTreeMap::<String, NodeCertificate>::new();
    for one in found {
        let Some(known) = merged.get_mut(&one.path) else {
            merged.insert(one.path.clone(), one);
            continue;
        };
        known.life = known.life.into_iter().chain(one.life).min_by_key(|(_, end)| *end);
        known.fault = known.fault.take().into_iter().chain(one.fault).min();
        known.held_by.extend(one.held_by);
        known.stale_in.extend(one.stale_in);
    }
    merged.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_count_unless_nobody_checks_them_or_kubelet_will_act() {
        use {Role::*, State::*};
        // The time is 1000, and the horizon 1100.
        for (role, life, state, is_due) in [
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
            let it = NodeCertificate { role, life: Some(life), ..NodeCertificate::default() };
            assert_eq!((it.state(1000), it.is_due(1000, 1100)), (state, is_due), "{it:?}");
        }
    }

    #[test]
    fn a_file_that_two_programs_name_is_as_bad_as_the_worse_look() {
        let plain = NodeCertificate { life: Some((0, 9)), ..NodeCertificate::default() };
        let stale = NodeCertificate { stale_in: vec![Restart::default()], ..plain.clone() };
        let shorter = NodeCertificate { life: Some((0, 7)), ..plain.clone() };
        let [merged] = &merge([plain, stale, shorter])[..] else { panic!() };
        assert_eq!((merged.state(1), merged.expires()), (State::Stale, Some(7)));
    }
}
