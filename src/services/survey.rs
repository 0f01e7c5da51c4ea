//! Examines one Service: reads its addresses, finds the dead ones, and deletes their pods if asked.

use super::{
    dead::{self, Dead},
    delete,
    objects::Service,
    service::{self, ServiceName},
};
use crate::{apiserver::Client, base::finding::Finding};

#[derive(Default)]
pub(crate) struct Survey {
    /// The kind of object that lists the addresses. `None` until they have been read.
    pub(crate) source: Option<&'static str>,
    pub(crate) ready: usize,
    /// Terminating addresses that receive traffic because there is no ready address to take it.
    pub(crate) terminating: usize,
    /// Ready or terminating addresses that name no pod, so that we cannot tell whether they are
    /// dead.
    pub(crate) unjudged: usize,
    pub(crate) dead: Vec<Dead>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("there is no Service {0} at {1}")]
    NoService(ServiceName, String),
    #[error("{0} has no ready address that is alive")]
    NoAddress(ServiceName),
    #[error("no address of {0} names a pod, so none can be judged")]
    Unjudged(ServiceName),
    #[error("{0}; cure: {cure}", cure = .0.cure)]
    Found(#[from] Finding),
}

impl Survey {
    /// Runs the survey. After a failure, `self` still holds what was found up to that point.
    pub(crate) async fn run(
        &mut self,
        mut client: Client,
        name: &ServiceName,
        delete_dead: bool,
    ) -> Result<(), Failure> {
        client.body_limit = 64 << 20;
        client.retries = 3;
        let path = format!("/api/v1/namespaces/{}/services/{}", name.namespace, name.name);
        let Some(Service { spec }) = client.get(&path, "get services").await? else {
            return Err(Failure::NoService(name.clone(), client.server()));
        };
        let (source, listed) = service::addresses(&mut client, name).await?;
        let addresses = dead::in_use(&spec, listed);
        let cluster = service::pods_and_nodes(&mut client, &spec, &addresses).await?;
        self.source = Some(source);
        self.ready = addresses.iter().filter(|address| address.ready).count();
        self.terminating = addresses.len() - self.ready;
        self.unjudged = addresses.iter().filter(|address| address.pod.is_none()).count();
        self.dead =
            addresses.into_iter().filter_map(|address| cluster.judge(&spec, address)).collect();
        if delete_dead {
            delete::finished_pods(&mut client, &name.namespace, &spec, &cluster, &mut self.dead)
                .await?;
        }
        let ready_but_dead = self.dead.iter().filter(|dead| dead.address.ready).count();
        if self.dead_left() == 0 && self.ready == ready_but_dead {
            Err(Failure::NoAddress(name.clone()))
        } else if self.unjudged == self.ready + self.terminating {
            Err(Failure::Unjudged(name.clone()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn dead_left(&self) -> usize {
        self.dead.iter().filter(|dead| !dead.is_deleted()).count()
    }
}
