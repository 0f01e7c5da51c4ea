//! `scan`: whether this node is well, and the steps to take if it is not. It changes nothing.

mod flags;
mod metrics;
mod report;
mod steps;

use super::{Fatal, output};
use crate::node::survey::{Health, Scope, Survey};
pub(crate) use flags::Flags;
use flags::Format;

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let survey = Survey::take(
        &flags.manifests.folder,
        Scope::Everybody,
        flags.expires_within,
        flags.timeout,
    )
    .await;
    output::print(&match flags.output {
        Format::Text => report::text(&survey, flags, output::wants_colour()),
        Format::Json => format!("{:#}\n", report::json(&survey, flags)),
        Format::Prometheus => {
            let problems = survey.problems.iter().map(|problem| &problem.detail);
            problems.chain(&survey.unseen).for_each(|what| tracing::warn!("{what}"));
            metrics::render(&survey)
        }
    });
    Ok(match survey.health() {
        Health::Well => 0,
        Health::Unwell => 1,
        Health::Uncertain => 3,
    })
}
