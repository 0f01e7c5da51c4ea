//! The known limits. Each is recognised from what happened in the world, never from what the
//! decider believes.

use super::world::{Event, Target, World};
use crate::{base::finding::ProbeResult, decide::verdict::Condition};

/// Time for a change to reach `/healthz`: a slow round, the interval, and another slow round.
pub(super) const NEWS_TAKES: u32 = 15;

const WRITES: &[Event] = &[Event::Rewrite, Event::Rename, Event::Truncate, Event::Remove];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// A restart whose condition was not true.
    WrongRestart,
    /// A restart would have cured the target, and none came.
    MissedCure,
    /// A condition in `--restart-on` was true, and no restart came.
    MissedOptIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Excuse {
    /// kubelet's probe failed because the sidecar was not running.
    SidecarDown,
    /// A `--target-health` that has never passed gets one restart, even if it is right.
    HealthNeverPassed,
    /// The target loads another kubeconfig than the sidecar reads.
    OtherFile,
    /// The sidecar cannot see the target's process, so it cannot tell which file that loaded.
    NeverSeen,
    /// One apiserver behind a load balancer fails the sidecar's probes, and not the target.
    FaultyBackend,
    /// The apiserver's authenticator is down, which looks like a revoked token.
    AuthenticatorDown,
    /// A single-file mount hides the host's new file.
    DetachedMount,
    /// The target is about to reread a token whose change the sidecar did not see.
    UnseenRotation,
    /// To a sidecar that starts later, the write of a wrapper looks like a renewal.
    WrapperLooksLate,
    /// To a sidecar that starts later, a change in the target's first second does not show.
    ChangeInFirstSecond,
    /// After a swap of the serving CA, the apiserver ended only one of the target's connections.
    OneConnectionEnded,
    /// One of the last two, with a target that can be asked but is frozen, starting, about to
    /// reread its token, or failing for another reason than the one given.
    NoAnswer,
    /// With a faulty backend, held failed while every probe of disk met a sound one.
    LuckyDisk,
    /// The file changed before the sidecar could see what the target had loaded.
    AssumedHeld,
    /// The serving CA was swapped, and the sidecar has no connection as old as the target's.
    NoTwin,
}

/// What the world knows of the sidecar's container.
#[derive(Clone, Copy)]
pub(super) struct Container {
    pub(super) started: u32,
    pub(super) detached: bool,
}

/// One harm that needs an excuse.
pub(super) struct Case<'a> {
    pub(super) harm: Harm,
    pub(super) condition: Condition,
    pub(super) world: &'a World<'a>,
    pub(super) target: &'a Target,
    pub(super) sidecar: Container,
}

