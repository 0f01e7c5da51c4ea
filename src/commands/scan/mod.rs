//! `scan`: says whether this node is well, and which steps to take if it is not.

mod flags;
mod metrics;
mod report;
mod steps;

use super::{Fatal, output};
use crate::{
    cluster,
    node::{
        inventory::{self, Request, Scope},
        plan::{Health, Policy, plan},
    },
};
pub(crate) use flags::Flags;
use flags::Format;

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let request = Request {
        manifests: &flags.manifests.folder,
        scope: Scope::Everybody,
        asks_etcd: false,
        timeout: flags.timeout,
    };
    let inventory = inventory::take(&request).await;
    let expires_within = flags.expires_within.map(|limit| limit.as_secs().cast_signed());
    let policy = Policy { expires_within, ..Policy::default() };
    let steps = plan(&inventory, &policy);
    let scan = report::Scan {
        inventory: &inventory,
        horizon: policy.horizon(inventory.now),
        steps: steps::describe(&steps, &inventory.pki, flags),
    };
    output::print(&match flags.output {
        Format::Text => scan.text(output::wants_colour()),
        Format::Json => format!("{:#}\n", scan.json()),
        Format::Prometheus => {
            let problems = inventory.problems.iter().map(|problem| &problem.detail);
            problems.chain(&inventory.unseen).for_each(|what| tracing::warn!("{what}"));
            metrics::render(&inventory)
        }
    });
    if flags.report
        && let Err(why) = cluster::report::write(&inventory, &policy).await
    {
        tracing::error!("cannot write the report to this node's Node object: {why}");
        return Ok(1);
    }
    Ok(match Health::of(&inventory, &policy, &steps) {
        Health::Well => 0,
        Health::Unwell => 1,
        Health::Uncertain => 3,
    })
}
