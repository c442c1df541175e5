//! The connections and threads that run a workload.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::Context;
use emberwire::shuffle::BlockClient;
use emberwire::{TransportClient, TransportContext};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use super::Args;
use super::data::DataFile;
use super::load::Load;
use super::map_output::MapOutput;
use super::reducer::Reducer;
use super::stage::Stage;
use super::tally::Tally;
use super::workload::{Work, Workload};

/// A workload whose connections are open.
#[derive(Debug)]
pub(super) struct Run {
    timed: Group,
    beside: Option<Group>,
}

impl Run {
    pub(super) fn connect(
        workload: Workload,
        args: &Args,
        context: &TransportContext,
        file: Arc<DataFile>,
    ) -> anyhow::Result<Self> {
        let group = |work, connections| {
            let runtime = Builder::new_current_thread().enable_all().build();
            let runtime = runtime.context("cannot start the runtime")?;
            let (factory, app_id) = (context.client_factory(), &args.client.app_id);
            let connect = |count: u16| {
                let connect = |_| runtime.block_on(factory.unmanaged_client(&args.address));
                (0..count).map(connect).collect::<Result<Vec<_>, _>>()
            };
            let client = BlockClient::new(context, args.address.clone(), app_id);
            let register =
                |layout| runtime.block_on(MapOutput::register(layout, &client, file.folder()?));
            let clients = match work {
                Work::Files(load) => Clients::Files(load, file.clone(), connect(connections)?),
                Work::Shuffle(layout) => {
                    Clients::Shuffle(Arc::new(Reducer { output: register(layout)?, client }))
                }
                Work::Stage(layout, reducers) => Clients::Stage(Stage {
                    output: register(layout)?,
                    reducers,
                    app_id: app_id.clone(),
                    connections: connect(args.connections)?,
                }),
            };
            anyhow::Ok(Group { clients, runtime })
        };
        let many = matches!(workload, Workload::RpcConnections | Workload::ChunkConnections);
        Ok(Self {
            timed: group(workload.work(), if many { args.connections } else { 1 })?,
            beside: workload.beside().map(|load| group(Work::Files(load), 1)).transpose()?,
        })
    }

    /// Sends requests for `time`, and then waits for those in flight.
    pub(super) fn drive(&self, time: Duration) -> anyhow::Result<Tally> {
        thread::scope(|scope| {
            let beside = self.beside.as_ref().map(|group| scope.spawn(move || group.drive(time)));
            let mut tally = self.timed.drive(time)?;
            if let Some(thread) = beside {
                let load = thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
                tally.beside = Some(Box::new(load));
            }
            Ok(tally)
        })
    }
}

/// Connections that carry the same load, on one thread.
#[derive(Debug)]
struct Group {
    clients: Clients,
    runtime: Runtime,
}

#[derive(Debug)]
enum Clients {
    Files(Load, Arc<DataFile>, Vec<TransportClient>),
    Shuffle(Arc<Reducer>),
    Stage(Stage),
}

impl Group {
    fn drive(&self, time: Duration) -> anyhow::Result<Tally> {
        self.runtime.block_on(async {
            let start = Instant::now();
            let mut tasks = JoinSet::new();
            match &self.clients {
                Clients::Files(load, file, clients) => {
                    for client in clients {
                        tasks.spawn(load.run(client.clone(), file.clone(), start, start + time));
                    }
                }
                Clients::Shuffle(reducer) => {
                    let reducer = reducer.clone();
                    tasks.spawn(async move { reducer.run(start + time).await });
                }
                Clients::Stage(stage) => return stage.run(start + time).await,
            }
            let mut total = Tally::default();
            while let Some(tally) = tasks.join_next().await {
                total.merge(tally??);
            }
            Ok(total)
        })
    }
}