impl Case<'_> {
    /// The first limit that explains it.
    pub(super) fn excuse(&self) -> Option<Excuse> {
        use Excuse::*;
        let Self { harm, condition, world, target, sidecar } = *self;
        let (setup, wrong) = (world.setup, self.is_restart());
        let came_later = sidecar.started >= target.started;
        let since_load = |event| world.happened(&[event], target.loaded, world.cluster.now);
        let misjudged = self.held_is_assumed() || self.has_no_twin();
        let needs_luck = wrong && condition == Condition::Curable;
        Some(match () {
            () if condition == Condition::Target => {
                let until = target.opens_port + NEWS_TAKES;
                let froze_at_once = world.happened(&[Event::Freeze], target.loaded, until);
                return (!wrong && froze_at_once).then_some(HealthNeverPassed);
            }
            () if setup.other_file => OtherFile,
            () if !setup.can_be_seen => NeverSeen,
            () if self.backend_misleads() && !needs_luck => FaultyBackend,
            () if wrong && self.authenticator_was_down() => AuthenticatorDown,
            // A mount is no excuse for the restart of a target that works.
            () if sidecar.detached && !(wrong && self.has_been_working()) => DetachedMount,
            () if wrong && self.holds_old_token() => UnseenRotation,
            () if wrong && condition == Condition::Renewed && setup.wrapper && came_later => {
                WrapperLooksLate
            }
            () if came_later && self.changed_in_first_second() => ChangeInFirstSecond,
            () if self.ca_is_stale() && since_load(Event::Goaway) => OneConnectionEnded,
            () if setup.can_be_asked && misjudged && self.answer_cannot_help() => NoAnswer,
            () if self.backend_misleads() && (setup.can_be_asked || !misjudged) => LuckyDisk,
            // A target that answers gets neither of the last two. But no answer shows that a
            // working target has an old file, so `renewed` can still be missed.
            () if setup.can_be_asked && harm != Harm::MissedOptIn => return None,
            () if self.held_is_assumed() => AssumedHeld,
            () if self.has_no_twin() => NoTwin,
            () => return None,
        })
    }

    fn is_restart(&self) -> bool {
        self.harm == Harm::WrongRestart
    }

    /// Whether something that lasted until then may still show in the verdict.
    fn lately(&self, until: u32) -> bool {
        self.world.cluster.now < until + NEWS_TAKES
    }

    /// When this sidecar could first see this target.
    fn first_look(&self) -> u32 {
        self.sidecar.started.max(self.target.loaded)
    }

    fn rotated(&self, from: u32, to: u32) -> bool {
        self.world.setup.token_file && self.world.happened(&[Event::RotateToken], from, to)
    }

    fn works(&self) -> bool {
        self.world.cluster.result(&self.target.config, self.target.connected) == ProbeResult::Ok
    }

    fn has_been_working(&self) -> bool {
        let (world, now) = (self.world, self.world.cluster.now);
        let toggled = world.happened(&[Event::ToggleClientCa], now.saturating_sub(NEWS_TAKES), now);
        self.works() && !self.lately(self.target.connected_at) && !toggled
    }

    fn ca_is_stale(&self) -> bool {
        self.target.config.ca != self.world.cluster.serving_ca
    }

    fn backend_misleads(&self) -> bool {
        self.world.cluster.faulty_backend.is_some_and(|(end, fault)| {
            // A backend that is down must not undo the count of a certificate's refusals.
            let count_must_hold = !self.is_restart()
                && (fault, self.condition) == (ProbeResult::NotReady, Condition::Broken)
                && !self.world.setup.token_file;
            self.lately(end + 60) && !count_must_hold
        })
    }

    fn authenticator_was_down(&self) -> bool {
        let down = &self.world.cluster.authenticator_down;
        self.world.setup.token_file && !down.is_empty() && self.lately(down.end)
    }

    fn holds_old_token(&self) -> bool {
        self.rotated(self.target.loaded, self.first_look() + 1)
            && self.lately(self.first_look() + 60)
    }

    fn changed_in_first_second(&self) -> bool {
        let (world, started) = (self.world, self.target.started);
        world.happened(WRITES, started, started + 1)
            && !world.happened(WRITES, started + 2, self.sidecar.started)
    }

    fn held_is_assumed(&self) -> bool {
        let first_look = self.first_look();
        self.world.setup.wrapper
            || self.world.happened(WRITES, self.target.loaded - 1, first_look + 2)
            || self.rotated(first_look - 1, first_look)
    }

    fn has_no_twin(&self) -> bool {
        let (world, connected) = (self.world, self.target.connected_at);
        let twin_opens = self.sidecar.started.max(connected) + NEWS_TAKES;
        let swapped_before = world.happened(&[Event::SwapServingCa], connected, twin_opens);
        // The sidecar gives up a connection that gets a 401, and the target does not.
        let got_401 = world.happened(&[Event::ToggleClientCa], connected, world.cluster.now)
            || (world.setup.token_file && world.cluster.authenticator_down.end > connected);
        self.is_restart() && self.ca_is_stale() && (swapped_before || got_401)
    }

    fn answer_cannot_help(&self) -> bool {
        let Self { world, target, .. } = self;
        world.cluster.now < target.frozen_until + 60
            || self.lately(target.opens_port)
            || (world.setup.token_file && self.lately(world.cluster.revoked + 90))
            || (self.is_restart() && !self.works())
    }
}

impl Excuse {
    /// How many wrong restarts this limit may cause with no event in between.
    pub(super) fn restarts_in_a_row(self, condition: Condition) -> usize {
        match (self, condition) {
            // One on the sidecar's own probe, and one on the target's answer.
            (Self::OtherFile, Condition::Curable) => 2,
            (Self::OtherFile | Self::FaultyBackend, _) => usize::MAX,
            (Self::NeverSeen, Condition::Broken | Condition::Unavailable) => usize::MAX,
            _ => 1,
        }
    }
}
