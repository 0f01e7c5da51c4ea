//! `endpoints`: dead pods that a Service still sends traffic to.

mod api;
mod dead;
mod delete;
mod objects;
mod report;
mod service;

use std::{io::Write, time::SystemTime};

use clap::Args;

use super::{Fatal, client, output};
use crate::kubeconfig::ClientFiles;
use crate::{
    apiserver::{ClientFlags, Prober, Settings},
    base::{log::Format, text},
};
use api::Api;
use objects::Service;
use report::{Failure, Report};
pub(crate) use service::ServiceName;

#[derive(Args)]
pub(crate) struct Flags {
    /// The Service, such as kube-system/kube-dns
    #[arg(value_name = "NAMESPACE/SERVICE")]
    service: ServiceName,
    #[command(flatten)]
    client: ClientFlags,
    /// The form of the report
    #[arg(long, env = "AUTHPROBE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Delete the pods that still get traffic, but whose phase is Failed or Succeeded
    #[arg(long, env = "AUTHPROBE_DELETE_DEAD")]
    delete_dead: bool,
}

pub(crate) async fn run(flags: &Flags) -> Result<u8, Fatal> {
    let files = client::files(&flags.client)?;
    let mut report = Report {
        service: &flags.service,
        now: text::unix(SystemTime::now()),
        source: None,
        ready: 0,
        terminating: 0,
        dead: Vec::new(),
        failure: None,
    };
    report.failure = fill(&mut report, &files, flags).await.err();
    match flags.output {
        Format::Json => output::print(&format!("{:#}\n", report.json())),
        Format::Text => {
            output::print(&report.text());
            if let Some(failure) = &report.failure {
                let _ = writeln!(std::io::stderr(), "error: {failure}");
            }
        }
    }
    Ok(report.failure.as_ref().map_or(u8::from(report.left() > 0), Failure::exit_code))
}

async fn fill(report: &mut Report<'_>, files: &ClientFiles, flags: &Flags) -> Result<(), Failure> {
    let timeout = flags.client.timeout;
    let mut api = Api {
        prober: Prober::new(Settings { rights: Vec::new(), timeout }, false),
        credentials: files.load().await?,
        timeout,
        connection: None,
    };
    let ServiceName { namespace, name } = &flags.service;
    let path = format!("/api/v1/namespaces/{namespace}/services/{name}");
    let service: Option<Service> = api.get(&path, "get services").await?;
    let service = service.ok_or_else(|| {
        Failure::NoService(flags.service.clone(), api.credentials.fixed.route.server.to_string())
    })?;
    let (source, listed) = service::addresses(&mut api, &flags.service).await?;
    let addresses = dead::in_use(&service.spec, listed);
    let cluster = service::pods_and_nodes(&mut api, &service.spec, &addresses).await?;
    report.source = Some(source);
    report.ready = addresses.iter().filter(|address| address.ready).count();
    report.terminating = addresses.len() - report.ready;
    report.dead =
        addresses.into_iter().filter_map(|address| cluster.judge(&service.spec, address)).collect();
    if flags.delete_dead {
        delete::finished_pods(&mut api, namespace, &service.spec, &cluster, &mut report.dead)
            .await?;
    }
    Ok(())
}
